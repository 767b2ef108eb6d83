//! The error type of an app, its control handle and its producers.

use std::sync::Arc;
use std::{fmt, io};

use keylane_client::ErrorKind;
use keylane_core::{TopicPartition, to_single_line};

/// Why an app could not start or had to stop, or why a request to it failed.
///
/// `Display` prints one line that includes the cause. [`source`](std::error::Error::source) returns the cause.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The configuration of the app or of a listener is invalid.
    #[non_exhaustive]
    Settings {
        /// The name of the listener, if the error concerns exactly one.
        listener: Option<String>,
        /// What is invalid, and how to correct it.
        message: String,
    },
    /// Kafka was unreachable, or returned an error.
    Kafka(keylane_client::Error),
    /// A record had no attempts left, and its listener is set to [`Exhausted::Stop`](crate::Exhausted::Stop).
    Exhausted {
        /// The record's partition.
        partition: TopicPartition,
        /// The record's offset.
        offset: i64,
        /// The error of its last attempt.
        message: String,
    },
    /// A request was made to a listener that has not started, or has stopped.
    #[non_exhaustive]
    NotRunning {
        /// The listener's name.
        listener: String,
    },
    /// A request named a partition that is not assigned to this instance.
    #[non_exhaustive]
    NotAssigned {
        /// The requested partition.
        partition: TopicPartition,
    },
    /// A request named a record that is not a failed record waiting in this instance.
    #[non_exhaustive]
    NoFailedRecord {
        /// The requested partition.
        partition: TopicPartition,
        /// The requested offset.
        offset: i64,
    },
    /// The target of a seek is outside the partition's log.
    #[non_exhaustive]
    OffsetOutOfRange {
        /// The requested partition.
        partition: TopicPartition,
        /// The requested offset.
        offset: i64,
        /// The log start offset.
        start_offset: i64,
        /// The log end offset.
        end_offset: i64,
    },
    /// The value of a record could not be serialized.
    #[non_exhaustive]
    Encode {
        /// The serializer's error.
        source: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// An operation on the inbox's database failed.
    #[non_exhaustive]
    Inbox {
        /// The operation, such as `prune the inbox`.
        operation: String,
        /// A `sqlx::Error`, or the description of a missing or incompatible table.
        source: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// A system call failed, such as for a thread, a signal handler or a listening socket.
    #[non_exhaustive]
    System {
        /// The operation, such as `start a thread`.
        operation: String,
        /// The operating system's error.
        source: Arc<io::Error>,
    },
    /// One of keylane's own tasks panicked or was cancelled. A panic in a handler is a [`Failure`](crate::Failure).
    #[non_exhaustive]
    TaskFailed {
        /// Which task failed, with the panic's message.
        message: String,
    },
}

impl Error {
    /// Whether the cause is an invalid setting or argument, so that a retry would fail again.
    pub fn is_settings(&self) -> bool {
        match self {
            Self::Settings { .. } | Self::OffsetOutOfRange { .. } => true,
            Self::Kafka(error) => error.kind() == ErrorKind::Settings,
            _ => false,
        }
    }

    /// Returns an [`Error::Settings`] that does not concern one listener.
    pub(crate) fn settings(message: impl fmt::Display) -> Self {
        Self::Settings { listener: None, message: message.to_string() }
    }

    /// Returns an [`Error::System`] that prints as `cannot {operation}: {source}`.
    pub(crate) fn system(operation: impl Into<String>, source: io::Error) -> Self {
        Self::System { operation: operation.into(), source: Arc::new(source) }
    }
}

impl From<keylane_client::Error> for Error {
    fn from(error: keylane_client::Error) -> Self {
        Self::Kafka(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Settings { listener: Some(listener), message } => write!(f, "listener {listener}: {message}"),
            Self::Settings { listener: None, message } | Self::TaskFailed { message } => f.write_str(message),
            Self::Kafka(error) => fmt::Display::fmt(error, f),
            Self::Exhausted { partition, offset, message } => {
                write!(f, "stopped because the record at offset {offset} of {partition} failed: {message}")
            }
            Self::NotRunning { listener } => write!(f, "the listener {listener} is not running"),
            Self::NotAssigned { partition } => write!(f, "{partition} is not assigned to this instance"),
            Self::NoFailedRecord { partition, offset } => {
                write!(f, "no failed record waits at offset {offset} of {partition} in this instance")
            }
            Self::OffsetOutOfRange { partition, offset, start_offset, end_offset } => {
                write!(f, "cannot seek to {offset}: {partition} has offsets {start_offset} to {end_offset}")
            }
            Self::Encode { source } => write!(f, "cannot encode the record: {source}"),
            Self::Inbox { operation, source } => {
                f.write_str(&to_single_line(format_args!("cannot {operation}: {source}")))
            }
            Self::System { operation, source } => write!(f, "cannot {operation}: {source}"),
        }
    }
}

// A derived `source` would return the `Arc`, which callers cannot downcast to the type of the cause.
impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Kafka(error) => error.source(),
            Self::Encode { source } | Self::Inbox { source, .. } => Some(&**source),
            Self::System { source, .. } => Some(&**source),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::error::Error as _;

    use super::*;

    #[test]
    fn source_downcasts_to_the_type_of_the_cause() {
        let error = Error::system("start a thread", io::ErrorKind::OutOfMemory.into());
        assert_eq!(error.to_string(), "cannot start a thread: out of memory");
        let source = error.source().and_then(|source| source.downcast_ref::<io::Error>());
        assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::OutOfMemory));

        let error = Error::Encode { source: Arc::new(serde_json::from_str::<u8>("x").unwrap_err()) };
        assert!(error.source().is_some_and(|source| source.is::<serde_json::Error>()));
    }
}
