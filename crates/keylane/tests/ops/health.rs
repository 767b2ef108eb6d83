//! The probes, metrics and findings under each kind of fault.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use keylane::ops::Ops;
use keylane::testing::TestBroker;
use keylane::testing::broker::{Api, Broker, Fault};
use keylane::{App, Listener, Outgoing, Record, Text, each};

use crate::{RunningApp, sleep_seconds};

#[tokio::test(start_paused = true)]
async fn app_is_ready_after_joining_and_not_live_after_exit() {
    let mut app = RunningApp::start(&TestBroker::new().topic("orders", 1), Listener::new("orders"));
    assert_eq!(app.fetch_probes().await, [200, 503]);
    sleep_seconds(10).await;
    assert_eq!(app.fetch_probes().await, [200, 200]);
    app.control.stop();
    assert_eq!(app.fetch_probes().await, [200, 503]);
    app.task.join_next().await;
    assert_eq!(app.fetch_probes().await, [503, 503]);
}

#[tokio::test(start_paused = true)]
async fn held_key_downstream_outage_and_empty_assignment_fail_no_probe() {
    let kafka = TestBroker::new().topic("orders", 1);
    kafka.send(Outgoing::to("orders").key("held").value("poison"));
    let owner = RunningApp::start(&kafka, Listener::new("orders"));
    sleep_seconds(10).await;
    let idle_member = RunningApp::start(&kafka, Listener::new("orders"));
    sleep_seconds(20).await;
    assert_eq!(
        (idle_member.fetch_probes().await, idle_member.fetch_findings().await),
        ([200, 200], vec!["No partitions".into()])
    );
    assert_eq!(
        (owner.fetch_probes().await, owner.fetch_findings().await),
        ([200, 200], vec!["Key “held” has no attempts left".into()])
    );

    for key in 0..500 {
        kafka.send(Outgoing::to("orders").key(key.to_string()).value("outage"));
    }
    sleep_seconds(20).await;
    assert_eq!((owner.fetch_probes().await, &*owner.fetch_findings().await[0]), ([200, 200], "Every call is failing"));
}

#[tokio::test(start_paused = true)]
async fn broker_outage_is_reported_and_fails_no_probe() {
    let app = RunningApp::start_with_stuck_record().await;
    app.kafka.broker().take_down(1);
    sleep_seconds(60).await;
    assert_eq!((app.fetch_probes().await, &*app.fetch_findings().await[0]), ([200, 200], "Disconnected from Kafka"));
    assert!(app.get("/metrics").await.1.contains(r#"state="disconnected"} 1"#));
}

#[tokio::test(start_paused = true)]
async fn failing_commits_are_reported_until_one_succeeds() {
    const NOT_COORDINATOR: i16 = 16;
    let app = RunningApp::start_with_stuck_record().await;
    let is_reported = async || app.fetch_findings().await.iter().any(|title| title == "Commits are failing");
    app.kafka.broker().intercept(|request| (request.api == Api::OffsetCommit).then_some(Fault::Error(NOT_COORDINATOR)));
    app.kafka.send(Outgoing::to("orders").key("other").value("fine"));
    sleep_seconds(120).await;
    assert!(is_reported().await);
    app.kafka.broker().clear_faults();
    sleep_seconds(10).await;
    assert!(!is_reported().await);
}

#[tokio::test(start_paused = true)]
async fn hanging_call_is_reported_before_its_timeout() {
    let kafka = TestBroker::new().topic("orders", 1);
    let app = RunningApp::start(&kafka, Listener::new("orders"));
    sleep_seconds(15).await;
    kafka.send(Outgoing::to("orders").key("slow").value("hangs"));
    sleep_seconds(5).await;
    assert_eq!(app.fetch_findings().await, [""; 0], "idle time before the call must not count");
    sleep_seconds(10).await;
    assert_eq!(app.fetch_findings().await, ["Key “slow” is still running after 14 s"]);
    assert_eq!(app.fetch_probes().await, [200, 200]);
}

#[tokio::test(start_paused = true)]
async fn backlog_is_attributed_to_the_limit_that_causes_it() {
    let cases = [
        (Listener::new("orders").concurrency(4), 100, "At the concurrency limit of 4"),
        (Listener::new("orders").rate(2.0), 100, "Limited to 2 records per second"),
        (Listener::new("orders"), 1, "The backlog is in only 1 of the lanes"),
    ];
    for (listener, key_count, expected) in cases {
        let kafka = TestBroker::new().topic("orders", 1);
        for number in 0..2000 {
            kafka.send(Outgoing::to("orders").key((number % key_count).to_string()).value(""));
        }
        let handle_slowly = async |(), _: Record<String>| {
            tokio::time::sleep(Duration::from_millis(700)).await;
            Ok(())
        };
        let app = App::new("shop", ()).listen(listener, each(Text, handle_slowly));
        let control = app.control();
        let check_finding = async {
            sleep_seconds(10).await;
            assert_eq!(keylane::ops::Overview::from(control.status()).findings[0].title, expected);
        };
        app.run(&kafka, check_finding).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn metrics_distinguish_lag_from_unfinished_records() {
    let app = RunningApp::start_with_stuck_record().await;
    sleep_seconds(5).await;
    let (_, text) = app.get("/metrics").await;
    let get_value = |name: &str, labels: &str| -> f64 {
        let series = format!(r#"keylane_{name}{{listener="orders",group="shop"{labels}}} "#);
        let line = text.lines().find_map(|line| line.strip_prefix(&series));
        line.unwrap_or_else(|| panic!("no {series} in {text}")).parse().unwrap()
    };
    let partition = r#",topic="orders",partition="0""#;
    assert_eq!([get_value("lag_records", partition), get_value("unfinished_records", partition)], [3.0, 2.0]);
    assert_eq!(get_value("lanes", &format!(r#"{partition},state="waiting""#)), 1.0);
    assert_eq!(
        [get_value("records_total", r#",outcome="handled""#), get_value("records_total", r#",outcome="retried""#)],
        [1.0; 2]
    );
    assert_eq!(get_value("handler_seconds_bucket", r#",le="+Inf""#), 2.0);
}

#[test]
fn livez_responds_with_503_while_a_handler_blocks_the_only_thread() {
    let broker_runtime = tokio::runtime::Runtime::new().unwrap();
    let kafka = TestBroker::on(Broker::new()).topic("orders", 1);
    kafka.send(Outgoing::to("orders").value("blocks"));
    let listening = broker_runtime.block_on(kafka.broker().listen(([127, 0, 0, 1], 0).into())).unwrap();

    let release = Arc::new(Barrier::new(2));
    let block_thread = async |release: Arc<Barrier>, _: Record<String>| {
        release.wait();
        Ok(())
    };
    let app = App::new("shop", release.clone()).listen(Listener::new("orders"), each(Text, block_thread));
    let control = app.control();
    let server = Ops::new(app.control()).blocked_limit(Duration::from_secs(2)).serve("0").unwrap();
    let run = app.run(listening.address().to_string(), std::future::pending::<()>());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let thread = std::thread::spawn(move || runtime.block_on(run));

    let wait_for_livez_text = |expected_text: &str| {
        let (started_at, mut response) = (Instant::now(), String::new());
        while !response.contains(expected_text) {
            assert!(started_at.elapsed() < Duration::from_secs(120), "{response}");
            std::thread::sleep(Duration::from_millis(50));
            let mut stream = TcpStream::connect(server.address()).unwrap();
            stream.write_all(b"GET /livez HTTP/1.0\r\n\r\n").unwrap();
            response.clear();
            stream.read_to_string(&mut response).unwrap();
        }
        response
    };
    assert!(wait_for_livez_text("orders has been blocked").contains(" 503 "));
    release.wait();
    wait_for_livez_text(" 200 ");
    control.stop();
    assert_eq!(thread.join().unwrap().unwrap().handled, 1);
}
