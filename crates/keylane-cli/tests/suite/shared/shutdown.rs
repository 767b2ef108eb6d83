//! Signal handling in `keylane run`, and the exit code of each kind of shutdown.

use std::time::Duration;

use rustix::process::Signal;
use tokio::time::Instant;

use crate::support::{Endpoint, Reply, TopicFixture};

const SHUTDOWN_LOG_LINE: &str = "stopped starting records";

fn format_numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

async fn create_topic_and_slow_endpoint(delay: Duration) -> (TopicFixture, Endpoint) {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..10, 1).await;
    (fixture, Endpoint::start(move |_| Reply::with_status(200).with_delay(delay)).await)
}

#[tokio::test]
async fn shutdown_logs_its_steps_in_order_and_finishes_only_the_running_record() {
    let (fixture, endpoint) = create_topic_and_slow_endpoint(Duration::from_secs(2)).await;
    let mut service = fixture.start_service(&endpoint, "-v");
    endpoint.wait_for_call_count(1).await;
    service.stop().await;
    assert_eq!(endpoint.lock_calls().len(), 1);
    assert_eq!(
        (endpoint.list_handled_bodies(), fixture.fetch_lag().await, fixture.fetch_member_count().await),
        (format_numbers(0..1), 9, 0)
    );

    let log = service.read_log();
    let mut rest = log.as_str();
    for step in [
        SHUTDOWN_LOG_LINE,
        "running records have ended",
        "committed",
        "gave up the partitions",
        "left the group",
        "stopped heartbeats",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("`{step}` is missing or out of order")).1;
    }
}

#[tokio::test]
async fn fetched_drain_finishes_and_commits_before_leaving_the_group() {
    let (fixture, endpoint) = create_topic_and_slow_endpoint(Duration::from_millis(200)).await;
    let mut service = fixture.start_service(&endpoint, "--drain fetched");
    endpoint.wait_for_success_count(1).await;
    service.send_signal(Signal::INT);
    assert_eq!(service.wait_for_exit().await, Some(0));
    assert_eq!(
        (endpoint.list_handled_bodies(), fixture.fetch_lag().await, fixture.fetch_member_count().await),
        (format_numbers(0..10), 0, 0)
    );
}

#[tokio::test]
async fn drain_that_times_out_commits_the_finished_records() {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..10, 1).await;
    // The fourth call never returns, so it is running at the deadline on any machine.
    let slow_endpoint = Endpoint::start(|call| {
        if call.get_body_text() == "3" {
            Reply::with_infinite_delay()
        } else {
            Reply::with_status(200).with_delay(Duration::from_millis(500))
        }
    })
    .await;
    let mut service = fixture.start_service(&slow_endpoint, "--drain fetched --shutdown-timeout 6s");
    slow_endpoint.wait_for_success_count(1).await;
    service.send_signal(Signal::INT);
    let signalled_at = Instant::now();
    assert_eq!(service.wait_for_exit().await, Some(3));
    assert!(signalled_at.elapsed() < Duration::from_secs(8), "the shutdown exceeded its timeout");
    assert_eq!(
        (
            slow_endpoint.list_handled_bodies(),
            fixture.fetch_committed_offsets().await,
            fixture.fetch_member_count().await
        ),
        (format_numbers(0..3), vec![3], 0)
    );

    let fast_endpoint = Endpoint::start(|_| Reply::with_status(200)).await;
    let mut service = fixture.start_service(&fast_endpoint, "");
    fixture.wait_for_zero_lag().await;
    service.stop().await;
    assert_eq!(fast_endpoint.list_handled_bodies(), format_numbers(3..10));
}

#[tokio::test]
async fn second_signal_cancels_the_call_and_commits_later_finished_records() {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..20, 10).await;
    let hanging_endpoint = Endpoint::start(|call| {
        if call.get_body_text() == "0" { Reply::with_infinite_delay() } else { Reply::with_status(200) }
    })
    .await;
    let mut service = fixture.start_service(&hanging_endpoint, "-v --shutdown-timeout 1h");
    hanging_endpoint.wait_for_success_count(18).await;
    service.send_signal(Signal::TERM);
    service.wait_for_log(SHUTDOWN_LOG_LINE).await;
    service.send_signal(Signal::TERM);
    assert_eq!((service.wait_for_exit().await, fixture.fetch_member_count().await), (Some(3), 0));

    let fast_endpoint = Endpoint::start(|_| Reply::with_status(200)).await;
    let mut service = fixture.start_service(&fast_endpoint, "");
    fixture.wait_for_zero_lag().await;
    service.stop().await;
    assert_eq!(fast_endpoint.list_handled_bodies(), ["0", "10"]);
}

#[tokio::test]
async fn record_in_backoff_does_not_affect_the_exit_code() {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..1, 1).await;
    let endpoint = Endpoint::start(|_| Reply::with_status(503)).await;
    let mut service = fixture.start_service(&endpoint, "--backoff 1h");
    endpoint.wait_for_call_count(1).await;
    service.stop().await;
    assert_eq!(endpoint.lock_calls().len(), 1);
    assert_eq!(fixture.fetch_lag().await, 1);
}
