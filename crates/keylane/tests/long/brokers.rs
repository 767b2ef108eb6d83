//! Controls the cluster that scripts/test-long has started.

use std::process::{Child, Command};

use keylane::client::{Client, PartitionMetadata};
use keylane_test_support::get_kafka_bootstrap;
use tokio::task::block_in_place;

use crate::support::wait_until;

/// Returns a command that runs scripts/kafka.
pub(crate) fn make_kafka_script_command(arguments: &[&str]) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/kafka"));
    command.args(arguments);
    command
}

/// Returns a command that runs one of Kafka's Java tools, in the default version, whose flags the tests use.
pub(crate) fn create_tool_command(arguments: &[&str]) -> Command {
    let mut command = make_kafka_script_command(arguments);
    command.args(["--bootstrap-server", &get_kafka_bootstrap()]).env_remove("KAFKA_VERSION");
    command
}

/// Runs `command`, asserts that it succeeded, and returns its stdout.
pub(crate) fn run_command(command: &mut Command) -> String {
    let output = block_in_place(|| command.output()).unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub(crate) fn stop_broker(broker: i32, signal: &str) {
    run_command(&mut make_kafka_script_command(&["down", &broker.to_string(), signal]));
}

pub(crate) fn start_broker(broker: i32) {
    run_command(&mut make_kafka_script_command(&["up", &broker.to_string()]));
}

pub(crate) fn get_broker_pid(broker: i32) -> u32 {
    run_command(&mut make_kafka_script_command(&["pid", &broker.to_string()])).trim().parse().unwrap()
}

pub(crate) fn send_signal(pid: u32, name: &str) {
    run_command(Command::new("kill").args(["-s", name, &pid.to_string()]));
}

/// A process that is stopped with SIGSTOP until this is dropped.
pub(crate) struct SuspendedProcess(u32);

pub(crate) fn suspend_process(pid: u32) -> SuspendedProcess {
    send_signal(pid, "STOP");
    SuspendedProcess(pid)
}

impl Drop for SuspendedProcess {
    fn drop(&mut self) {
        send_signal(self.0, "CONT");
    }
}

/// A child process that is killed on drop, so also when the test fails.
pub(crate) struct KillOnDrop(pub Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Waits until `predicate` is true of every partition of `topics`.
pub(crate) async fn wait_for_all_partitions(
    description: &str,
    client: &Client,
    topics: &[&str],
    predicate: impl Fn(&PartitionMetadata) -> bool,
) {
    for topic in topics {
        wait_until(description, async || {
            client.describe_topic(topic).await.is_ok_and(|topic| topic.partitions.iter().all(&predicate))
        })
        .await;
    }
}

pub(crate) async fn wait_for_in_sync_replicas(client: &Client, topics: &[&str], replica_count: usize) {
    let is_in_sync = |partition: &PartitionMetadata| {
        partition.replicas.len() == replica_count && partition.in_sync_replicas.len() == replica_count
    };
    wait_for_all_partitions("every replica is in sync", client, topics, is_in_sync).await;
}
