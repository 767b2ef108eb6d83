//! The arguments and the results of [`Scheduler::dispatch`](super::Scheduler::dispatch).

use std::sync::Arc;

use super::types::{EvictionReason, LaneHandle};

/// Limits what one dispatch returns.
#[derive(Clone, Copy, Debug)]
pub struct DispatchRequest {
    /// The maximum number of records.
    pub max_records: usize,
    /// The maximum number of lanes.
    pub max_lanes: usize,
    /// The maximum number of records of one lane.
    pub max_run_length: usize,
    /// Whether a run may consist of consecutive records of a partition that have not entered lanes.
    pub allows_inline: bool,
    /// A lane whose run has just finished. If it has more records, they are returned first.
    pub preferred_lane: Option<LaneHandle>,
}

impl DispatchRequest {
    /// A request for up to `max_records` records, with at most `max_run_length` from one lane.
    pub fn new(max_records: usize, max_run_length: usize) -> Self {
        Self { max_records, max_lanes: max_records, max_run_length, allows_inline: false, preferred_lane: None }
    }
}

/// Consecutive in-flight records of one lane. Each may start only after the previous one has succeeded.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    /// The handle for reporting their outcomes.
    pub lane: LaneHandle,
    /// How many records the run has.
    pub record_count: usize,
    /// The attempt number of these records, from 1.
    pub attempt: u32,
    /// The largest batch that they may join, while a failing batch is being split.
    pub max_batch_size: Option<u32>,
}

/// The first records of a lane, which are in flight and must not be passed to the handler.
#[derive(Debug)]
pub struct Eviction<P> {
    /// The handle for removing or releasing each record, in order.
    pub lane: LaneHandle,
    /// Why they are evicted.
    pub reason: EvictionReason,
    /// The records, in offset order.
    pub records: Vec<P>,
    /// How many attempts of the first record have failed.
    pub attempts: u32,
    /// The lane's last error, if it has failed under this assignment.
    pub error: Option<Arc<str>>,
}

/// The result of a dispatch. The caller reuses it, so that a dispatch does not allocate.
#[derive(Debug)]
pub struct Dispatch<P> {
    /// The runs to pass to the handler.
    pub runs: Vec<Run>,
    /// The records of all `runs`, in the same order.
    pub records: Vec<P>,
    /// The records to dead-letter or skip.
    pub evictions: Vec<Eviction<P>>,
}

impl<P> Default for Dispatch<P> {
    fn default() -> Self {
        Self { runs: Vec::new(), records: Vec::new(), evictions: Vec::new() }
    }
}
