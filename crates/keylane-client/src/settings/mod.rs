//! The client's settings: typed fields with safe defaults, which can also be set by Kafka's property names.

mod address;
mod jaas;
mod properties;
mod secret;
mod security;
mod value;

use std::time::Duration;

pub use keylane_core::assignor::Assignor;
pub use keylane_wire::Compression;

pub use self::jaas::Jaas;
pub use self::properties::PropertySupport;
pub use self::secret::Secret;
pub use self::security::*;
use crate::{Address, Error, Result};

/// The settings of a [`Client`](crate::Client). `Debug` redacts secrets.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Settings {
    /// `bootstrap.servers`: the addresses from which the cluster's brokers are discovered.
    pub bootstrap_servers: Vec<Address>,
    /// `client.id`: the name in the brokers' logs and quotas.
    pub client_id: String,
    /// `request.timeout.ms`: how long a broker may take to respond before its connection is closed.
    pub request_timeout: Duration,
    /// `default.api.timeout.ms`: how long a lookup or an admin call is retried.
    pub api_timeout: Duration,
    /// `socket.connection.setup.timeout.ms`: how long connecting to one IP address may take, TLS and SASL included.
    pub connect_timeout: Duration,
    /// `connections.max.idle.ms`: how long an unused connection stays open.
    pub connection_max_idle: IdleTimeout,
    /// `socket.keepalive.enable`: turns on TCP keepalive.
    pub socket_keepalive: bool,
    /// `metadata.max.age.ms`: the refresh interval that detects new partitions and topics.
    pub metadata_max_age: Duration,
    /// `retry.backoff.ms`: the initial delay after a failed request or connection.
    pub retry_backoff: Duration,
    /// `retry.backoff.max.ms`: the maximum of that delay.
    pub retry_backoff_max: Duration,
    /// Group membership and offsets.
    pub group: GroupSettings,
    /// Fetching.
    pub fetch: FetchSettings,
    /// Producing.
    pub producer: ProducerSettings,
    /// TLS and SASL.
    pub security: SecuritySettings,
    /// The properties that were set but are ignored.
    without_effect: Vec<String>,
}

/// How long a connection may be idle; `None` for no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleTimeout(pub Option<Duration>);

/// Settings of group membership and offsets.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct GroupSettings {
    /// `group.id`; empty for none.
    pub id: String,
    /// `group.instance.id`: makes the member static.
    pub instance_id: Option<String>,
    /// `group.protocol`.
    pub protocol: GroupProtocol,
    /// `group.remote.assignor`: the broker's assignor, under the `consumer` protocol.
    pub remote_assignor: Option<String>,
    /// `partition.assignment.strategy`: the assignors offered under the classic protocol, in order of preference.
    pub assignors: Vec<Assignor>,
    /// `session.timeout.ms`: how long a member keeps its partitions without a heartbeat.
    pub session_timeout: Duration,
    /// `heartbeat.interval.ms`.
    pub heartbeat_interval: Duration,
    /// `max.poll.interval.ms`: how long a rebalance waits for this member.
    pub max_poll_interval: Duration,
    /// `max.poll.records`: the maximum number of records in one poll or batch.
    pub max_poll_records: usize,
    /// `auto.offset.reset`: where to start without a commit.
    pub auto_offset_reset: OffsetReset,
    /// `enable.auto.commit`, for the low-level consumer.
    pub enable_auto_commit: bool,
    /// `auto.commit.interval.ms`.
    pub auto_commit_interval: Duration,
    /// `exclude.internal.topics`: keeps Kafka's own topics out of pattern subscriptions.
    pub exclude_internal_topics: bool,
}

/// Settings for fetching.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FetchSettings {
    /// `fetch.min.bytes`: how much data a broker accumulates before it responds.
    pub min_bytes: i32,
    /// `fetch.max.bytes`: the maximum size of the data in one response, unless its first batch is larger.
    pub max_bytes: i32,
    /// `max.partition.fetch.bytes`: the same limit for each partition.
    pub max_partition_bytes: i32,
    /// `fetch.max.wait.ms`: how long a broker waits for `min_bytes`.
    pub max_wait: Duration,
    /// `isolation.level`.
    pub isolation: Isolation,
    /// `check.crcs`.
    pub check_crcs: bool,
    /// `client.rack`: lets the leader choose a preferred read replica in this rack.
    pub rack: Option<String>,
}

/// Settings for producing.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ProducerSettings {
    /// `acks`.
    pub acks: Acks,
    /// `enable.idempotence`: retries never duplicate a record. It requires `acks=all`, and is off otherwise.
    pub idempotent: bool,
    /// `compression.type`.
    pub compression: Compression,
    /// `linger.ms`: how long a batch that is not full waits for more records.
    pub linger: Duration,
    /// `batch.size`: the size at which a batch is full, before compression.
    pub batch_bytes: usize,
    /// `buffer.memory`: the maximum size of unacknowledged records. At the limit, `send` waits.
    pub buffer_bytes: usize,
    /// `max.request.size`: the largest record and request. With `usize::MAX`, only the topic limits a record.
    pub max_request_bytes: usize,
    /// `max.in.flight.requests.per.connection`; at most 5 are used.
    pub max_in_flight: usize,
    /// `max.block.ms`: how long `send` waits for metadata and buffer memory.
    pub max_block: Duration,
    /// `delivery.timeout.ms`: how long a record is retried.
    pub delivery_timeout: Duration,
    /// If set, a record that has never been sent fails after this long while its partition's leader is unavailable.
    /// Such a record is not in the log, so the caller can send it again without a duplicate.
    pub unavailable_timeout: Option<Duration>,
    /// `partitioner.class`.
    pub partitioner: Partitioner,
    /// `allow.auto.create.topics`: lets a write create its topic, if the broker allows that. Reads never create one.
    pub auto_create_topics: bool,
}

/// A group's rebalance protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// The group leader computes the assignment. Every broker supports this.
    Classic,
    /// The coordinator computes the assignment (KIP-848, from Kafka 4.0).
    Consumer,
}

/// Where a group with no commit starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetReset {
    /// At the oldest record.
    Earliest,
    /// After the newest record.
    Latest,
    /// A missing commit is an error.
    None,
    /// At the first record that is no older than this.
    ByDuration(Duration),
}

/// The isolation level for transactional records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// Records of open and aborted transactions are returned.
    ReadUncommitted,
    /// Records of aborted transactions are skipped, and reading stops at the last stable offset.
    ReadCommitted,
}

impl Isolation {
    pub(crate) fn to_wire_value(self) -> i8 {
        i8::from(self == Self::ReadCommitted)
    }
}

/// Which replicas must acknowledge a record before it counts as written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// None: the record only has to be written to the socket.
    None,
    /// The partition's leader.
    Leader,
    /// All in-sync replicas.
    All,
}

/// Chooses the partition of a record that specifies none. A key is hashed with murmur2 as in Java, except under
/// `RoundRobin`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Partitioner {
    /// Keyless records go to one partition until its batch is full or sent.
    Sticky,
    /// Keyless records are distributed round-robin.
    RoundRobinKeyless,
    /// All records are distributed round-robin regardless of their keys, as with Java's `RoundRobinPartitioner`.
    RoundRobin,
}

impl Settings {
    /// The default settings, with a broker list such as `"a:9092, b:9092"`.
    pub fn new(bootstrap_servers: &str) -> Result<Self> {
        Ok(Self { bootstrap_servers: Address::parse_list(bootstrap_servers)?, ..Self::default() })
    }

    /// Checks that the settings are consistent. Connecting also does this.
    pub fn validate(&self) -> Result<()> {
        let GroupSettings { heartbeat_interval, session_timeout, .. } = self.group;
        if heartbeat_interval >= session_timeout {
            return Err(Error::invalid_settings(format!(
                "heartbeat.interval.ms ({heartbeat_interval:?}) must be less than session.timeout.ms ({session_timeout:?})"
            )));
        }
        self.security.validate()
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            bootstrap_servers: vec![Address::default()],
            client_id: "keylane".to_owned(),
            request_timeout: Duration::from_secs(30),
            api_timeout: Duration::from_secs(60),
            connect_timeout: Duration::from_secs(10),
            connection_max_idle: IdleTimeout(Some(Duration::from_secs(540))),
            socket_keepalive: true,
            metadata_max_age: Duration::from_secs(30),
            retry_backoff: Duration::from_millis(50),
            retry_backoff_max: Duration::from_secs(1),
            group: GroupSettings::default(),
            fetch: FetchSettings::default(),
            producer: ProducerSettings::default(),
            security: SecuritySettings::default(),
            without_effect: Vec::new(),
        }
    }
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            id: String::new(),
            instance_id: None,
            protocol: GroupProtocol::Classic,
            remote_assignor: None,
            assignors: vec![Assignor::CooperativeSticky],
            session_timeout: Duration::from_secs(45),
            heartbeat_interval: Duration::from_millis(500),
            max_poll_interval: Duration::from_secs(300),
            max_poll_records: 500,
            auto_offset_reset: OffsetReset::Earliest,
            enable_auto_commit: true,
            auto_commit_interval: Duration::from_secs(5),
            exclude_internal_topics: true,
        }
    }
}

impl Default for FetchSettings {
    fn default() -> Self {
        Self {
            min_bytes: 1,
            max_bytes: 50 << 20,
            max_partition_bytes: 1 << 20,
            max_wait: Duration::from_millis(500),
            isolation: Isolation::ReadCommitted,
            check_crcs: true,
            rack: None,
        }
    }
}

impl Default for ProducerSettings {
    fn default() -> Self {
        Self {
            acks: Acks::All,
            idempotent: true,
            compression: Compression::None,
            linger: Duration::ZERO,
            batch_bytes: 256 << 10,
            buffer_bytes: 32 << 20,
            max_request_bytes: 1 << 20,
            max_in_flight: 5,
            max_block: Duration::from_secs(60),
            unavailable_timeout: None,
            delivery_timeout: Duration::from_secs(120),
            partitioner: Partitioner::Sticky,
            auto_create_topics: false,
        }
    }
}

/// Defines a chainable setter for each field, because other crates cannot use `..base` on a non-exhaustive struct.
macro_rules! define_setters {
    ($($setter:ident($field:ident: $type:ty);)*) => {$(
        #[doc = concat!("Sets [`", stringify!($field), "`](Self::", stringify!($field), ").")]
        #[must_use]
        pub fn $setter(self, $field: $type) -> Self {
            Self { $field, ..self }
        }
    )*};
}

impl ProducerSettings {
    define_setters! {
        with_acks(acks: Acks);
        with_idempotent(idempotent: bool);
        with_compression(compression: Compression);
        with_linger(linger: Duration);
        with_batch_bytes(batch_bytes: usize);
        with_buffer_bytes(buffer_bytes: usize);
        with_max_request_bytes(max_request_bytes: usize);
        with_max_in_flight(max_in_flight: usize);
        with_max_block(max_block: Duration);
        with_delivery_timeout(delivery_timeout: Duration);
        with_unavailable_timeout(unavailable_timeout: Option<Duration>);
        with_partitioner(partitioner: Partitioner);
        with_auto_create_topics(auto_create_topics: bool);
    }
}
