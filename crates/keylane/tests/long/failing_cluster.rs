//! Brokers and a consumer are suspended, killed and restarted in sequence under a running [`Pipeline`].

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use keylane::Listener;
use keylane::client::PartitionMetadata;
use keylane_test_support::get_kafka_bootstrap;
use serde_json::json;
use tokio::time::sleep;

use crate::brokers::{
    KillOnDrop, create_tool_command, get_broker_pid, run_command, send_signal, start_broker, stop_broker,
    suspend_process,
};
use crate::pipeline::{CopiedRecords, PARTITION_COUNT, Pipeline, create_copy_app, get_unix_time_ns};
use crate::support::*;

const PEER_TOPIC_VARIABLE: &str = "KEYLANE_TEST_PEER_TOPIC";
const PEER_CONCURRENCY: usize = 2;

/// The second group member. It is slower than its share of the input, so it has a backlog when it is suspended.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "the second process of the test below"]
async fn run_peer() {
    let topic = std::env::var(PEER_TOPIC_VARIABLE).unwrap();
    let listener = Listener::new(&topic).concurrency(PEER_CONCURRENCY).set("session.timeout.ms", "10000");
    let report = create_copy_app(listener, &format!("{topic}-group"), ms(200), &CopiedRecords::default())
        .run(get_kafka_bootstrap(), keylane::signal())
        .await;
    assert!(report.unwrap().is_clean());
}

async fn suspend_coordinator(pipeline: &mut Pipeline) {
    let broker = pipeline.find_coordinator().await;
    let suspended = suspend_process(get_broker_pid(broker));
    pipeline.measure_failover("SIGSTOP of a broker", broker).await;
    drop(suspended);
    pipeline.wait_for_replicas().await;
}

async fn kill_broker(pipeline: &mut Pipeline, broker: i32, role: &str) {
    stop_broker(broker, "KILL");
    pipeline.measure_failover(&format!("kill -9 of {role}"), broker).await;
    start_broker(broker);
    pipeline.wait_for_replicas().await;
}

/// Removes each partition's leader from its replica set, which also moves the coordinator, and then adds it back.
async fn reassign_partitions(pipeline: &mut Pipeline) {
    let directory = tempfile::tempdir().unwrap();
    let mut leaders = Vec::new();
    for topic in pipeline.list_topics() {
        let partitions = pipeline.kafka.client.describe_topic(topic).await.unwrap().partitions;
        leaders
            .extend(partitions.iter().map(|partition| (topic.to_owned(), partition.index, partition.leader.unwrap())));
    }
    for replica_count in [2, 3] {
        let moves = leaders.iter().map(|(topic, partition, leader)| {
            let replicas = Vec::from_iter((0..replica_count).map(|step| (leader + step as i32) % 3 + 1));
            json!({ "topic": topic, "partition": partition, "replicas": replicas })
        });
        let plan = directory.path().join("plan.json");
        fs::write(&plan, json!({ "version": 1, "partitions": Vec::from_iter(moves) }).to_string()).unwrap();
        run_command(create_tool_command(&["reassign", "--execute", "--reassignment-json-file"]).arg(plan));
        let is_moved = |partition: &PartitionMetadata| {
            partition.replicas.len() == replica_count && partition.in_sync_replicas.len() == replica_count
        };
        pipeline.measure_recovery(&format!("a reassignment to {replica_count} replicas"), None, is_moved).await;
    }
}

/// Returns the peer's process id, and the Unix time in nanoseconds at which it resumed.
async fn suspend_consumer(pipeline: &mut Pipeline) -> (u32, u64) {
    let mut peer = Command::new(std::env::current_exe().unwrap());
    peer.args(["--ignored", "--exact", "failing_cluster::run_peer"]).env(PEER_TOPIC_VARIABLE, &pipeline.kafka.topic);
    let mut peer = KillOnDrop(peer.stdout(Stdio::null()).spawn().unwrap());
    let control = pipeline.app.control.clone();
    let is_sharing_partitions = async || control.status().listeners[0].partitions.len() < PARTITION_COUNT as usize;
    wait_until("the peer has joined", is_sharing_partitions).await;
    sleep(Duration::from_secs(8)).await;

    let suspended = suspend_process(peer.0.id());
    pipeline.app.wait_for_partitions(PARTITION_COUNT as usize).await;
    pipeline.measure_recovery("SIGSTOP of a consumer", None, |_| true).await;
    let resumed_ns = get_unix_time_ns();
    drop(suspended);
    wait_until("the peer has joined again", is_sharing_partitions).await;
    sleep(Duration::from_secs(3)).await;
    send_signal(peer.0.id(), "TERM");
    assert!(tokio::task::block_in_place(|| peer.0.wait()).unwrap().success());
    (peer.0.id(), resumed_ns)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn broker_and_consumer_failures_cause_no_loss_or_reordering_and_work_resumes() {
    let mut pipeline = Pipeline::start().await;
    suspend_coordinator(&mut pipeline).await;
    reassign_partitions(&mut pipeline).await;
    let (peer, resumed_ns) = suspend_consumer(&mut pipeline).await;

    let coordinator = pipeline.find_coordinator().await;
    let topic = pipeline.kafka.client.describe_topic(&pipeline.kafka.topic).await.unwrap();
    let leaders = topic.partitions.iter().filter_map(|partition| partition.leader);
    kill_broker(&mut pipeline, leaders.min_by_key(|&leader| leader == coordinator).unwrap(), "a leader").await;
    let coordinator = pipeline.find_coordinator().await;
    kill_broker(&mut pipeline, coordinator, "the coordinator").await;

    let spare_port = std::env::var("KAFKA_PORT").unwrap().parse::<u16>().unwrap() + 5;
    for (broker, new_port) in [(3, Some(spare_port)), (1, None), (2, None)] {
        pipeline.restart_broker(broker, new_port).await;
    }

    let mut calls_after_eviction = 0;
    for calls in pipeline.finish().await {
        let peer_call = calls.iter().find(|call| call.process == peer);
        let peer_call = peer_call.unwrap_or_else(|| panic!("a broker failure caused the duplicates {calls:?}"));
        calls_after_eviction += usize::from(peer_call.started_ns > resumed_ns);
    }
    // The suspension can occur between a session check and the call that the check allowed.
    assert!(calls_after_eviction <= PEER_CONCURRENCY, "the evicted member continued to start calls");
}
