//! The settings of a broker, fixed when it is built.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::Api;

const MIB: usize = 1 << 20;

/// The highest version of each request in Kafka 2.7.
const KAFKA_2_7_VERSIONS: [(Api, i16); 22] = [
    (Api::Produce, 8),
    (Api::Fetch, 12),
    (Api::ListOffsets, 5),
    (Api::Metadata, 9),
    (Api::OffsetCommit, 8),
    (Api::OffsetFetch, 7),
    (Api::FindCoordinator, 3),
    (Api::JoinGroup, 7),
    (Api::Heartbeat, 4),
    (Api::LeaveGroup, 4),
    (Api::SyncGroup, 5),
    (Api::DescribeGroups, 5),
    (Api::ListGroups, 4),
    (Api::ApiVersions, 3),
    (Api::CreateTopics, 6),
    (Api::DeleteTopics, 5),
    (Api::DeleteRecords, 2),
    (Api::InitProducerId, 4),
    (Api::OffsetForLeaderEpoch, 3),
    (Api::DescribeConfigs, 3),
    (Api::CreatePartitions, 3),
    (Api::DeleteGroups, 2),
];

/// The settings of a [`Broker`](crate::Broker). The defaults are Kafka's, except where a method says otherwise.
#[derive(Debug, Clone)]
#[must_use]
pub struct Builder {
    pub(crate) nodes: i32,
    pub(crate) seed: u64,
    pub(crate) cluster_id: String,
    pub(crate) memory_limit: usize,
    pub(crate) max_request_bytes: usize,
    pub(crate) max_message_bytes: usize,
    pub(crate) max_offset_metadata: usize,
    pub(crate) auto_create_topics: bool,
    pub(crate) default_partitions: i32,
    pub(crate) session_timeouts: RangeInclusive<Duration>,
    pub(crate) initial_rebalance_delay: Duration,
    pub(crate) consumer_session_timeout: Duration,
    pub(crate) consumer_heartbeat_interval: Duration,
    pub(crate) max_versions: BTreeMap<Api, i16>,
    pub(crate) uses_kraft: bool,
    pub(crate) idle_drop_timeout: Option<Duration>,
}

impl Default for Builder {
    fn default() -> Self {
        Self {
            nodes: 1,
            seed: fastrand::u64(..),
            cluster_id: "keylane-embedded".to_owned(),
            memory_limit: 1024 * MIB,
            max_request_bytes: 100 * MIB,
            max_message_bytes: MIB + 12,
            max_offset_metadata: 4096,
            auto_create_topics: true,
            default_partitions: 1,
            session_timeouts: Duration::from_millis(100)..=Duration::from_secs(30 * 60),
            initial_rebalance_delay: Duration::ZERO,
            consumer_session_timeout: Duration::from_secs(45),
            consumer_heartbeat_interval: Duration::from_secs(5),
            max_versions: BTreeMap::new(),
            uses_kraft: true,
            idle_drop_timeout: None,
        }
    }
}

impl Builder {
    /// The number of nodes, at least one. Their ids start at 1, and they share one copy of the data.
    pub fn nodes(self, nodes: i32) -> Self {
        Self { nodes: nodes.max(1), ..self }
    }

    /// Fixes the topic ids and the controller ids in Metadata responses. Nothing else in a broker is random.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// The cluster id that clients see.
    pub fn cluster_id(self, cluster_id: impl Into<String>) -> Self {
        Self { cluster_id: cluster_id.into(), ..self }
    }

    /// The maximum size of all stored records, 1 GiB by default. A write that exceeds it is rejected; nothing is
    /// evicted.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: bytes, ..self }
    }

    /// `socket.request.max.bytes`: a larger frame closes its connection.
    pub fn max_request_bytes(self, bytes: usize) -> Self {
        Self { max_request_bytes: bytes, ..self }
    }

    /// `message.max.bytes`: the largest batch for a topic with no `max.message.bytes` of its own.
    pub fn max_message_bytes(self, bytes: usize) -> Self {
        Self { max_message_bytes: bytes, ..self }
    }

    /// `offset.metadata.max.bytes`, which Kafka counts in UTF-16 code units.
    pub fn max_offset_metadata(self, length: usize) -> Self {
        Self { max_offset_metadata: length, ..self }
    }

    /// `auto.create.topics.enable`: whether a Metadata request that allows it creates a missing topic.
    pub fn auto_create_topics(self, enabled: bool) -> Self {
        Self { auto_create_topics: enabled, ..self }
    }

    /// `num.partitions`: the partitions of a topic created without a count.
    pub fn default_partitions(self, partitions: i32) -> Self {
        Self { default_partitions: partitions, ..self }
    }

    /// The range of session timeouts that members may request. For fast tests, the default starts at 100 ms, not
    /// Kafka's 6 s.
    pub fn session_timeouts(self, allowed: RangeInclusive<Duration>) -> Self {
        Self { session_timeouts: allowed, ..self }
    }

    /// `group.initial.rebalance.delay.ms`. The default is zero, not Kafka's 3 s.
    pub fn initial_rebalance_delay(self, delay: Duration) -> Self {
        Self { initial_rebalance_delay: delay, ..self }
    }

    /// `group.consumer.session.timeout.ms`: the session timeout of KIP-848 members.
    pub fn consumer_session_timeout(self, timeout: Duration) -> Self {
        Self { consumer_session_timeout: timeout, ..self }
    }

    /// `group.consumer.heartbeat.interval.ms`, for KIP-848 members. Kafka requires it to be below their session timeout.
    pub fn consumer_heartbeat_interval(self, interval: Duration) -> Self {
        Self { consumer_heartbeat_interval: interval, ..self }
    }

    /// Advertises `api` only up to `version`, as an older Kafka would.
    pub fn max_version(mut self, api: Api, version: i16) -> Self {
        self.max_versions.insert(api, version);
        self
    }

    /// Advertises only the requests and versions of Kafka 2.7, so clients see no topic ids. The controller id is constant,
    /// as with ZooKeeper.
    pub fn emulate_kafka_2_7(self) -> Self {
        let unsupported = Api::ALL.iter().map(|&api| (api, -1));
        Self { max_versions: unsupported.chain(KAFKA_2_7_VERSIONS).collect(), uses_kraft: false, ..self }
    }

    /// Silently drops a connection on which no request arrives for `timeout` after the last response, as a NAT does.
    pub fn idle_drop_timeout(self, timeout: Duration) -> Self {
        Self { idle_drop_timeout: Some(timeout), ..self }
    }

    pub(crate) fn get_versions(&self, api: Api) -> RangeInclusive<i16> {
        let (min, max) = api.versions().into_inner();
        min..=self.max_versions.get(&api).map_or(max, |&limit| limit.min(max))
    }
}
