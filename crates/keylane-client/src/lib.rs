//! The Kafka client under keylane, in pure Rust on tokio. The `keylane` crate re-exports it as `keylane::client`.
//!
//! | To | Use |
//! |---|---|
//! | connect, and read metadata and offsets | [`Settings`], [`Client`] |
//! | write records | [`Producer`], [`Message`] |
//! | read records in your own loop | [`Consumer`] |
//! | manage topics and groups | [`Admin`], [`Offsets`] |
//!
//! # Connect
//!
//! [`Settings`] has typed fields, and also accepts Kafka's property names. A [`Client`] is cheap to clone, and its
//! clones share connections and metadata. Its background tasks run on the runtime on which it was connected.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use keylane_client::{Client, Settings};
//!
//! # async fn connect() -> keylane_client::Result<()> {
//! let mut settings = Settings::new("kafka-1:9092,kafka-2:9092")?;
//! settings.request_timeout = Duration::from_secs(10);
//! settings.set("compression.type", "lz4")?;
//! let client = Client::connect(settings).await?;
//!
//! for topic in client.list_topics().await? {
//!     println!("{} has {} partitions", topic.name, topic.partitions.len());
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Produce
//!
//! [`Producer::send`] appends a record to a batch and returns a [`Delivery`], which resolves when the broker has
//! acknowledged the record. By default, retries neither duplicate nor reorder a partition's records.
//!
//! ```no_run
//! use keylane_client::{Client, Message, Producer};
//!
//! # async fn produce(client: &Client) -> keylane_client::Result<()> {
//! let producer = Producer::new(client);
//! let delivery = producer.send(Message::new("orders").key("order-1").value("paid")).await?;
//! println!("written at offset {}", delivery.await?.offset);
//!
//! // For throughput, drop the deliveries and flush once. The flush returns the first error.
//! for index in 0..1000 {
//!     producer.send(Message::new("orders").value(&index.to_string())).await?;
//! }
//! producer.flush().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Consume
//!
//! A [`Consumer`] fetches and sends heartbeats in the background. Each poll returns records, or one
//! [`Change`](consumer::Change) such as a new assignment. A record is committed automatically after it has been dropped.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! use keylane_client::{Client, Consumer, Settings, Subscription};
//!
//! # async fn consume() -> keylane_client::Result<()> {
//! let mut settings = Settings::new("localhost:9092")?;
//! settings.set("group.id", "audit")?;
//! let client = Client::connect(settings).await?;
//! let mut consumer = Consumer::subscribe(&client, Subscription::Topics(vec!["orders".into()]))?;
//!
//! let mut record_count = 0;
//! while record_count < 1000 {
//!     let records = consumer.poll(Duration::from_secs(1)).await?;
//!     if let Some(change) = records.change() {
//!         println!("{change:?}");
//!     }
//!     for record in records {
//!         println!("{} {} {:?}", record.partition(), record.offset(), record.value());
//!         record_count += 1;
//!     }
//! }
//! // Commits, and leaves the group.
//! consumer.close().await?;
//! # Ok(())
//! # }
//! ```
//!
//! # Manage topics and groups
//!
//! This creates a topic unless it exists, and prints a group's lag on it. A [`Lookup`] returns a result per partition,
//! so one partition without a leader does not fail the others.
//!
//! ```no_run
//! use keylane_client::{Client, NewTopic, OffsetSpec};
//!
//! # async fn print_lag(client: &Client) -> keylane_client::Result<()> {
//! let admin = client.admin();
//! admin.ensure_topic(&NewTopic::new("orders").partitions(12).config("retention.ms", "86400000")).await?;
//!
//! let partitions = client.describe_topic("orders").await?.topic_partitions();
//! let commits = admin.offsets("audit").list_committed().await?;
//! for (partition, end_offset) in client.list_offsets(&partitions, OffsetSpec::Latest).await {
//!     match (end_offset, commits.get(&partition)) {
//!         (Ok(end_offset), Some(commit)) => println!("{partition}: {}", end_offset - commit.position.offset),
//!         (Ok(_), None) => println!("{partition}: no commit"),
//!         (Err(error), _) => println!("{error}"),
//!     }
//! }
//! # Ok(())
//! # }
//! ```
//!
//! # Handle errors
//!
//! The client retries outages itself, so an [`Error`] is permanent or is the last one before a timeout. Match on its
//! [`kind`](Error::kind) and fields; its text may change.
//!
//! ```
//! use keylane_client::{ErrorKind, Settings};
//!
//! let error = Settings::default().set("acks", "2").unwrap_err();
//! assert_eq!((error.kind(), error.setting()), (ErrorKind::Settings, Some("acks")));
//! assert!(!error.is_retriable());
//! ```
//!
//! Warnings go to `tracing`, or to stderr if the program has no subscriber. Await [`flush_log`] before the process exits.
//!
//! # Cargo features
//!
//! All are enabled by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `tls` | TLS and mutual TLS, with PEM, PKCS#12 and JKS stores |
//! | `sasl` | SASL PLAIN, SCRAM, and OAUTHBEARER with a [`TokenCallback`] |
//! | `oidc` | OAUTHBEARER tokens from an OIDC endpoint |
//! | `zstd` | the zstd codec |

// Its event macros never block, and write to stderr if the program has no subscriber.
extern crate keylane_log as tracing;

mod admin;
mod backoff;
mod broker;
mod client;
mod cluster;
mod connection;
mod connector;
pub mod consumer;
mod error;
mod fetch;
mod group;
#[doc(hidden)]
pub mod internal;
mod log_limiter;
mod lookup;
mod metrics;
mod offsets;
mod partition_reader;
mod position;
mod producer;
mod protocol;
mod security;
mod settings;
mod spawner;
mod topic_pattern;
mod transport;

pub use admin::{Admin, ConfigEntry, ConfigSource, GroupDescription, GroupListing, MemberDescription, NewTopic};
pub use broker::{Address, BrokerMetadata};
pub use client::Client;
pub use cluster::{PartitionMetadata, TopicMetadata};
pub use consumer::Consumer;
pub use error::{Error, ErrorKind, Result};
pub use group::{Commit, CommittedOffset, Offsets, Subscription};
pub use keylane_core::TopicPartition;
pub use keylane_core::position::{MoveReason, Position};
pub use keylane_log::flush as flush_log;
pub use keylane_wire::Header;
pub use lookup::{Lookup, PartitionResults};
pub use metrics::{ClientMetrics, LatencyHistogram};
pub use offsets::OffsetSpec;
pub use producer::{Delivery, Message, Producer, RecordMetadata};
pub use settings::{
    Acks, Assignor, Compression, FetchSettings, GroupProtocol, GroupSettings, HostnameVerification, IdleTimeout,
    Isolation, Jaas, OffsetReset, Partitioner, ProducerSettings, PropertySupport, SaslMechanism, SaslSettings, Secret,
    SecurityProtocol, SecuritySettings, Settings, TlsSettings, TlsVersion, Token, TokenCallback, TokenEndpoint,
};
pub use topic_pattern::TopicPattern;
pub use transport::{BoxFuture, SocketOptions, Stream, Tcp, Transport};
