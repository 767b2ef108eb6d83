//! Partitions that are revoked and reassigned while records of their previous assignment are still queued or running.

use keylane::{Listener, StaleAck};
use keylane_core::progress::{Fingerprint, ProgressMap};
use tokio::time::sleep;

use crate::support::*;

/// Starts and stops a second member `round_count` times.
async fn join_and_leave(round_count: usize, start_instance: impl Fn() -> Instance) {
    for _ in 0..round_count {
        let second_member = start_instance();
        second_member.wait_for_partitions(1).await;
        second_member.stop_cleanly().await;
    }
}

/// Returns a listener with the eager protocol and a short drain. The range assignor sorts static members first, so a
/// static member receives the partition of a one-partition topic.
fn make_short_drain_listener(kafka: &Cluster) -> Listener {
    let listener = kafka.make_listener().set("partition.assignment.strategy", "range");
    listener.set("max.poll.interval.ms", "6000").set("session.timeout.ms", "6000")
}

#[apply(scenario!)]
async fn repeated_rebalances_with_full_queues_cause_no_loss_or_duplicates() {
    let (kafka, journal) = (Cluster::with_partitions(4).await, Journal::default());
    kafka.send_numbers(20_000, 500).await;
    let start_instance =
        || kafka.start_listener(journal.clone(), kafka.make_listener().concurrency(8), make_slow_handler(ms(40)));
    let first_member = start_instance();
    join_and_leave(20, start_instance).await;
    assert!(journal.get_handled_count() < 20_000, "the backlog ended before the last rebalance");
    first_member.control.listeners()[0].set_concurrency(500).unwrap();
    kafka.wait_for_zero_lag().await;
    first_member.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn no_commit_marks_an_unfinished_record_as_finished() {
    let (kafka, journal) = (Cluster::with_partitions(2).await, Journal::with_order(keylane::Order::None));
    kafka.send_records((0..200).map(|number| kafka.make_record().partition(number % 2).value("v"))).await;
    let listener = kafka.make_listener().order(keylane::Order::None).concurrency(8);
    let listener = listener.commit(keylane::CommitMode::Interval(ms(10)));
    let start_instance = || {
        let handler = make_journaled_handler(|_| async {
            sleep(ms(fastrand::u64(0..400))).await;
            Ok(())
        });
        kafka.start_listener(journal.clone(), listener.clone(), handler)
    };
    let (first_member, mut map_count) = (start_instance(), 0);
    let check_commits = wait_until("every record is handled", async || {
        for (partition, commit) in kafka.fetch_commits().await {
            let (offset, fingerprint) =
                (commit.position.offset, Fingerprint::new(kafka.client.cluster_id(), &partition));
            let map = ProgressMap::decode(&commit.metadata, offset, fingerprint).unwrap();
            map_count += usize::from(map.is_some());
            let (frontier, listed) = map.map_or((offset, Vec::new()), |map| (map.frontier, map.listed));
            assert!(frontier <= 100 && listed.iter().all(|&listed| listed >= offset));
            let mut finished = (0..frontier).filter(|offset| !listed.contains(offset));
            assert!(finished.all(|offset| journal.has_handled((partition.partition, offset))));
        }
        journal.get_handled_count() == 200
    });
    tokio::join!(join_and_leave(5, start_instance), check_commits);
    first_member.stop_cleanly().await;
    assert!(map_count > 0);
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn ack_from_a_previous_assignment_of_the_partition_is_stale() {
    let (kafka, (handler, mut deliveries)) = (Cluster::with_partitions(1).await, make_ack_forwarding_handler());
    kafka.send_numbers(100, 0).await;
    let first = kafka.start_listener((), make_short_drain_listener(&kafka), handler);
    for _ in 0..10 {
        deliveries.recv().await.unwrap().1.done().unwrap();
    }
    let (_, old_ack) = deliveries.recv().await.unwrap();

    let (journal, listener) =
        (Journal::default(), make_short_drain_listener(&kafka).set("group.instance.id", "second"));
    let second = kafka.start_listener(journal.clone(), listener, make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    second.stop_cleanly().await;
    first.wait_for_partitions(1).await;
    assert_eq!(old_ack.done(), Err(StaleAck));
    first.stop().await;
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(100));
    journal.assert_handled_once(&kafka.list_produced()[10..]);
}

#[apply(scenario!)]
async fn call_that_exceeds_the_drain_does_not_overlap_its_retry_after_reassignment() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(10, 2).await;
    let handler_journal = journal.clone();
    let handler = make_journaled_handler(move |record| {
        let should_hang = record.offset() == 0 && handler_journal.get_call_count((0, 0)) == 1;
        async move { if should_hang { std::future::pending().await } else { Ok(()) } }
    });
    let listener = make_short_drain_listener(&kafka).set("group.instance.id", "first");
    let first = kafka.start_listener(journal.clone(), listener, handler);
    journal.wait_for_handled_count(5).await;
    let second = kafka.start_listener(Journal::default(), make_short_drain_listener(&kafka), make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    second.stop_cleanly().await;
    first.stop().await;
    assert_eq!(journal.get_call_count((0, 0)), 2);
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn backpressured_or_paused_partitions_resume_after_a_rebalance() {
    let (kafka, journal, release) = (Cluster::with_partitions(4).await, Journal::default(), Flag::default());
    kafka.send_records((0..8000).map(|number| kafka.make_record().key(number.to_string()).value([b'v'; 1000]))).await;
    let start_instance = || {
        let release = release.clone();
        let handler = make_journaled_handler(move |record| {
            let release = release.wait_until_set();
            async move {
                tokio::select! { () = release => Ok(()), () = record.draining() => Ok(()) }
            }
        });
        kafka.start_app(kafka.make_app(journal.clone()).buffer(1 << 20).listen(kafka.make_listener(), handler))
    };
    let get_status = |app: &Instance| app.control.status().listeners.remove(0);
    let first = start_instance();
    first.wait_for_partitions(4).await;
    wait_until("every call is blocked", async || journal.get_running_count() == 64).await;
    sleep(ms(1000)).await;
    assert!((1..2 << 20).contains(&get_status(&first).buffer_bytes), "the buffer budget was exceeded");
    let second = start_instance();
    second.wait_for_partitions(2).await;
    second.control.pause();
    second.control.resume();
    release.set();
    kafka.wait_for_zero_lag().await;
    for app in [first, second] {
        wait_until("no record is left in memory", async || get_status(&app).lane_bytes == 0).await;
        app.stop_cleanly().await;
    }
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn fetch_wait_longer_than_session_timeout_causes_no_rebalance() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    let listener = kafka.make_listener().set("fetch.max.wait.ms", "30000").set("session.timeout.ms", "6000");
    let app =
        kafka.start_listener(journal.clone(), listener.set("request.timeout.ms", "5000"), make_immediate_handler());
    app.wait_for_partitions(1).await;
    let get_rebalance_count = || app.control.status().listeners[0].rebalances;
    let initial_count = get_rebalance_count();
    sleep(ms(13_000)).await;
    kafka.send_numbers(1, 1).await;
    kafka.wait_for_zero_lag().await;
    assert_eq!(get_rebalance_count(), initial_count);
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn shutdown_completes_during_a_join_or_a_topic_deletion() {
    let (kafka, journal) = (Cluster::with_partitions(2).await, Journal::default());
    kafka.send_numbers(300, 10).await;
    let start_instance = || kafka.start_listener(journal.clone(), kafka.make_listener(), make_slow_handler(ms(50)));
    let first_member = start_instance();
    first_member.wait_for_partitions(2).await;
    for delay_ms in [0, 10, 50, 200, 500] {
        let second_member = start_instance();
        sleep(ms(delay_ms)).await;
        second_member.stop_cleanly().await;
    }
    kafka.wait_for_zero_lag().await;
    journal.assert_handled_once(&kafka.list_produced());
    let admin = kafka.client.admin();
    let (deletion, report) = tokio::join!(admin.delete_topic(&kafka.topic), first_member.stop());
    assert_eq!((deletion, report.cut_off), (Ok(()), 0));
}

#[apply(scenario!)]
async fn backoff_longer_than_max_poll_interval_keeps_membership_and_other_keys_running() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(20, 4).await;
    let retry = keylane::Retry::attempts(3).backoff(ms(10_000));
    let listener = kafka.make_listener().retry(retry).set("max.poll.interval.ms", "9000");
    let handler = make_failing_handler(|record| record.offset() < 2 && record.attempt() == 1);
    let app = kafka.start_listener(journal.clone(), listener, handler);
    journal.wait_for_handled_count(10).await;
    let get_rebalance_count = || app.control.status().listeners[0].rebalances;
    let initial_count = get_rebalance_count();
    kafka.wait_for_zero_lag().await;
    assert_eq!(
        (get_rebalance_count(), journal.get_call_count((0, 0)), journal.get_call_count((0, 1))),
        (initial_count, 2, 2)
    );
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}
