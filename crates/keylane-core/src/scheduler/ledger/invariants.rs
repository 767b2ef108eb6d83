//! Recomputes what a ledger maintains incrementally, for the model test.

use super::{LaneArena, Ledger};
use crate::scheduler::ReadKind;

impl Ledger {
    /// Panics if a derived value differs from the value that a scan of the lanes gives.
    pub(crate) fn check_invariants<P>(&self, arena: &LaneArena<P>) {
        let (mut main_bytes, mut listed_count, mut entry_count, mut parked_count, mut ready_count) = (0, 0, 0, 0, 0);
        for id in self.lanes.iter() {
            let lane = arena.get_lane(id);
            assert!(arena.iter_records(id).map(|node| node.offset).is_sorted_by(|a, b| a < b), "{lane:?}");
            assert_eq!(lane.bytes, arena.iter_records(id).map(|node| node.size as usize).sum::<usize>());
            assert!(lane.in_flight_count <= lane.len, "{lane:?}");
            assert!(arena.get_head_offset(id).is_none_or(|offset| offset >= self.map.min_offset), "{lane:?}");
            assert!(lane.len > 0 || lane.parked.is_some() || lane.is_occupied(), "an empty lane remains: {lane:?}");
            assert_eq!(lane.is_ready, lane.len > 0 && !lane.is_occupied() && !lane.is_waiting(), "{lane:?}");
            assert_eq!(lane.is_ready, self.lanes.ready.iter().any(|queue| queue.contains(&id)), "{lane:?}");
            assert_eq!(lane.parked.is_some(), self.parked.ids.contains(&id), "{lane:?}");
            assert!(lane.is_entry || lane.parked.is_none(), "{lane:?}");
            if lane.get_read_kind() == ReadKind::Main {
                main_bytes += lane.bytes;
            }
            if lane.is_entry {
                entry_count += 1;
            } else {
                listed_count += u64::from(lane.len);
            }
            parked_count += usize::from(lane.parked.is_some());
            ready_count += usize::from(lane.is_ready);
        }
        assert_eq!((self.bytes, self.map.listed_count, self.map.entry_count), (main_bytes, listed_count, entry_count));
        let queued_count: usize = self.lanes.ready.iter().map(|queue| queue.len()).sum();
        assert_eq!((self.parked.len(), queued_count), (parked_count, ready_count));
    }
}
