//! Administer topics and groups, or write a poll loop of your own, with the Kafka client that keylane is built on.
//!
//! ```no_run
//! use keylane::client::{Client, NewTopic, Settings};
//!
//! # async fn example() -> keylane::client::Result<()> {
//! let client = Client::connect(Settings::new("localhost:9092")?).await?;
//! client.admin().ensure_topic(&NewTopic::new("orders").partitions(6)).await?;
//! # Ok(())
//! # }
//! ```
//!
//! The main types are [`Client`], [`Producer`], [`Consumer`] and [`Admin`]. The front page of [`keylane_client`] has
//! more examples.

pub use keylane_client::{
    Acks, Address, Admin, Assignor, BoxFuture, BrokerMetadata, Client, ClientMetrics, Commit, CommittedOffset,
    Compression, ConfigEntry, ConfigSource, Consumer, Delivery, Error, ErrorKind, FetchSettings, GroupDescription,
    GroupListing, GroupProtocol, GroupSettings, Header, HostnameVerification, IdleTimeout, Isolation, Jaas,
    LatencyHistogram, Lookup, MemberDescription, Message, MoveReason, NewTopic, OffsetReset, OffsetSpec, Offsets,
    PartitionMetadata, PartitionResults, Partitioner, Position, Producer, ProducerSettings, PropertySupport,
    RecordMetadata, Result, SaslMechanism, SaslSettings, Secret, SecurityProtocol, SecuritySettings, Settings,
    SocketOptions, Stream, Subscription, Tcp, TlsSettings, TlsVersion, Token, TokenCallback, TokenEndpoint,
    TopicMetadata, TopicPartition, TopicPattern, Transport, consumer, flush_log,
};
