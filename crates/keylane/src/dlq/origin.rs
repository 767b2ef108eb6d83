//! Where and why a dead letter failed, as decoded from its headers.

use serde::Serialize;

/// Where a dead letter came from. A field is `None` if its header is missing or malformed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Origin {
    /// The topic.
    pub topic: Option<String>,
    /// The partition.
    pub partition: Option<i32>,
    /// The offset.
    pub offset: Option<i64>,
    /// The original's timestamp, in milliseconds since the Unix epoch.
    pub timestamp: Option<i64>,
    /// The group that failed it.
    pub group: Option<String>,
}

/// Why a dead letter failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Reason {
    /// The kind of failure, without the details of this record. Dead letters are grouped by it.
    pub cause: String,
    /// The error's message.
    pub message: Option<String>,
    /// The stack trace.
    pub trace: Option<String>,
    /// The number of attempts.
    pub attempts: Option<i64>,
}
