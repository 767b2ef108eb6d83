//! An in-memory Kafka broker for development and tests.
//!
//! It speaks Kafka's protocol over loopback TCP or in-memory pipes, and keeps nothing on disk. It has no background task
//! and no polling timer, so it works with tokio's paused clock. It has no transactions and no security.
//!
//! # Serve clients
//!
//! [`Broker::listen`] serves any Kafka client over TCP. [`Broker::connect`] opens an in-memory pipe instead.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> std::io::Result<()> {
//! let broker = keylane_broker::Broker::new();
//! broker.create_topic("orders", 3);
//! let server = broker.listen(([127, 0, 0, 1], 0).into()).await?;
//! println!("bootstrap.servers={}", server.address());
//! # Ok(())
//! # }
//! ```
//!
//! # Set up and inspect data
//!
//! A test can read and write logs and commits without a client. [`Broker::until`] waits for a condition on them.
//!
//! ```
//! use keylane_broker::Broker;
//! use keylane_wire::{BatchBuilder, Compression, ProducerInfo};
//!
//! let broker = Broker::new();
//! broker.create_topic("orders", 1);
//! let mut batch = BatchBuilder::new();
//! batch.append(0, Some(b"order-7"), Some(b"paid"), &[]);
//! broker.append("orders", 0, batch.finish(ProducerInfo::NONE, Compression::None)?);
//! broker.commit("billing", "orders", 0, 1, "");
//!
//! assert_eq!(broker.committed("billing", "orders", 0).unwrap().offset, broker.end_offset("orders", 0));
//! # Ok::<(), keylane_wire::WireError>(())
//! ```
//!
//! # Inject faults
//!
//! [`Broker::fail_next`] and [`Broker::intercept`] apply a [`Fault`] to requests. Other methods stop nodes, move leaders
//! and truncate logs. The [`Builder`] sets the node count, the limits and the supported request versions.
//!
//! ```
//! use keylane_broker::{Api, Broker, Fault};
//!
//! let broker = Broker::builder().nodes(3).build();
//! broker.create_topic("orders", 3);
//! broker.fail_next(Api::OffsetCommit, 2, Fault::LoseReply);
//! broker.intercept(|request| (request.client_id == "slow").then_some(Fault::Stall));
//!
//! broker.take_down(1);
//! assert_eq!(broker.leader("orders", 0), 2);
//! ```

mod api;
mod batch;
mod broker;
mod builder;
mod cluster;
mod connection;
mod consumer_group;
mod error;
mod fault;
mod fault_injection;
mod group;
mod log;
mod network;
mod offsets;
mod producers;
mod requests;
mod stale;
mod topic;

pub use api::Api;
pub use broker::{Broker, GroupView};
pub use builder::Builder;
pub use fault::{Fault, RequestInfo};
pub use group::GroupState;
pub use network::TcpServer;
pub use offsets::Committed;
