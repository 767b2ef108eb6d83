#![doc = include_str!("tour.md")]

// Its event macros never block, and write to stderr if the program has no subscriber.
extern crate keylane_log as tracing;

mod app;
mod batch_call;
mod call_result;
pub mod client;
#[cfg(feature = "config")]
pub mod config;
mod control;
pub mod dead_letter;
mod decode;
pub mod dlq;
mod error;
mod failure;
mod handler;
mod hooks;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub mod inbox;
mod listener;
#[cfg(feature = "ops")]
pub mod ops;
mod producer;
mod record;
mod replay_marker;
mod report;
mod runtime;
mod seek_to;
mod span;
pub mod status;
mod stop;
mod table;
mod target;
#[cfg(feature = "testing")]
pub mod testing;
#[doc(hidden)]
pub mod topic_config;
mod trace_context;

pub use app::App;
pub use bytes::Bytes;
pub use call_result::NextStep;
pub use control::{Control, ListenerControl};
pub use decode::{Decoder, Field, Json, Keyed, Nullable, Raw, Text, Undecoded, decode_with};
pub use error::Error;
pub use failure::{Failure, IntoFailure, ResultExt};
pub use handler::{
    Ack, BatchHandler, BatchResult, Call, Fallback, Handler, IntoHandler, Routes, StaleAck, State, Unmatched, batch,
    blocking, by_header, each, manual, routes,
};
pub use keylane_client::{RecordMetadata, Settings};
pub use keylane_core::{Retry, TopicPartition};
pub use keylane_log::flush as flush_log;
pub use keylane_wire::Headers;
pub use listener::{CommitMode, Exhausted, Listener, Order};
pub use producer::{Outgoing, Producer};
pub use record::{RawRecord, Record};
pub use report::{Counts, Report};
pub use seek_to::SeekTo;
pub use status::Status;
pub use stop::{Drain, Stop, signal};
pub use target::Target;
pub use trace_context::TraceContext;
