//! The topic and the group that a test's `keylane run` uses.

use keylane_client::{Client, Message, NewTopic, OffsetSpec, Offsets, Producer, TopicPartition};
use keylane_test_support::wait_until;
use tokio::process::Command;

use super::cluster::Cluster;
use super::endpoint::Endpoint;
use super::service::Service;

/// A new topic, with a group of the same name.
pub(crate) struct TopicFixture {
    pub(crate) kafka: Cluster,
    pub(crate) client: Client,
    pub(crate) name: String,
    producer: Producer,
    partitions: Vec<TopicPartition>,
}

impl TopicFixture {
    pub(crate) async fn new(partition_count: i32) -> Self {
        let kafka = Cluster::start().await;
        let (client, name) = (kafka.connect_client().await, kafka.make_name("orders"));
        client.admin().create_topic(&NewTopic::new(&name).partitions(partition_count)).await.unwrap();
        let partitions = (0..partition_count).map(|partition| TopicPartition::new(name.as_str(), partition)).collect();
        Self { producer: Producer::new(&client), kafka, client, name, partitions }
    }

    pub(crate) fn make_message(&self) -> Message<'_> {
        Message::new(&self.name)
    }

    pub(crate) async fn send<'a>(&self, messages: impl IntoIterator<Item = Message<'a>>) {
        let mut deliveries = Vec::new();
        for message in messages {
            deliveries.push(self.producer.send(message).await.unwrap());
        }
        for delivery in deliveries {
            delivery.await.unwrap();
        }
    }

    /// Sends each number as a record's value, with the key `number % key_count`.
    pub(crate) async fn send_numbers(&self, numbers: std::ops::Range<usize>, key_count: usize) {
        let records: Vec<_> = numbers.map(|number| ((number % key_count).to_string(), number.to_string())).collect();
        self.send(records.iter().map(|(key, value)| self.make_message().key(key).value(value))).await;
    }

    pub(crate) fn make_run_command(&self, endpoint: &Endpoint, flags: &str) -> Command {
        self.kafka.make_command(&format!("run --topic {0} --group {0} --http {1} {flags}", self.name, endpoint.url))
    }

    pub(crate) fn start_service(&self, endpoint: &Endpoint, flags: &str) -> Service {
        Service::start(&mut self.make_run_command(endpoint, flags))
    }

    /// Returns the group's committed offset in each partition, or 0 where it has none.
    pub(crate) async fn fetch_committed_offsets(&self) -> Vec<i64> {
        let commits = Offsets::new(&self.client, &self.name).list_committed().await.unwrap();
        self.partitions
            .iter()
            .map(|partition| commits.get(partition).map_or(0, |commit| commit.position.offset))
            .collect()
    }

    pub(crate) async fn fetch_lag(&self) -> i64 {
        let end_offsets = self.client.list_offsets(&self.partitions, OffsetSpec::Latest).require_all().await.unwrap();
        end_offsets.iter().sum::<i64>() - self.fetch_committed_offsets().await.iter().sum::<i64>()
    }

    pub(crate) async fn wait_for_zero_lag(&self) {
        wait_until("the lag is 0", async || self.fetch_lag().await == 0).await;
    }

    pub(crate) async fn fetch_member_count(&self) -> usize {
        self.client.admin().describe_group(&self.name).await.unwrap().map_or(0, |group| group.members.len())
    }
}
