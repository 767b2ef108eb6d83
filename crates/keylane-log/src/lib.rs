//! `tracing`, with event macros that never block the caller.
//!
//! keylane's crates import this crate under the name `tracing`, so none of their log statements can bypass it.
//! Everything except the five event macros is `tracing`'s own.
//!
//! ```
//! use keylane_log as tracing;
//!
//! let (topic, offset) = ("orders", 42);
//! tracing::warn!(topic, offset, "the handler failed");
//!
//! // Before the process exits, wait for the queue. This takes at most `FLUSH_TIMEOUT`.
//! tracing::flush_blocking();
//! assert_eq!(tracing::get_dropped_count(), 0);
//! ```
//!
//! A macro copies its fields into a bounded queue, and the thread `keylane-log` emits the event with its original
//! target, fields and span:
//!
//! | Subscriber | Destination |
//! |---|---|
//! | global | that subscriber, on the logging thread |
//! | none | stderr, on the logging thread; warnings and errors only |
//! | thread-local, as in tests | that subscriber, synchronously |
//!
//! While the queue is full, events are dropped and [counted](get_dropped_count). This crate never installs a
//! subscriber, so a program can set its global one at any time.

mod field_value;
mod macros;
mod owned_event;
mod queue;

pub use tracing::*;

pub use self::queue::{FLUSH_TIMEOUT, enqueue_write, flush, flush_blocking, get_dropped_count, set_thread_synchronous};

/// What the macros expand to.
#[doc(hidden)]
pub mod macro_support {
    pub use crate::field_value::FieldValue;
    pub use crate::owned_event::{OwnedEvent, is_level_enabled};
}
