//! Two shutdowns with `Drain::Fetched`: one whose records fit in the timeout, and one whose records do not.
//!
//! Ten records run one at a time, and the shutdown begins after the first. The clock is paused, so no real time passes.

use std::time::Duration;

use keylane::testing::TestBroker;
use keylane::{App, Drain, Error, Failure, Json, Listener, Outgoing, Record, each};
use tokio::time::{Instant, sleep};

const TIMEOUT: Duration = Duration::from_secs(30);

async fn run_job(_: (), seconds: Record<u64>) -> Result<(), Failure> {
    sleep(Duration::from_secs(seconds.value)).await;
    println!("  finished offset {}{}", seconds.offset(), if seconds.is_draining() { ", while stopping" } else { "" });
    Ok(())
}

fn build_app() -> App<()> {
    let listener = Listener::new("jobs").concurrency(1);
    App::new("workers", ()).listen(listener, each(Json, run_job)).drain(Drain::Fetched).shutdown_timeout(TIMEOUT)
}

fn create_ten_jobs(seconds: u64) -> TestBroker {
    println!("ten records of {seconds} s each");
    let kafka = TestBroker::new().topic("jobs", 1);
    for _ in 0..10 {
        kafka.send(Outgoing::to("jobs").json(&seconds));
    }
    kafka
}

fn get_committed_offset(kafka: &TestBroker) -> Option<i64> {
    kafka.broker().committed("workers", "jobs", 0).map(|commit| commit.offset)
}

async fn drain_within_timeout() -> Result<(), Error> {
    let kafka = create_ten_jobs(1);
    let report = build_app().run(&kafka, kafka.calls_ended(1)).await?;
    println!("  stopped: {report}");

    assert!(report.is_clean());
    assert_eq!((report.handled, get_committed_offset(&kafka)), (10, Some(10)));
    assert!(kafka.broker().group("workers").is_some_and(|group| group.members.is_empty()));
    Ok(())
}

async fn drain_past_timeout() -> Result<(), Error> {
    let (kafka, started_at) = (create_ten_jobs(10), Instant::now());
    let report = build_app().run(&kafka, kafka.calls_ended(1)).await?;
    let shutdown_duration = started_at.elapsed() - kafka.calls()[0].ended;
    println!("  stopped after {shutdown_duration:?}: {report}");

    // The fourth record could not have ended in time, so it was not started.
    assert!(shutdown_duration <= TIMEOUT && report.is_clean());
    assert_eq!((report.handled, report.cut_off, get_committed_offset(&kafka)), (3, 0, Some(3)));

    println!("  restarting");
    build_app().run(&kafka, kafka.caught_up("workers")).await?;
    let finished: Vec<i64> = kafka.calls().iter().map(|call| call.record.offset).collect();
    assert_eq!(finished, Vec::from_iter(0..10));
    Ok(())
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), Error> {
    drain_within_timeout().await?;
    drain_past_timeout().await
}
