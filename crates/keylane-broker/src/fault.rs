//! The faults that a test can inject into a request.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::Api;

/// A request that the broker has received and not yet processed.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct RequestInfo<'a> {
    /// The request type.
    pub api: Api,
    /// The version of the request.
    pub version: i16,
    /// The sender's `client.id`.
    pub client_id: &'a str,
    /// The node that it was sent to.
    pub node: i32,
    /// The id of its connection, which is unique in this broker.
    pub connection: u64,
}

/// A fault that replaces the normal handling of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Skip the request, and respond with this error code for each of its partitions, topics or groups.
    Error(i16),
    /// Respond with `code` for the partitions with this index, and serve the others. It applies to Produce, Fetch,
    /// ListOffsets, OffsetForLeaderEpoch, DeleteRecords and OffsetCommit.
    PartitionError {
        /// The partition index, in any topic.
        partition: i32,
        /// The error code.
        code: i16,
    },
    /// Wait, then process the request and respond.
    Delay(Duration),
    /// Process the request, then wait before responding.
    DelayReply(Duration),
    /// Skip the request, and close the connection.
    Disconnect,
    /// Process the request, then close the connection without a response.
    LoseReply,
    /// Skip the request, and never respond on this connection again. It stays open.
    Stall,
    /// Process the request, and never respond on this connection again. It stays open.
    StallReply,
}

pub(crate) type Hook = Arc<Mutex<dyn FnMut(&RequestInfo<'_>) -> Option<Fault> + Send>>;
