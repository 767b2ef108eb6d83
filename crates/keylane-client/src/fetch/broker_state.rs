//! The fetcher's dedicated connections to one broker, and its one in-flight request to that broker.
//!
//! A broker serves a connection's requests in order, so a long poll blocks the connection. To interrupt one, the
//! fetcher switches to a standby connection, and the interrupted connection becomes the standby once its response has
//! arrived.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::BufferPool;
use super::command::CursorId;
use super::plan::FetchPlan;
use super::session::FetchSession;
use crate::connection::{Connection, FrameAllocator};

const MIN_POLL_INTERVAL: Duration = Duration::from_millis(1);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct BrokerFetchState {
    pub(super) status: ConnectionStatus,
    standby: Standby,
    /// Whether a cursor fetches from this broker. If not, the connections are only kept for later cursors.
    pub(super) has_cursors: bool,
    pub(super) session: FetchSession,
    /// The version of Fetch that the session was opened with.
    pub(super) version: i16,
    /// The `max_wait_ms` of a request that omits a partition.
    pub(super) short_wait: Duration,
    /// Identifies the latest request. When the budget is short, the broker with the lowest id is served first.
    pub(super) request_id: u64,
}

#[derive(Default)]
pub(super) enum ConnectionStatus {
    #[default]
    Disconnected,
    Connecting,
    Idle(Connection),
    Fetching(Connection, InFlightFetch),
}

#[derive(Default)]
enum Standby {
    #[default]
    None,
    Idle(Connection),
    /// Blocked by the interrupted request `request_id`. The active connection must stay free meanwhile, so its requests
    /// have a `max_wait_ms` of 0, and the client sleeps between them instead.
    Draining {
        connection: Connection,
        request_id: u64,
        poll_at: Instant,
        poll_interval: Duration,
    },
}

/// A request in flight.
pub(super) struct InFlightFetch {
    pub(super) max_bytes: usize,
    pub(super) reserved_bytes: usize,
    /// The cursors that should get data, because their logs are known to have more.
    pub(super) behind: Vec<CursorId>,
    /// Until when the broker may delay the response.
    pub(super) wait_deadline: Instant,
}

impl BrokerFetchState {
    pub(super) fn get_reserved_bytes(&self) -> usize {
        match &self.status {
            ConnectionStatus::Fetching(_, in_flight) => in_flight.reserved_bytes,
            _ => 0,
        }
    }

    /// Whether it has cursors, and neither a request nor a connection attempt in flight.
    pub(super) fn is_ready(&self) -> bool {
        self.has_cursors && matches!(self.status, ConnectionStatus::Disconnected | ConnectionStatus::Idle(_))
    }

    /// Returns the `max_wait_ms` of the request for `plan`, which is at most `max_wait`.
    pub(super) fn choose_max_wait(&mut self, plan: &FetchPlan, max_wait: Duration) -> Duration {
        if plan.has_new_position || self.get_poll_time().is_some() {
            Duration::ZERO
        } else if plan.omits_cursors {
            // An omitted cursor must wait for this request, so the wait starts short and doubles while nothing is busy.
            self.short_wait = (self.short_wait * 2).max(Duration::from_millis(1)).min(max_wait);
            self.short_wait
        } else {
            max_wait
        }
    }

    /// Whether it needs a share of the budget.
    pub(super) fn is_active(&self) -> bool {
        self.has_cursors || matches!(self.status, ConnectionStatus::Connecting | ConnectionStatus::Fetching(..))
    }

    pub(super) fn has_open_connection(&self) -> bool {
        matches!(&self.status, ConnectionStatus::Idle(connection) if !connection.is_closed())
    }

    /// Abandons a long poll that may last beyond `deadline`.
    pub(super) fn interrupt(&mut self, deadline: Instant) {
        match std::mem::take(&mut self.status) {
            ConnectionStatus::Fetching(connection, in_flight) if in_flight.wait_deadline > deadline => {
                self.disconnect();
                let (request_id, poll_at) = (self.request_id, Instant::now());
                let draining = Standby::Draining { connection, request_id, poll_at, poll_interval: MIN_POLL_INTERVAL };
                if let Standby::Idle(standby) = std::mem::replace(&mut self.standby, draining) {
                    self.status = ConnectionStatus::Idle(standby);
                }
            }
            status => self.status = status,
        }
    }

    /// Whether `request_id` is the request that the active connection awaits.
    pub(super) fn is_awaiting(&self, request_id: u64) -> bool {
        self.request_id == request_id && matches!(self.status, ConnectionStatus::Fetching(..))
    }

    /// Frees the standby connection, if the request `finished_id` was blocking it.
    pub(super) fn finish_interrupted(&mut self, finished_id: u64) {
        self.standby = match std::mem::take(&mut self.standby) {
            Standby::Draining { connection, request_id, .. } if request_id == finished_id => Standby::Idle(connection),
            standby => standby,
        };
    }

    /// While the standby is blocked: when to send the next request, unless data is known to be available.
    pub(super) fn get_poll_time(&self) -> Option<Instant> {
        match self.standby {
            Standby::Draining { poll_at, .. } => Some(poll_at),
            _ => None,
        }
    }

    pub(super) fn schedule_poll(&mut self, now: Instant) {
        if let Standby::Draining { poll_at, poll_interval, .. } = &mut self.standby {
            *poll_at = now + *poll_interval;
            *poll_interval = (*poll_interval * 2).min(MAX_POLL_INTERVAL);
        }
    }

    pub(super) fn disconnect(&mut self) {
        self.status = ConnectionStatus::Disconnected;
        self.short_wait = Duration::ZERO;
        self.session.restart();
    }
}

/// Allocates a pooled buffer for one response, and records its size.
pub(super) struct ResponseAllocator {
    pool: BufferPool,
    frame_bytes: AtomicUsize,
}

impl ResponseAllocator {
    pub(super) fn new(pool: &BufferPool) -> Arc<Self> {
        Arc::new(ResponseAllocator { pool: pool.clone(), frame_bytes: AtomicUsize::new(0) })
    }

    pub(super) fn frame_bytes(&self) -> usize {
        self.frame_bytes.load(Ordering::Relaxed)
    }
}

impl FrameAllocator for ResponseAllocator {
    fn allocate(&self, len: usize) -> Vec<u8> {
        self.frame_bytes.store(len, Ordering::Relaxed);
        let mut buffer = self.pool.allocate(len);
        buffer.clear();
        buffer
    }

    fn freeze(&self, frame: Vec<u8>) -> Bytes {
        self.pool.freeze(frame)
    }
}
