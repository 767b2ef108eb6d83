//! The fetch budget: it counts the fetched bytes that the consumer has not dropped yet.
//!
//! A response is one buffer, so all of it is charged until its last part is dropped. A part that is held for longer
//! than [`COPY_OUT_DELAY`] is copied into its own buffer and charged separately, so that a stalled partition holds only
//! its own bytes.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::BufferPool;
use super::command::CursorId;

/// A consumer that holds a response for longer than this is slow enough for the cost of a copy not to matter.
const COPY_OUT_DELAY: Duration = Duration::from_millis(200);

/// Identifies one partition's part of one response. Ids increase in the order of acquisition.
type PartId = u64;

/// Fetched bytes that are charged to the budget until this is dropped. The budget may replace `data` with a copy, so
/// readers clone it under the lock and advance it by length.
pub(super) struct BudgetPermit {
    data: Arc<Mutex<Bytes>>,
    id: PartId,
    release_sender: mpsc::UnboundedSender<PartId>,
}

impl BudgetPermit {
    pub(super) fn data(&self) -> &Mutex<Bytes> {
        &self.data
    }
}

impl Drop for BudgetPermit {
    fn drop(&mut self) {
        // The buffer returns to the pool first, so that the fetch which this release allows can reuse it.
        *self.data.lock() = Bytes::new();
        let _ = self.release_sender.send(self.id);
    }
}

struct Part {
    cursor: CursorId,
    bytes: usize,
    data: Weak<Mutex<Bytes>>,
    /// The key of its response in `frames`, until the part is charged separately.
    frame: Option<PartId>,
}

struct Frame {
    bytes: usize,
    received_at: Instant,
    part_count: usize,
}

/// A response whose parts are being acquired.
#[derive(Clone, Copy)]
pub(super) struct ResponseCharge {
    first_part_id: PartId,
    bytes: usize,
    received_at: Instant,
}

pub(super) struct FetchBudget {
    limit_bytes: usize,
    pool: BufferPool,
    parts: BTreeMap<PartId, Part>,
    /// Responses that are charged in full, keyed by their first part id and therefore oldest first.
    frames: BTreeMap<PartId, Frame>,
    next_part_id: PartId,
    recent_bytes: usize,
    stalled_bytes: usize,
    release_sender: mpsc::UnboundedSender<PartId>,
    release_receiver: mpsc::UnboundedReceiver<PartId>,
}

impl FetchBudget {
    pub(super) fn new(limit_bytes: usize, pool: BufferPool) -> Self {
        let (release_sender, release_receiver) = mpsc::unbounded_channel();
        FetchBudget {
            limit_bytes: limit_bytes.max(1),
            pool,
            parts: BTreeMap::new(),
            frames: BTreeMap::new(),
            next_part_id: 0,
            recent_bytes: 0,
            stalled_bytes: 0,
            release_sender,
            release_receiver,
        }
    }

    pub(super) fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// The limit minus the bytes of stalled parts: the budget that is available to divide.
    pub(super) fn get_usable_bytes(&self) -> usize {
        self.limit_bytes.saturating_sub(self.stalled_bytes)
    }

    /// The size of the responses younger than `COPY_OUT_DELAY`, which are expected to be released soon.
    pub(super) fn recent_bytes(&self) -> usize {
        self.recent_bytes
    }

    pub(super) fn begin_response(&self, frame_bytes: usize, now: Instant) -> ResponseCharge {
        ResponseCharge { first_part_id: self.next_part_id, bytes: frame_bytes, received_at: now }
    }

    pub(super) fn has_acquired(&self, charge: ResponseCharge) -> bool {
        self.next_part_id > charge.first_part_id
    }

    /// Charges `data`, which is a part of the most recently received response.
    pub(super) fn acquire(&mut self, charge: ResponseCharge, cursor: CursorId, data: Bytes) -> BudgetPermit {
        let frame = self.frames.entry(charge.first_part_id).or_insert_with(|| {
            self.recent_bytes += charge.bytes;
            Frame { bytes: charge.bytes, received_at: charge.received_at, part_count: 0 }
        });
        frame.part_count += 1;
        let (id, bytes, data) = (self.next_part_id, data.len(), Arc::new(Mutex::new(data)));
        self.next_part_id += 1;
        self.parts.insert(id, Part { cursor, bytes, data: Arc::downgrade(&data), frame: Some(charge.first_part_id) });
        BudgetPermit { data, id, release_sender: self.release_sender.clone() }
    }

    /// Waits for a permit to be dropped, and returns its cursor and size. Cancel-safe.
    pub(super) async fn wait_for_release(&mut self) -> Option<(CursorId, usize)> {
        let id = self.release_receiver.recv().await?;
        let part = self.parts.remove(&id)?;
        match part.frame {
            None => self.stalled_bytes -= part.bytes,
            Some(first_part_id) => {
                let frame = self.frames.get_mut(&first_part_id)?;
                frame.part_count -= 1;
                if frame.part_count == 0 {
                    self.recent_bytes -= self.frames.remove(&first_part_id)?.bytes;
                }
            }
        }
        Some((part.cursor, part.bytes))
    }

    pub(super) fn has_pending_releases(&self) -> bool {
        !self.release_receiver.is_empty()
    }

    /// When [`copy_out_stalled`](Self::copy_out_stalled) next has work.
    pub(super) fn get_next_copy_out_time(&self) -> Option<Instant> {
        self.frames.first_key_value().map(|(_, oldest)| oldest.received_at + COPY_OUT_DELAY)
    }

    /// Charges the parts of each response older than `COPY_OUT_DELAY` separately, and copies them out of its buffer.
    pub(super) fn copy_out_stalled(&mut self, now: Instant) {
        while self.get_next_copy_out_time().is_some_and(|copy_out_at| copy_out_at <= now)
            && let Some((first_part_id, frame)) = self.frames.pop_first()
        {
            self.recent_bytes -= frame.bytes;
            for (_, part) in self.parts.range_mut(first_part_id..).take(frame.part_count) {
                part.frame = None;
                self.stalled_bytes += part.bytes;
                let fills_most_of_frame = part.bytes >= frame.bytes - frame.bytes / 16;
                if let Some(data) = part.data.upgrade().filter(|_| !fills_most_of_frame) {
                    let mut data = data.lock();
                    *data = self.pool.copy(&data);
                }
            }
        }
    }
}
