//! The error type of this crate.

use crate::Compression;

/// An error in decoding or encoding a batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WireError {
    /// The bytes violate the format or fail the CRC check.
    #[error("corrupt record batch: {0}")]
    Corrupt(&'static str),
    /// The log holds a message format from before Kafka 0.11.
    #[error("record format v{0} (before Kafka 0.11) is not supported; start past these records or rewrite the topic")]
    UnsupportedFormat(u8),
    /// The records exceed a size limit.
    #[error("a record batch holds more than {limit} bytes of records; have its producer write smaller batches")]
    TooLarge {
        /// The limit, in bytes.
        limit: usize,
    },
    /// The codec's Cargo feature is disabled.
    #[error("this build has no {0} support; turn on the Cargo feature `{0}`")]
    CodecDisabled(Compression),
    /// The codec's library failed to compress.
    #[error("{0} compression failed; try another compression.type")]
    CodecFailed(Compression),
}
