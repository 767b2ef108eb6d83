//! Turns fetched bytes or table rows into a segment for the scheduler. It runs the user's lane function.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use keylane_client::ErrorKind;
use keylane_client::internal::Input;
use keylane_core::LaneKey;
use keylane_core::scheduler::{InputRecord, RecordList, Segment};

use crate::error::Error;
use crate::listener::{LanePolicy, Listener, Order};
use crate::record::{Chunk, RawRecord};
use crate::runtime::limits::RECORD_OVERHEAD_BYTES;
use crate::runtime::source::SourceInput;
use crate::runtime::state::DecodeJob;
use crate::table::Offset;

/// Decodes the first part of `job.input`, and leaves the rest there.
pub(super) async fn decode_input(listener: &Listener, job: &mut DecodeJob) -> Result<Segment<RawRecord>, Error> {
    match &mut job.input {
        SourceInput::Kafka(Offset(start_offset), queued) => match &mut queued.input {
            Input::Data(fetch) => {
                let (chunk, end_offset) = Chunk::decode_next(fetch, &job.partition, &mut job.skipped_offsets).await?;
                let leader_epoch = chunk.leader_epoch;
                let mut records = Box::new(ChunkRecords::new(chunk, listener));
                if job.is_detached {
                    records.detach();
                }
                Ok(Segment { offsets: *start_offset..end_offset, records, leader_epoch })
            }
            Input::Moved { to, .. } => {
                Ok(Segment { offsets: *start_offset..to.offset, records: Box::new(Vec::new()), leader_epoch: None })
            }
            Input::Failed(error) => Err(error.clone().into()),
        },
        SourceInput::Table(page) => {
            let mut records = Vec::with_capacity(page.rows.len());
            for row in page.rows.drain(..) {
                let record = row.to_record(&job.partition).map_err(|error| {
                    let message = format!(
                        "the inbox's row {} of {} is corrupt: {error}",
                        row.sequence.0, job.partition.partition
                    );
                    keylane_client::Error::new(ErrorKind::Corrupt, message)
                })?;
                let size = (record.view().size() + RECORD_OVERHEAD_BYTES) as u32;
                records.push(InputRecord {
                    offset: row.sequence.0,
                    lane: get_lane(listener, &record),
                    size,
                    payload: record,
                });
            }
            Ok(Segment {
                offsets: page.sequences.start.0..page.sequences.end.0,
                records: Box::new(records),
                leader_epoch: None,
            })
        }
    }
}

/// A decoded chunk as a `RecordList`. It hashes a key and creates a handle only when the scheduler needs one.
struct ChunkRecords {
    chunk: Arc<Chunk>,
    lanes: ChunkLanes,
    is_detached: bool,
}

enum ChunkLanes {
    ByOrder(Order),
    /// The results of the user's lane function, which cannot run under the lock.
    Computed(Vec<LaneKey>),
}

impl ChunkRecords {
    fn new(chunk: Arc<Chunk>, listener: &Listener) -> Self {
        let compute_lane = |index| get_lane(listener, &RawRecord::new(chunk.clone(), index));
        let lanes = match listener.lane_policy {
            LanePolicy::Order(order) => ChunkLanes::ByOrder(order),
            LanePolicy::Custom(_) => ChunkLanes::Computed((0..chunk.views.len()).map(compute_lane).collect()),
        };
        Self { chunk, lanes, is_detached: false }
    }
}

impl RecordList<RawRecord> for ChunkRecords {
    fn get_record_count(&self) -> usize {
        self.chunk.views.len()
    }

    fn get_total_bytes(&self) -> usize {
        self.chunk.buffer.len() + self.get_record_count() * RECORD_OVERHEAD_BYTES
    }

    fn get_offset(&self, index: usize) -> i64 {
        self.chunk.views[index].offset
    }

    #[inline(always)]
    fn get_lane(&self, index: usize) -> LaneKey {
        let view = &self.chunk.views[index];
        match &self.lanes {
            ChunkLanes::ByOrder(order) => get_lane_by_order(*order, view.key(&self.chunk.buffer), view.offset),
            ChunkLanes::Computed(lanes) => lanes[index],
        }
    }

    fn get_record(&self, index: usize) -> InputRecord<RawRecord> {
        let (view, mut payload) = (&self.chunk.views[index], RawRecord::new(self.chunk.clone(), index));
        if self.is_detached {
            payload.detach();
        }
        InputRecord {
            offset: view.offset,
            lane: self.get_lane(index),
            size: (view.size() + RECORD_OVERHEAD_BYTES) as u32,
            payload,
        }
    }

    fn append_payloads(&self, indexes: Range<usize>, payloads: &mut Vec<RawRecord>) {
        payloads.extend(indexes.map(|index| RawRecord::new(self.chunk.clone(), index)));
    }

    fn is_detached(&self) -> bool {
        self.is_detached
    }

    fn detach(&mut self) {
        if !self.is_detached && self.chunk.is_shared {
            self.chunk = Arc::new(self.chunk.copy_buffer());
        }
        self.is_detached = true;
    }
}

#[inline]
fn get_lane_by_order(order: Order, key: Option<&[u8]>, offset: i64) -> LaneKey {
    match order {
        Order::Key => LaneKey::of_key(key),
        Order::Partition => LaneKey::Partition,
        Order::None => LaneKey::Transient(offset as u64),
    }
}

/// Returns the lane of `record`. This may run user code.
pub(super) fn get_lane(listener: &Listener, record: &RawRecord) -> LaneKey {
    let lane_function = match &listener.lane_policy {
        LanePolicy::Order(order) => return get_lane_by_order(*order, record.key(), record.offset()),
        LanePolicy::Custom(lane_function) => lane_function,
    };
    LaneKey::Transient(catch_unwind(AssertUnwindSafe(|| lane_function(record))).unwrap_or_else(|_| {
        let (topic, partition, offset) = (record.topic(), record.partition(), record.offset());
        tracing::error!(topic, partition, offset, "the lane function panicked; all such records share one lane");
        0
    }))
}
