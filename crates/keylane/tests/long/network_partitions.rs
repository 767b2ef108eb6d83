//! Network partitions and a rolling restart under a running [`Pipeline`] with the default settings.
//!
//! scripts/test-long runs this module inside `scripts/network run`.

use std::process::Command;
use std::time::Duration;

use keylane::client::PartitionMetadata;
use tokio::time::{Instant, sleep, timeout};

use crate::brokers::run_command;
use crate::pipeline::{Pipeline, list_brokers_except};

/// The node of the KRaft controller, or of ZooKeeper.
const CONTROLLER: &str = "0";
/// Longer than `session.timeout.ms`, so the new coordinator evicts a member that stays with the old one.
const ISOLATION_TIME: Duration = Duration::from_secs(50);
/// The partition ends just after a TCP retransmission, so the next one is 12 s later. It is shorter than
/// `session.timeout.ms`, after which the member would lose its partitions and redeliver uncommitted records.
const CLIENT_PARTITION_TIME: Duration = Duration::from_secs(14);

fn run_network_script(arguments: &[&str]) {
    run_command(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/network")).args(arguments));
}

async fn partition_client_from_coordinator(pipeline: &mut Pipeline) {
    let broker = pipeline.find_coordinator().await.to_string();
    let addresses = list_brokers_except(None);
    run_network_script(&["partition", &broker, "client"]);
    let result =
        timeout(CLIENT_PARTITION_TIME, pipeline.kafka.client.admin().describe_group(&pipeline.kafka.group)).await;
    assert!(result.is_err(), "the coordinator was reachable during the partition: {result:?}");
    run_network_script(&["heal", &broker, "client"]);
    pipeline
        .measure_resume_time("a partition of the client from its coordinator", &addresses, Some(Instant::now()))
        .await;
}

/// The broker continues to serve clients as a stale leader and coordinator.
async fn partition_coordinator_from_controller(pipeline: &mut Pipeline) {
    let broker = pipeline.find_coordinator().await;
    run_network_script(&["partition", &broker.to_string(), CONTROLLER]);
    pipeline.measure_failover("a partition of the coordinator from the controller", broker).await;
    sleep(ISOLATION_TIME).await;
    run_network_script(&["heal", &broker.to_string(), CONTROLLER]);
    let is_in_sync = |partition: &PartitionMetadata| partition.in_sync_replicas.contains(&broker);
    pipeline.measure_recovery("the return of the partitioned broker", Some(broker), is_in_sync).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn network_partitions_and_rolling_restart_cause_no_loss_duplicates_or_reordering() {
    let mut pipeline = Pipeline::start().await;
    partition_client_from_coordinator(&mut pipeline).await;
    partition_coordinator_from_controller(&mut pipeline).await;
    for broker in 1..=3 {
        pipeline.restart_broker(broker, None).await;
    }
    let duplicates = pipeline.finish().await;
    assert!(duplicates.is_empty(), "{} records ran more than once, such as {:?}", duplicates.len(), duplicates[0]);
}
