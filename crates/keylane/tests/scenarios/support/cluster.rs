//! A topic and a group for one test, on the cluster that the test target uses.

use std::collections::BTreeMap;

use keylane::client::{Client, CommittedOffset, Consumer, NewTopic, OffsetSpec};
use keylane::testing::TestBroker;
use keylane::testing::broker::Broker;
use keylane::{App, IntoHandler, Listener, Outgoing, Producer, Settings, State, Target, TopicPartition};
use keylane_test_support::{make_unique_name, ms, wait_until};
use parking_lot::Mutex;

use super::instance::Instance;
use super::journal::RecordId;

/// Returns a new `Target` of the same cluster on each call.
pub(crate) type TargetFactory = Box<dyn Fn() -> Target + Send + Sync>;

pub(crate) struct Cluster {
    make_target: TargetFactory,
    pub client: Client,
    producer: Producer,
    pub topic: String,
    pub group: String,
    /// The records that `send_records` has sent.
    produced: Mutex<Vec<RecordId>>,
}

impl Cluster {
    pub(crate) async fn with_partitions(partition_count: i32) -> Self {
        Self::with_topic(|topic| topic.partitions(partition_count)).await
    }

    pub(crate) async fn with_topic(configure_topic: impl FnOnce(NewTopic) -> NewTopic) -> Self {
        Self::connect(crate::make_target_factory(), configure_topic).await
    }

    /// Uses an embedded broker into which the test can inject faults.
    pub(crate) async fn with_broker(broker: &Broker, partition_count: i32) -> Self {
        Self::with_broker_and_topic(broker, |topic| topic.partitions(partition_count)).await
    }

    pub(crate) async fn with_broker_and_topic(
        broker: &Broker,
        configure_topic: impl FnOnce(NewTopic) -> NewTopic,
    ) -> Self {
        let test_broker = TestBroker::on(broker.clone());
        Self::connect(Box::new(move || Target::from(&test_broker)), configure_topic).await
    }

    pub(crate) async fn connect(
        make_target: TargetFactory,
        configure_topic: impl FnOnce(NewTopic) -> NewTopic,
    ) -> Self {
        let client = make_target().connect(Settings::default()).await.unwrap();
        let producer = Producer::new(&client);
        let topic = make_unique_name("test");
        let group = format!("{topic}-group");
        let cluster = Self { make_target, client, producer, topic, group, produced: Mutex::default() };
        cluster.create_topic(configure_topic(NewTopic::new(&cluster.topic))).await;
        cluster
    }

    /// Creates `topic` and returns its name. It retries while a deleted topic of that name still exists.
    pub(crate) async fn create_topic(&self, topic: NewTopic) -> String {
        wait_until("the topic is created", async || self.client.admin().ensure_topic(&topic).await.unwrap()).await;
        topic.name
    }

    /// Returns a topic or group name that no other test uses.
    pub(crate) fn make_name(&self, suffix: &str) -> String {
        format!("{}-{suffix}", self.topic)
    }

    pub(crate) fn get_partition(&self, index: i32) -> TopicPartition {
        TopicPartition::new(self.topic.as_str(), index)
    }

    pub(crate) fn make_record(&self) -> Outgoing {
        Outgoing::to(&self.topic)
    }

    pub(crate) async fn send_records(&self, records: impl IntoIterator<Item = Outgoing>) -> Vec<RecordId> {
        let results = self.producer.send_all(records).await.unwrap();
        let ids: Vec<RecordId> = results.iter().map(|metadata| (metadata.partition, metadata.offset)).collect();
        self.produced.lock().extend(&ids);
        ids
    }

    /// Sends the values `0..record_count`. Their keys cycle through `key_count` values, or are null if that is 0.
    pub(crate) async fn send_numbers(&self, record_count: usize, key_count: usize) -> Vec<RecordId> {
        let make_record = |number: usize| {
            let record = self.make_record().value(number.to_string());
            if key_count == 0 { record } else { record.key(format!("k{}", number % key_count)) }
        };
        self.send_records((0..record_count).map(make_record)).await
    }

    pub(crate) fn list_produced(&self) -> Vec<RecordId> {
        self.produced.lock().clone()
    }

    pub(crate) fn make_listener(&self) -> Listener {
        Listener::new(&self.topic)
    }

    pub(crate) fn make_app<S: State>(&self, state: S) -> App<S> {
        App::new(&self.group, state)
    }

    pub(crate) fn make_target(&self) -> Target {
        (self.make_target)()
    }

    pub(crate) fn start_app<S: State>(&self, app: App<S>) -> Instance {
        Instance::start(app, self.make_target())
    }

    /// Starts an app that has default settings and one listener.
    pub(crate) fn start_listener<S: State>(
        &self,
        state: S,
        listener: Listener,
        handler: impl IntoHandler<S>,
    ) -> Instance {
        self.start_app(self.make_app(state).listen(listener, handler))
    }

    pub(crate) async fn fetch_commits(&self) -> BTreeMap<TopicPartition, CommittedOffset> {
        self.client.admin().offsets(&self.group).list_committed().await.unwrap()
    }

    pub(crate) async fn fetch_committed_offset(&self, partition: i32) -> Option<i64> {
        Some(self.fetch_commits().await.get(&self.get_partition(partition))?.position.offset)
    }

    async fn fetch_end_offsets(&self, topic: &str) -> Vec<(TopicPartition, i64)> {
        let partitions = self.client.describe_topic(topic).await.unwrap().topic_partitions();
        let end_offsets = self.client.list_offsets(&partitions, OffsetSpec::Latest).require_all().await.unwrap();
        partitions.into_iter().zip(end_offsets).collect()
    }

    /// Waits until the group has committed the end offset of every partition of `self.topic`.
    pub(crate) async fn wait_for_zero_lag(&self) {
        wait_until("the lag is 0", async || {
            let end_offsets = self.fetch_end_offsets(&self.topic).await;
            let commits = self.fetch_commits().await;
            end_offsets.iter().all(|(partition, end_offset)| {
                commits.get(partition).is_some_and(|commit| commit.position.offset == *end_offset)
            })
        })
        .await;
    }

    /// Returns every record of `topic`, whose offsets must start at 0 and have no gaps.
    pub(crate) async fn read_topic(&self, topic: &str) -> Vec<keylane::client::consumer::Record> {
        let end_offsets = self.fetch_end_offsets(topic).await;
        let record_count: i64 = end_offsets.iter().map(|(_, end_offset)| end_offset).sum();
        let mut consumer =
            Consumer::assign_at(&self.client, end_offsets.into_iter().map(|(partition, _)| (partition, 0)));
        let mut records = Vec::new();
        while (records.len() as i64) < record_count {
            records.extend(consumer.poll(ms(100)).await.unwrap());
        }
        records
    }
}

/// Looks up a header of a record that `read_topic` returned.
pub(crate) trait LastHeader {
    fn get_header(&self, name: &str) -> Option<&[u8]>;
}

impl LastHeader for keylane::client::consumer::Record {
    fn get_header(&self, name: &str) -> Option<&[u8]> {
        self.headers().last_value(name)
    }
}
