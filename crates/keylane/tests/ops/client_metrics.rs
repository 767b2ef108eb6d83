//! The Kafka client's series in `/metrics`.

use crate::RunningApp;

#[tokio::test(start_paused = true)]
async fn metrics_include_the_kafka_client() {
    let app = RunningApp::start_with_stuck_record().await;
    let (_, text) = app.get("/metrics").await;
    let get_value = |name: &str, labels: &str| -> f64 {
        let series = format!(r#"keylane_kafka_{name}{{listener="orders",group="shop"{labels}}} "#);
        let line = text.lines().find_map(|line| line.strip_prefix(&series));
        line.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
    };
    let fetch_count = get_value("request_seconds_count", r#",api="Fetch""#);
    assert!(fetch_count > 0.0);
    assert_eq!(get_value("request_seconds_bucket", r#",api="Fetch",le="+Inf""#), fetch_count);
    assert!(get_value("bytes_total", r#",direction="sent""#) > 0.0);
    assert!(get_value("bytes_total", r#",direction="received""#) > 0.0);
    assert_eq!(get_value("throttle_seconds_total", ""), 0.0);
    assert!((1.0..=get_value("connects_total", r#",outcome="succeeded""#)).contains(&get_value("connections", "")));
    assert_eq!(get_value("connects_total", r#",outcome="failed""#), 0.0);
}
