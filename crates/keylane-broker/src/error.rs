//! The errors of a request and of a connection.

use std::io;

use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;

/// An error code with a message, for the responses that have an `error_message` field.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct RequestError {
    pub(crate) kind: ResponseError,
    message: String,
}

impl RequestError {
    pub(crate) fn new(kind: ResponseError, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub(crate) fn code(&self) -> i16 {
        self.kind.code()
    }

    pub(crate) fn message(&self) -> Option<StrBytes> {
        Some(self.message.clone().into())
    }
}

impl From<ResponseError> for RequestError {
    fn from(error: ResponseError) -> Self {
        Self::new(error, error.to_string())
    }
}

/// The reason that the broker closes a connection.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ConnectionError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("a frame of {size} bytes is outside the limit of {limit}; is the client using TLS?")]
    FrameSize { size: usize, limit: usize },
    #[error("request {key} version {version} is not supported")]
    Unsupported { key: i16, version: i16 },
    #[error("a message could not be decoded or encoded: {0}")]
    Codec(String),
    #[error("a write with acks=0 failed: {0}")]
    UnacknowledgedWrite(String),
}
