//! Group scenarios that run on both the embedded broker and real Kafka, and their fixture.
//!
//! The crate root supplies `run_on_cluster`, which runs one scenario against its kind of cluster, and
//! `run_with_kip_848`, which does so for a scenario that needs KIP-848.

mod consumer_protocol;
mod offsets;
mod rebalances;
mod subscriptions;
mod test_member;

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use keylane_client::{Client, GroupProtocol, Message, NewTopic, Producer, Settings, Subscription, Transport};
use keylane_test_support::wait_until;
use parking_lot::Mutex;
use test_member::GroupHistory;
pub(crate) use test_member::TestMember;

use crate::{run_on_cluster, run_with_kip_848};

pub(crate) const ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];
pub(crate) const CONSUMER: (&str, &str) = ("group.protocol", "consumer");
pub(crate) const STRATEGY: &str = "partition.assignment.strategy";

/// One group on one cluster. When it is dropped, it asserts that no two members ever owned a partition simultaneously,
/// and that each graceful handover resumed at the last processed offset.
pub(crate) struct GroupFixture {
    pub(crate) group: String,
    pub(crate) client: Client,
    /// The default `group.protocol` of the members that are started.
    pub(crate) protocol: Cell<GroupProtocol>,
    transport: Arc<dyn Transport>,
    group_history: Arc<Mutex<GroupHistory>>,
}

impl GroupFixture {
    pub(crate) async fn new(bootstrap: &str, transport: Arc<dyn Transport>, group: String) -> Self {
        let client = Client::connect_with(Settings::new(bootstrap).unwrap(), transport.clone(), 1).await.unwrap();
        Self { group, client, protocol: Cell::new(GroupProtocol::Classic), transport, group_history: Arc::default() }
    }

    /// A topic name that only this fixture uses.
    pub(crate) fn make_topic_name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.group)
    }

    pub(crate) async fn create_topic(&self, suffix: &str, partitions: i32) -> String {
        let name = self.make_topic_name(suffix);
        self.client.admin().create_topic(&NewTopic::new(&name).partitions(partitions)).await.unwrap();
        name
    }

    pub(crate) async fn produce(&self, topic: &str, partition: i32, count: usize) {
        let producer = Producer::new(&self.client);
        let mut deliveries = Vec::new();
        for _ in 0..count {
            let message = Message { partition: Some(partition), value: Some(b"v"), ..Message::new(topic) };
            deliveries.push(producer.send(message).await.unwrap());
        }
        for delivery in deliveries {
            delivery.await.unwrap();
        }
    }

    /// Starts a member with its own client.
    pub(crate) async fn join(&self, topics: &[&str], settings: &[(&str, &str)]) -> TestMember {
        self.subscribe(Subscription::Topics(topics.iter().map(|&topic| topic.to_owned()).collect()), settings).await
    }

    pub(crate) async fn subscribe(&self, subscription: Subscription, overrides: &[(&str, &str)]) -> TestMember {
        let mut settings = self.client.settings().clone();
        settings.group.id.clone_from(&self.group);
        settings.group.protocol = self.protocol.get();
        for (name, value) in overrides {
            settings.set(name, value).unwrap();
        }
        let client = Client::connect_with(settings, self.transport.clone(), self.client.next_random()).await.unwrap();
        TestMember::start(&client, subscription, self.group_history.clone())
    }
}

impl Drop for GroupFixture {
    fn drop(&mut self) {
        assert!(
            std::thread::panicking() || self.group_history.lock().violations.is_empty(),
            "{:#?}",
            self.group_history.lock().violations
        );
    }
}

/// Runs `scenario` with classic members, then with KIP-848 members.
fn run_with_each_protocol(scenario: impl AsyncFn(&GroupFixture)) {
    run_on_cluster(&scenario);
    run_with_kip_848(async |fixture| {
        fixture.protocol.set(GroupProtocol::Consumer);
        scenario(fixture).await;
    });
}

/// Waits until `members` run `partition_count` partitions, evenly distributed.
pub(crate) async fn wait_for_stable_group(members: &[&TestMember], partition_count: usize) {
    wait_until(&format!("{} members share {partition_count} partitions", members.len()), async || {
        let counts: Vec<_> = members.iter().map(|consumer| consumer.list_running().len()).collect();
        let fair = partition_count / members.len()..=partition_count.div_ceil(members.len());
        counts.iter().sum::<usize>() == partition_count && counts.iter().all(|count| fair.contains(count))
    })
    .await;
}

/// Restarts three busy members one at a time. The fixture asserts that every handover is exact.
pub(crate) async fn run_rolling_restart(fixture: &GroupFixture, settings: &[(&str, &str)]) {
    let topic = fixture.create_topic("t", 6).await;
    let start = async || {
        fixture.join(&[&topic], settings).await.with_progress().with_drain_duration(Duration::from_millis(100))
    };
    let mut members = vec![start().await, start().await, start().await];
    for _ in 0..3 {
        wait_for_stable_group(&members.iter().collect::<Vec<_>>(), 6).await;
        members.remove(0).stop().await.assert_no_errors();
        members.push(start().await);
    }
    wait_for_stable_group(&members.iter().collect::<Vec<_>>(), 6).await;
    for consumer in members {
        consumer.stop().await.assert_no_errors();
    }
}
