//! Each partition's hooks alternate, never overlap, and end before its next owner starts.

use std::sync::Arc;
use std::time::Duration;

use keylane::testing::broker::{Api, Broker, Fault};
use keylane::{App, Raw, TopicPartition, each};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::support::*;

/// The start and the end of every hook call, per partition, in the order in which they happened.
#[derive(Clone, Default)]
struct HookLog(Arc<Mutex<Vec<(i32, String)>>>);

/// Logs the end of a hook call, also when the call is cancelled.
struct RunningHook {
    log: HookLog,
    name: String,
    partitions: Vec<TopicPartition>,
}

impl Drop for RunningHook {
    fn drop(&mut self) {
        self.log.append(&self.partitions, format!("{} ended", self.name));
    }
}

impl HookLog {
    fn append(&self, partitions: &[TopicPartition], event: String) {
        self.0.lock().extend(partitions.iter().map(|partition| (partition.partition, event.clone())));
    }

    async fn run_hook(self, name: String, partitions: Vec<TopicPartition>, duration: Duration) {
        self.append(&partitions, format!("{name} started"));
        let _running = RunningHook { log: self, name, partitions };
        sleep(duration).await;
    }

    fn get_events(&self, partition: i32) -> Vec<String> {
        self.0.lock().iter().filter(|(other, _)| *other == partition).map(|(_, event)| event.clone()).collect()
    }

    async fn wait_for_event(&self, partition: i32, event: &str) {
        wait_until(event, async || self.get_events(partition).iter().any(|other| other == event)).await;
    }

    /// Asserts that exactly these hook calls ran for `partition`, one after another.
    #[track_caller]
    fn assert_sequence(&self, partition: i32, calls: &[&str]) {
        let expected: Vec<_> =
            calls.iter().flat_map(|name| [format!("{name} started"), format!("{name} ended")]).collect();
        assert_eq!(self.get_events(partition), expected);
    }
}

#[derive(Clone, Copy, Default)]
struct HookDurations {
    assigned: Duration,
    revoked: Duration,
    lost: Duration,
}

fn make_app(kafka: &Cluster, log: &HookLog, instance: &'static str, durations: HookDurations) -> App<HookLog> {
    let make_hook = |event: &'static str, duration| {
        move |log: HookLog, partitions| log.run_hook(format!("{instance} {event}"), partitions, duration)
    };
    let listener = kafka.make_listener().set("session.timeout.ms", "6000").set("client.id", instance);
    kafka
        .make_app(log.clone())
        .listen(listener, each(Raw, |_, _| async { Ok(()) }))
        .on_assigned(make_hook("assigned", durations.assigned))
        .on_revoked(make_hook("revoked", durations.revoked))
        .on_lost(make_hook("lost", durations.lost))
}

#[tokio::test(start_paused = true)]
async fn member_that_joins_during_shutdown_starts_after_on_revoked_has_ended() {
    for assignor in ["cooperative-sticky", "range"] {
        let (kafka, log) = (Cluster::with_partitions(2).await, HookLog::default());
        let start_app = |instance, durations| {
            kafka.start_app(make_app(&kafka, &log, instance, durations).set("partition.assignment.strategy", assignor))
        };
        let old = start_app("old", HookDurations { revoked: ms(10_000), ..HookDurations::default() });
        old.wait_for_partitions(2).await;
        old.control.stop();
        log.wait_for_event(0, "old revoked started").await;
        let new = start_app("new", HookDurations::default());
        old.wait_for_exit().await.unwrap();
        new.wait_for_partitions(2).await;
        new.stop_cleanly().await;
        for partition in 0..2 {
            log.assert_sequence(partition, &["old assigned", "old revoked", "new assigned", "new revoked"]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn on_assigned_waits_for_on_lost_of_the_same_partition() {
    let (broker, log) = (Broker::new(), HookLog::default());
    let kafka = Cluster::with_broker(&broker, 1).await;
    let durations = HookDurations { lost: ms(30_000), ..HookDurations::default() };
    let app = kafka.start_app(make_app(&kafka, &log, "app", durations));
    app.wait_for_partitions(1).await;
    broker.intercept(|request| (request.api == Api::Heartbeat).then_some(Fault::Disconnect));
    log.wait_for_event(0, "app lost started").await;
    broker.clear_faults();
    app.wait_for_partitions(1).await;
    app.stop_cleanly().await;
    log.assert_sequence(0, &["app assigned", "app lost", "app assigned", "app revoked"]);
}

#[tokio::test(start_paused = true)]
async fn shutdown_during_on_assigned_runs_on_revoked_within_the_shutdown_timeout() {
    for assigned in [ms(2000), ms(200_000)] {
        let (kafka, log) = (Cluster::with_partitions(1).await, HookLog::default());
        let app =
            kafka.start_app(make_app(&kafka, &log, "app", HookDurations { assigned, ..HookDurations::default() }));
        log.wait_for_event(0, "app assigned started").await;
        let started_at = Instant::now();
        app.stop_cleanly().await;
        assert!(started_at.elapsed() < ms(25_000));
        log.assert_sequence(0, &["app assigned", "app revoked"]);
    }
}

#[tokio::test(start_paused = true)]
async fn rebalance_during_on_assigned_runs_on_revoked_before_the_next_owner_starts() {
    let (kafka, log) = (Cluster::with_partitions(2).await, HookLog::default());
    let durations = HookDurations { assigned: ms(20_000), ..HookDurations::default() };
    let old = kafka.start_app(make_app(&kafka, &log, "old", durations));
    log.wait_for_event(0, "old assigned started").await;
    let new = kafka.start_app(make_app(&kafka, &log, "new", HookDurations::default()));
    new.wait_for_partitions(1).await;
    let moved = new.control.status().listeners[0].partitions[0].partition;
    log.assert_sequence(moved, &["old assigned", "old revoked", "new assigned"]);
    tokio::join!(old.stop_cleanly(), new.stop_cleanly());
}

#[tokio::test(start_paused = true)]
async fn shutdown_waits_for_a_running_on_lost() {
    let (broker, log) = (Broker::new(), HookLog::default());
    let kafka = Cluster::with_broker(&broker, 1).await;
    let durations = HookDurations { lost: ms(10_000), ..HookDurations::default() };
    let app = kafka.start_app(make_app(&kafka, &log, "app", durations));
    app.wait_for_partitions(1).await;
    broker.intercept(|request| [Api::Heartbeat, Api::JoinGroup].contains(&request.api).then_some(Fault::Disconnect));
    log.wait_for_event(0, "app lost started").await;
    let started_at = Instant::now();
    app.stop().await;
    assert!(started_at.elapsed() > ms(9900));
    log.assert_sequence(0, &["app assigned", "app lost"]);
}
