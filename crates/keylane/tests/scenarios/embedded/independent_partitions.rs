//! A partition that cannot start or commit delays no other partition.

use std::time::Duration;

use keylane::testing::broker::{Api, Broker, Fault};
use tokio::time::sleep;

use crate::support::*;

const REQUEST_TIMED_OUT: i16 = 7;

async fn send_to_partition(kafka: &Cluster, partition: i32, record_count: usize) -> Vec<RecordId> {
    let make_record = |index| kafka.make_record().partition(partition).key(format!("k{index}")).value("v");
    kafka.send_records((0..record_count).map(make_record)).await
}

#[tokio::test(start_paused = true)]
async fn leaderless_partition_does_not_delay_the_start_of_others() {
    for has_progress_map in [false, true] {
        let (broker, journal) = (Broker::new(), Journal::default());
        let kafka = Cluster::with_broker(&broker, 2).await;
        send_to_partition(&kafka, 1, 3).await;
        if has_progress_map {
            let handler = make_failing_handler(|record| record.offset() == 0);
            let app = kafka.start_listener(journal.clone(), kafka.make_listener(), handler);
            journal.wait_for_handled_count(2).await;
            app.stop_cleanly().await;
        }
        let healthy_record = send_to_partition(&kafka, 0, 1).await[0];
        broker.remove_leader(&kafka.topic, 1);
        let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_immediate_handler());
        sleep(Duration::from_secs(3)).await;
        assert!(journal.has_handled(healthy_record), "progress map: {has_progress_map}");
        broker.move_leader(&kafka.topic, 1, 1);
        kafka.wait_for_zero_lag().await;
        app.stop_cleanly().await;
        journal.assert_handled_once(&kafka.list_produced());
    }
}

#[tokio::test(start_paused = true)]
async fn retried_commit_does_not_delay_the_commits_of_other_partitions() {
    let (broker, journal) = (Broker::new(), Journal::default());
    let kafka = Cluster::with_broker(&broker, 2).await;
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_immediate_handler());
    app.wait_for_partitions(2).await;
    let fault = Fault::PartitionError { partition: 1, code: REQUEST_TIMED_OUT };
    broker.intercept(move |request| (request.api == Api::OffsetCommit).then_some(fault));
    for expected in 1..4 {
        send_to_partition(&kafka, 1, 1).await;
        send_to_partition(&kafka, 0, 1).await;
        sleep(Duration::from_secs(2)).await;
        assert_eq!(
            (kafka.fetch_committed_offset(0).await, kafka.fetch_committed_offset(1).await),
            (Some(expected), Some(0))
        );
    }
    broker.clear_faults();
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
}
