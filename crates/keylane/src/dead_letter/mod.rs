//! Read why a record was dead-lettered, from the headers of its dead letter.
//!
//! ```
//! use keylane::{Failure, Record, dead_letter};
//!
//! async fn alert((): (), letter: Record<()>) -> Result<(), Failure> {
//!     let get_text = |name| String::from_utf8_lossy(letter.header(name).unwrap_or_default());
//!     println!("{}: {}", get_text(dead_letter::ORIGINAL_TOPIC), get_text(dead_letter::EXCEPTION_MESSAGE));
//!     Ok(())
//! }
//! ```
//!
//! The `kafka_dlt-` headers are Spring Kafka's, so existing tools can read them. Numbers are big-endian with a fixed
//! width, and all other values are text. Stored dead letters must stay readable, so names and encodings never change.
//! [`dlq`](crate::dlq) parses these headers, and replays dead letters.

mod header_names;
pub(crate) mod headers;
pub(crate) mod publisher;
pub(crate) mod template;
pub(crate) mod topic;
pub(crate) mod writer;

pub(crate) use self::header_names::EXCEPTION_CLASS;
pub use self::header_names::{
    ATTEMPTS, EXCEPTION, EXCEPTION_CAUSE, EXCEPTION_MESSAGE, ORIGINAL_GROUP, ORIGINAL_OFFSET, ORIGINAL_PARTITION,
    ORIGINAL_TIMESTAMP, ORIGINAL_TIMESTAMP_TYPE, ORIGINAL_TOPIC,
};
pub use crate::replay_marker::{ID, REPLAY_CHECK, REPLAY_GROUP};
