//! Groups shared with Java's and librdkafka's consumers, whose assignments are parsed from their output.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use keylane_client::TopicPartition;
use keylane_core::assignor::Assignor;
use keylane_test_support::{get_kafka_bootstrap, wait_until};
use parking_lot::Mutex;
use regex_lite::Regex;

use super::run_on_cluster;
use crate::shared::group::{GroupFixture, STRATEGY, TestMember, wait_for_stable_group};

/// Another client's consumer of one topic, killed on drop.
pub(super) struct OtherConsumer {
    process: Child,
    owned: Arc<Mutex<BTreeSet<TopicPartition>>>,
}

impl OtherConsumer {
    pub(super) fn spawn_java(group: &str, topic: &str, arguments: &[&str]) -> Self {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/kafka"));
        command.args([
            "verifiable-consumer",
            "--bootstrap-server",
            &get_kafka_bootstrap(),
            "--group-id",
            group,
            "--topic",
            topic,
        ]);
        command.args(arguments);
        Self::start(command, topic, ["partitions_assigned", "partitions_revoked"], r#""partition":(\d+)"#)
    }

    fn spawn_kcat(group: &str, topic: &str, assignor: Assignor) -> Self {
        let mut command = Command::new("kcat");
        command.args([
            "-b",
            &get_kafka_bootstrap(),
            "-X",
            &format!("{STRATEGY}={assignor}"),
            "-X",
            "heartbeat.interval.ms=200",
        ]);
        command.args(["-G", group, topic]);
        Self::start(command, topic, ["rebalanced.*assign", "rebalanced.*revoke"], r"\[(\d+)\]")
    }

    /// The patterns `assigned` and `revoked` match the lines that report a change; `number` captures the partitions in
    /// them.
    fn start(mut command: Command, topic: &str, [assigned, revoked]: [&str; 2], number: &str) -> Self {
        let (output, input) = std::io::pipe().unwrap();
        command.stdin(Stdio::null()).stdout(input.try_clone().unwrap()).stderr(input);
        let process = command.spawn().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let [assigned, revoked, number] = [assigned, revoked, number].map(|pattern| Regex::new(pattern).unwrap());
        let owned = Arc::<Mutex<BTreeSet<_>>>::default();
        let (shared, topic) = (owned.clone(), Arc::<str>::from(topic));
        std::thread::spawn(move || {
            for line in BufReader::new(output).lines().map_while(Result::ok) {
                println!("{line}");
                let named =
                    |found: regex_lite::Captures<'_>| TopicPartition::new(topic.clone(), found[1].parse().unwrap());
                let partitions: BTreeSet<_> = number.captures_iter(&line).map(named).collect();
                if assigned.is_match(&line) {
                    shared.lock().extend(partitions);
                } else if revoked.is_match(&line) {
                    shared.lock().retain(|owned| !partitions.contains(owned));
                }
            }
        });
        Self { process, owned }
    }
}

impl Drop for OtherConsumer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

/// Waits until every member has a partition, and each of `partition_count` partitions has exactly one owner.
pub(super) async fn wait_for_shared_group(
    members: &[&TestMember],
    other_consumer: &OtherConsumer,
    partition_count: usize,
) {
    wait_until("the group is stable", async || {
        let mut assignments: Vec<_> = members.iter().map(|consumer| consumer.list_running()).collect();
        assignments.push(other_consumer.owned.lock().iter().cloned().collect());
        let distinct: BTreeSet<_> = assignments.iter().flatten().collect();
        assignments.iter().all(|assignment| !assignment.is_empty())
            && distinct.len() == partition_count
            && assignments.concat().len() == partition_count
    })
    .await;
}

/// Members with different subscriptions, first under a keylane leader and then under the other client's.
async fn assert_shared_under_each_leader(
    fixture: &GroupFixture,
    assignor: Assignor,
    start: impl FnOnce(&str) -> OtherConsumer,
) {
    let (ours, common) = (fixture.create_topic("a", 2).await, fixture.create_topic("b", 8).await);
    let settings = [(STRATEGY, assignor.protocol_name())];
    // The oldest member leads.
    let narrow = fixture.join(&[&ours], &settings).await;
    wait_for_stable_group(&[&narrow], 2).await;
    let wide = fixture.join(&[&ours, &common], &settings).await;
    let other_consumer = start(&common);
    wait_for_shared_group(&[&narrow, &wide], &other_consumer, 10).await;
    assert!(narrow.list_running().iter().all(|partition| *partition.topic == ours));
    narrow.stop().await.assert_no_errors();
    wide.stop().await.assert_no_errors();
    wait_for_shared_group(&[], &other_consumer, 8).await;

    let wide = fixture.join(&[&ours, &common], &settings).await;
    wait_for_shared_group(&[&wide], &other_consumer, 10).await;
    let narrow = fixture.join(&[&ours], &settings).await;
    wait_for_shared_group(&[&narrow, &wide], &other_consumer, 10).await;
    assert!(narrow.list_running().iter().all(|partition| *partition.topic == ours));

    // The other client's leader must leave a stopping member its owned partitions during a further rebalance.
    wide.member().begin_stop();
    let draining = wide.list_running();
    narrow.stop().await.assert_no_errors();
    if assignor.is_cooperative() {
        tokio::time::sleep(Duration::from_secs(3)).await;
        assert_eq!(wide.list_running(), draining);
        assert!(draining.iter().all(|partition| !other_consumer.owned.lock().contains(partition)));
    }
    wide.stop().await.assert_no_errors();
    wait_for_shared_group(&[], &other_consumer, 8).await;
}

#[test]
fn group_is_shared_with_librdkafka_under_each_of_its_assignors() {
    for assignor in [Assignor::Range, Assignor::RoundRobin, Assignor::CooperativeSticky] {
        run_on_cluster(async |fixture| {
            assert_shared_under_each_leader(fixture, assignor, |topic| {
                OtherConsumer::spawn_kcat(&fixture.group, topic, assignor)
            })
            .await;
        });
    }
}

#[test]
fn group_is_shared_with_java_under_each_of_its_assignors() {
    let config = concat!(env!("CARGO_TARGET_TMPDIR"), "/quick-heartbeat.properties");
    std::fs::write(config, "heartbeat.interval.ms=200\n").unwrap();
    for assignor in Assignor::ALL {
        let class = format!("org.apache.kafka.clients.consumer.{}", assignor.java_name());
        let arguments = ["--assignment-strategy", &class, "--consumer.config", config];
        run_on_cluster(async |fixture| {
            assert_shared_under_each_leader(fixture, assignor, |topic| {
                OtherConsumer::spawn_java(&fixture.group, topic, &arguments)
            })
            .await;
        });
    }
}
