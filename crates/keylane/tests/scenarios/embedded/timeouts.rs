//! Call timeouts and the shutdown timeout. The tests with blocked threads run in real time.

use std::time::Duration;

use keylane::{Drain, Handler, Record, Retry, SeekTo, Text, blocking};
use tokio::time::{sleep, timeout};

use crate::support::*;

/// A `blocking` handler whose first call for offset 0 does not return before `release` is set.
fn make_hanging_handler(release: Flag) -> Handler<Journal> {
    blocking(Text, move |journal: Journal, record: Record<String>| {
        let call = journal.begin_call(&record);
        if record.offset() == 0 && journal.get_call_count((0, 0)) == 1 {
            while !release.is_set() {
                std::thread::sleep(ms(5));
            }
            return Err("returned after its timeout".into());
        }
        call.succeed();
        Ok(())
    })
}

/// Releases the hanging call when a test fails, since the runtime waits for its thread.
struct SetOnDrop(Flag);

impl Drop for SetOnDrop {
    fn drop(&mut self) {
        self.0.set();
    }
}

#[tokio::test]
async fn cancelled_blocking_call_occupies_its_lane_until_its_thread_returns() {
    for cause in ["listener timeout", "wrapper timeout", "seek"] {
        let (kafka, journal, release) = (Cluster::with_partitions(1).await, Journal::default(), Flag::default());
        let _release_on_failure = SetOnDrop(release.clone());
        kafka.send_numbers(6, 2).await;
        let call_timeout = if cause == "wrapper timeout" { ms(60_000) } else { ms(1000) };
        let listener = kafka.make_listener().timeout(call_timeout).retry(Retry::attempts(100).backoff(ms(1)));
        let mut app = kafka.make_app(journal.clone()).listen(listener, make_hanging_handler(release.clone()));
        if cause == "wrapper timeout" {
            app = app.wrap(async |_, call| timeout(ms(1000), call.run()).await?);
        }
        let app = kafka.start_app(app);
        journal.wait_for_handled_count(3).await;
        wait_until("the call has timed out", async || app.control.status().listeners[0].counts.retried > 0).await;
        if cause == "seek" {
            app.control.listeners()[0].seek(kafka.get_partition(0), SeekTo::Beginning).await.unwrap();
        }
        let other_key = kafka.send_records([kafka.make_record().key("k1").value("v")]).await[0];
        wait_until("another key proceeds", async || journal.has_handled(other_key)).await;
        sleep(ms(100)).await;
        assert_eq!((journal.get_call_count((0, 0)), journal.get_call_count((0, 2))), (1, 0), "{cause}");
        release.set();
        kafka.wait_for_zero_lag().await;
        app.stop_cleanly().await;
        journal.assert_handled_at_least_once(&kafka.list_produced());
    }
}

#[tokio::test]
async fn shutdown_reports_a_timed_out_blocking_call_that_still_runs() {
    let (kafka, journal, release) = (Cluster::with_partitions(1).await, Journal::default(), Flag::default());
    let _release = SetOnDrop(release.clone());
    kafka.send_numbers(1, 1).await;
    let listener = kafka.make_listener().timeout(ms(500)).retry(Retry::attempts(2).backoff(ms(60_000)));
    let app =
        kafka.make_app(journal.clone()).shutdown_timeout(ms(1000)).listen(listener, make_hanging_handler(release));
    let app = kafka.start_app(app);
    wait_until("the call has timed out", async || {
        journal.get_running_count() == 1 && app.control.status().listeners[0].counts.retried > 0
    })
    .await;
    assert_eq!(app.stop().await.cut_off, 1);
}

#[tokio::test]
async fn call_that_blocks_its_thread_does_not_time_out_other_calls() {
    const SLOW_OFFSET: i64 = 1500;
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(1600, 1600).await;
    let handler = make_journaled_handler(async |record| {
        if record.offset() == SLOW_OFFSET {
            std::thread::sleep(ms(1500));
        } else if record.offset() >= SLOW_OFFSET - 2 {
            sleep(ms(1)).await;
        }
        Ok(())
    });
    let app = kafka.start_listener(journal.clone(), kafka.make_listener().timeout(ms(1000)), handler);
    kafka.wait_for_zero_lag().await;
    assert_eq!(app.stop_cleanly().await.retried, 0);
}

#[tokio::test(start_paused = true)]
async fn fetched_drain_starts_no_call_that_would_exceed_the_shutdown_timeout() {
    for call_duration in [ms(200), ms(2500), ms(5000)] {
        let (kafka, journal) = (Cluster::with_partitions(3).await, Journal::default());
        kafka.send_numbers(3000, 300).await;
        let app = kafka.make_app(journal.clone()).drain(Drain::Fetched).shutdown_timeout(Duration::from_secs(8));
        let app = kafka.start_app(app.listen(kafka.make_listener().concurrency(8), make_slow_handler(call_duration)));
        journal.wait_for_handled_count(1).await;
        let report = app.stop_cleanly().await;
        assert!(report.handled >= (4000 / call_duration.as_millis() as u64 + 1) * 8, "{call_duration:?}: {report}");
    }
}
