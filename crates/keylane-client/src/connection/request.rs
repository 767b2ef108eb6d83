//! The states of a request within a connection, and the options with which it is sent.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::stall_policy::StallPolicy;

/// Allocates the buffers that response frames are read into.
pub(crate) trait FrameAllocator: Send + Sync {
    /// Returns an empty buffer with a capacity of at least `len` bytes.
    fn allocate(&self, len: usize) -> Vec<u8>;
    /// Converts a buffer from `allocate`, which now holds a frame, to `Bytes`.
    fn freeze(&self, frame: Vec<u8>) -> Bytes;
}

/// How to send one request.
#[derive(Clone, Default)]
pub(crate) struct RequestOptions {
    /// The version to send, if not the highest that both sides support.
    pub(crate) version: Option<i16>,
    /// How long the broker may hold the request on purpose. It is added to `request.timeout.ms`.
    pub(crate) wait: Duration,
    /// Replaces the API's default, for a request that its sender knows to be safe to repeat.
    pub(crate) stall_policy: Option<StallPolicy>,
    pub(crate) allocator: Option<Arc<dyn FrameAllocator>>,
}

/// A request that is ready to be written.
pub(super) struct QueuedRequest {
    pub(super) frame: Vec<u8>,
    pub(super) in_flight: InFlightRequest,
    /// False for a write with `acks=0`, whose reply is an empty frame as soon as it is written.
    pub(super) expects_response: bool,
}

/// A request whose response is due. Dropping it reports the connection's failure to its sender.
pub(super) struct InFlightRequest {
    pub(super) correlation_id: i32,
    pub(super) api_name: &'static str,
    pub(super) sent_at: Instant,
    pub(super) wait: Duration,
    pub(super) timeout: Duration,
    pub(super) stall_policy: Option<StallPolicy>,
    pub(super) allocator: Option<Arc<dyn FrameAllocator>>,
    pub(super) reply: oneshot::Sender<Bytes>,
}
