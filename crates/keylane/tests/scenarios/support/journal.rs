//! A log of handler calls, and the checks of the guarantees against it. It never reads keylane's counters.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use keylane::{Order, RawRecord};
use keylane_test_support::wait_until;
use parking_lot::Mutex;

/// A partition and an offset.
pub(crate) type RecordId = (i32, i64);
/// A partition, and the bytes that identify a lane within it.
type LaneId = (i32, Option<Vec<u8>>);

/// All instances of a test share one journal, so it also detects a lane that runs in two instances at once.
#[derive(Clone, Default)]
pub(crate) struct Journal {
    order: Order,
    state: Arc<Mutex<JournalState>>,
}

#[derive(Default)]
struct JournalState {
    call_counts: HashMap<RecordId, u32>,
    success_counts: HashMap<RecordId, u32>,
    running_lanes: HashSet<LaneId>,
    max_running_count: usize,
    /// The highest offset of each lane for which a call has started.
    max_started_offsets: HashMap<LaneId, i64>,
    order_violations: Vec<String>,
}

/// Dropping it without [`succeed`](Self::succeed) records a failure or a cancellation.
pub(crate) struct RunningCall {
    journal: Journal,
    lane: LaneId,
    id: RecordId,
    has_succeeded: bool,
}

impl RunningCall {
    pub(crate) fn succeed(mut self) {
        self.has_succeeded = true;
    }
}

impl Drop for RunningCall {
    /// Updates all counts under one lock, so that a test never sees a call as both handled and running.
    fn drop(&mut self) {
        let mut state = self.journal.state.lock();
        state.running_lanes.remove(&self.lane);
        if !self.has_succeeded {
            return;
        }
        let is_first_success = !state.success_counts.contains_key(&self.id);
        *state.success_counts.entry(self.id).or_default() += 1;
        if is_first_success && state.max_started_offsets[&self.lane] > self.id.1 {
            let violation = format!("{:?} succeeded after a later record of its lane had started", self.id);
            state.order_violations.push(violation);
        }
    }
}

impl Journal {
    pub(crate) fn with_order(order: Order) -> Self {
        Self { order, ..Self::default() }
    }

    /// Records the start of a call, in the lane that the journal's order mode gives `record`.
    pub(crate) fn begin_call(&self, record: &RawRecord) -> RunningCall {
        let lane_key = match self.order {
            Order::Key => record.key().map(Vec::from),
            Order::Partition => None,
            Order::None => Some(record.offset().to_be_bytes().into()),
            order => panic!("the journal has no lanes for {order:?}"),
        };
        self.begin_call_in_lane(record, lane_key)
    }

    /// Records the start of a call, in the lane of `record`'s partition that `lane_key` identifies.
    pub(crate) fn begin_call_in_lane(&self, record: &RawRecord, lane_key: Option<Vec<u8>>) -> RunningCall {
        let id = (record.partition(), record.offset());
        let lane = (record.partition(), lane_key);
        let mut state = self.state.lock();
        *state.call_counts.entry(id).or_default() += 1;
        let max_offset = state.max_started_offsets.entry(lane.clone()).or_default();
        *max_offset = record.offset().max(*max_offset);
        if !state.running_lanes.insert(lane.clone()) {
            state.order_violations.push(format!("{id:?} started while its lane was running"));
        }
        state.max_running_count = state.max_running_count.max(state.running_lanes.len());
        RunningCall { journal: self.clone(), lane, id, has_succeeded: false }
    }

    /// Returns the number of distinct records that have succeeded.
    pub(crate) fn get_handled_count(&self) -> usize {
        self.state.lock().success_counts.len()
    }

    pub(crate) fn has_handled(&self, id: RecordId) -> bool {
        self.state.lock().success_counts.contains_key(&id)
    }

    pub(crate) fn get_call_count(&self, id: RecordId) -> u32 {
        self.state.lock().call_counts.get(&id).copied().unwrap_or(0)
    }

    pub(crate) fn get_running_count(&self) -> usize {
        self.state.lock().running_lanes.len()
    }

    pub(crate) fn get_max_running_count(&self) -> usize {
        self.state.lock().max_running_count
    }

    /// Restarts the maximum, which is updated whenever a call starts.
    pub(crate) fn reset_max_running_count(&self) {
        self.state.lock().max_running_count = 0;
    }

    pub(crate) async fn wait_for_handled_count(&self, min_count: usize) {
        wait_until(&format!("{min_count} records are handled"), async || self.get_handled_count() >= min_count).await;
    }

    /// Asserts that exactly the records in `expected` have succeeded, once each and in lane order.
    #[track_caller]
    pub(crate) fn assert_handled_once(&self, expected: &[RecordId]) {
        assert_eq!(self.assert_handled_at_least_once(expected), [], "these records succeeded more than once");
    }

    /// Asserts that exactly the records in `expected` have succeeded, in lane order. Returns those that succeeded more
    /// than once, sorted.
    #[track_caller]
    pub(crate) fn assert_handled_at_least_once(&self, expected: &[RecordId]) -> Vec<RecordId> {
        let state = self.state.lock();
        let violations: Vec<_> = state.order_violations.iter().take(5).collect();
        assert!(violations.is_empty(), "out of order: {violations:?}");
        let lost: Vec<_> = expected.iter().filter(|id| !state.success_counts.contains_key(id)).take(10).collect();
        assert!(lost.is_empty(), "lost: {lost:?}");
        assert_eq!(state.success_counts.len(), expected.len(), "unexpected records have succeeded");
        let mut duplicates: Vec<_> =
            state.success_counts.iter().filter(|&(_, &count)| count > 1).map(|(&id, _)| id).collect();
        duplicates.sort_unstable();
        duplicates
    }
}
