//! Shutdowns, crashes, rebalances and group membership.

use std::collections::BTreeSet;
use std::sync::Arc;

use keylane::{App, CommitMode, Drain, Listener, Raw, TopicPartition, each};
use keylane_core::progress::{Fingerprint, ProgressMap};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::support::*;

fn make_random_latency_app(kafka: &Cluster, journal: &Journal) -> App<Journal> {
    let handler = make_journaled_handler(|record| async move {
        sleep(ms(fastrand::u64(0..40))).await;
        if record.attempt() == 1 && record.offset() % 100 == 7 { Err("transient".into()) } else { Ok(()) }
    });
    kafka.make_app(journal.clone()).listen(kafka.make_listener().concurrency(32).retry(make_fast_retry()), handler)
}

async fn run_rolling_restart(assignor: &str) {
    let (kafka, journal) = (Cluster::with_partitions(6).await, Journal::default());
    let start_instance =
        || kafka.start_app(make_random_latency_app(&kafka, &journal).set("partition.assignment.strategy", assignor));
    let mut instances = std::collections::VecDeque::new();
    for round in 0..6 {
        kafka.send_numbers(2500, 300).await;
        if round >= 3 {
            Instance::stop_cleanly(instances.pop_front().unwrap()).await;
        }
        instances.push_back(start_instance());
        instances.back().unwrap().wait_for_partitions(1).await;
    }
    kafka.wait_for_zero_lag().await;
    for instance in instances {
        instance.stop_cleanly().await;
    }
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn restarts_cause_no_duplicates() {
    let (kafka, journal) = (Cluster::with_partitions(3).await, Journal::default());
    kafka.send_numbers(2000, 100).await;
    for handled_count in [300, 800, 1300, 2000] {
        let app = kafka.start_app(make_random_latency_app(&kafka, &journal));
        journal.wait_for_handled_count(handled_count).await;
        app.stop_cleanly().await;
    }
    kafka.wait_for_zero_lag().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn rolling_restart_causes_no_duplicates_with_any_assignor() {
    futures_util::future::join_all(["range", "roundrobin", "sticky", "cooperative-sticky"].map(run_rolling_restart))
        .await;
}

/// Returns whether the stored commit marks every offset below `end_offset` as finished, except the multiples of 10.
async fn is_committed_except_first_key(kafka: &Cluster, end_offset: i64) -> bool {
    let partition = kafka.get_partition(0);
    let commit = kafka.fetch_commits().await.remove(&partition).unwrap();
    let fingerprint = Fingerprint::new(kafka.client.cluster_id(), &partition);
    let Some(map) = ProgressMap::decode(&commit.metadata, commit.position.offset, fingerprint).unwrap() else {
        return false;
    };
    let mut unfinished_offsets = map.listed.iter().chain(map.entries.iter().map(|entry| &entry.offset));
    map.frontier == end_offset && unfinished_offsets.all(|offset| offset % 10 == 0)
}

#[apply(scenario!)]
async fn crash_redelivers_only_records_finished_since_the_last_commit() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    let listener = kafka.make_listener().set("session.timeout.ms", "3000");
    // Offset 0 hangs, so the committed offset stays at 0, and only the progress map prevents duplicates.
    let make_handler = || {
        make_journaled_handler(async |record| if record.offset() == 0 { std::future::pending().await } else { Ok(()) })
    };

    kafka.send_numbers(200, 10).await;
    let app = kafka.start_listener(journal.clone(), listener.clone(), make_handler());
    journal.wait_for_handled_count(180).await;
    wait_until("the handled records are committed", async || is_committed_except_first_key(&kafka, 200).await).await;
    app.crash().await;

    let mut uncommitted = kafka.send_numbers(100, 10).await;
    uncommitted.retain(|(_, offset)| offset % 10 != 0);
    let rarely_committing_listener = listener.clone().commit(CommitMode::Interval(ms(3_600_000)));
    let app = kafka.start_listener(journal.clone(), rarely_committing_listener, make_handler());
    journal.wait_for_handled_count(270).await;
    app.crash().await;
    assert!(is_committed_except_first_key(&kafka, 200).await);

    let app = kafka.start_listener(journal.clone(), listener, make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    assert_eq!(journal.assert_handled_at_least_once(&kafka.list_produced()), uncommitted);
}

#[apply(scenario!)]
async fn hung_call_is_cancelled_at_shutdown_timeout_without_duplicates() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(32, 32).await;
    let handler = make_journaled_handler(|record| async move {
        record.draining().await;
        if record.offset() == 3 { std::future::pending().await } else { Ok(()) }
    });
    let listener = kafka.make_listener().concurrency(8).dead_letter(kafka.make_name("dlq"));
    let app = kafka.start_app(kafka.make_app(journal.clone()).shutdown_timeout(ms(5000)).listen(listener, handler));
    wait_until("8 calls are running", async || journal.get_running_count() == 8).await;
    let report = app.stop().await;
    assert_eq!((report.handled, report.cut_off, report.dead_lettered, &report.uncommitted[..]), (7, 1, 0, &[][..]));

    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn abort_cancels_running_calls_and_commits() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(10, 0).await;
    let handler = make_journaled_handler(|record| async move {
        if record.offset() == 4 { std::future::pending().await } else { Ok(()) }
    });
    let app = kafka.start_app(
        kafka.make_app(journal.clone()).shutdown_timeout(ms(3_600_000)).listen(kafka.make_listener(), handler),
    );
    wait_until("offset 4 is running", async || journal.get_call_count((0, 4)) == 1).await;
    app.control.abort();
    assert_eq!(app.wait_for_exit().await.unwrap().cut_off, 1);
    assert_eq!((kafka.fetch_committed_offset(0).await, journal.get_running_count()), (Some(4), 0));
}

#[apply(scenario!)]
async fn fetched_drain_handles_and_commits_all_fetched_records() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(10, 10).await;
    let app = kafka
        .make_app(journal.clone())
        .drain(Drain::Fetched)
        .listen(kafka.make_listener().concurrency(1), make_slow_handler(ms(100)));
    let app = kafka.start_app(app);
    journal.wait_for_handled_count(1).await;
    assert_eq!(app.stop_cleanly().await.handled, 10);
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(10));
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn hooks_report_each_partition_assignment_and_revocation() {
    /// The hook calls of each partition, in order.
    type HookLog = Arc<Mutex<[Vec<String>; 4]>>;
    let (kafka, log) = (Cluster::with_partitions(4).await, HookLog::default());
    let start_instance = |name: &'static str| {
        let make_hook = |event: &'static str| {
            move |log: HookLog, partitions: Vec<TopicPartition>| async move {
                for partition in partitions {
                    log.lock()[partition.partition as usize].push(format!("{name} {event}"));
                }
            }
        };
        let app = kafka.make_app(log.clone()).listen(kafka.make_listener(), each(Raw, |_, _| async { Ok(()) }));
        kafka.start_app(app.on_assigned(make_hook("assigned")).on_revoked(make_hook("revoked")))
    };
    let first = start_instance("first");
    first.wait_for_partitions(4).await;
    let second = start_instance("second");
    second.wait_for_partitions(2).await;
    second.stop_cleanly().await;
    first.wait_for_partitions(4).await;
    first.stop_cleanly().await;

    let mut sequences = log.lock().each_ref().map(|events| events.join(", "));
    sequences.sort();
    let unmoved = "first assigned, first revoked";
    let moved = "first assigned, first revoked, second assigned, second revoked, first assigned, first revoked";
    assert_eq!(sequences, [unmoved, unmoved, moved, moved]);
}

#[apply(scenario!)]
async fn several_members_in_one_process_share_the_partitions() {
    let (kafka, journal) = (Cluster::with_partitions(3).await, Journal::default());
    kafka.send_numbers(600, 60).await;
    let listener = kafka.make_listener().members(3).set("group.instance.id", "pod");
    let app = kafka.start_listener(journal.clone(), listener, make_slow_handler(ms(5)));
    wait_until("each member has one partition", async || {
        let status = app.control.status();
        let members =
            status.listeners.iter().flat_map(|listener| &listener.partitions).map(|partition| partition.member);
        members.collect::<BTreeSet<_>>().len() == 3
    })
    .await;
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn broadcast_delivers_every_new_record_to_every_instance() {
    let (kafka, journals) = (Cluster::with_partitions(2).await, [Journal::default(), Journal::default()]);
    kafka.send_numbers(5, 5).await;
    let start_instance =
        |journal| kafka.start_listener(journal, kafka.make_listener().broadcast(), make_immediate_handler());
    let instances = journals.clone().map(start_instance);
    tokio::join!(instances[0].wait_for_partitions(2), instances[1].wait_for_partitions(2));
    let new_records = kafka.send_numbers(10, 10).await;
    for (journal, instance) in journals.iter().zip(instances) {
        journal.wait_for_handled_count(10).await;
        instance.stop_cleanly().await;
        journal.assert_handled_once(&new_records);
    }
}

#[apply(scenario!)]
async fn pattern_subscription_excludes_its_own_dead_letter_topic() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    let dlq = kafka.create_topic(keylane::client::NewTopic::new(kafka.make_name("dlq")).partitions(1)).await;
    kafka.send_numbers(1, 1).await;
    let listener = Listener::pattern(format!("{}.*", kafka.topic)).retry(make_fast_retry()).dead_letter(&dlq);
    let app = kafka.start_listener(journal.clone(), listener, make_failing_handler(|_| true));
    kafka.wait_for_zero_lag().await;
    assert_eq!(app.control.status().listeners[0].partitions.len(), 1);
    app.stop_cleanly().await;
    assert_eq!(kafka.read_topic(&dlq).await.len(), 1);
}
