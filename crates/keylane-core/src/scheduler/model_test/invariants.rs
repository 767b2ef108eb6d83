//! Recomputes what the scheduler maintains incrementally across its partitions.

use crate::scheduler::{ReadKind, Scheduler};

/// Panics if a derived value differs from the value that a scan of the lanes gives.
pub(super) fn check_invariants<P>(scheduler: &Scheduler<P>) {
    let (set, arena) = (&scheduler.partitions, &scheduler.partitions.arena);
    let (mut bytes_by_read, mut pending_bytes, mut lane_count, mut record_count) = ([0; 2], 0, 0, 0);
    for (index, partition) in &set.slab {
        partition.ledger.check_invariants(arena);
        let mut in_flight_count = partition.inline_range.as_ref().map_or(0, |range| range.in_flight_count);
        if let Some(pending) = &partition.pending {
            assert!(pending.indexes.len() >= in_flight_count.max(1));
            pending_bytes += pending.bytes;
        }
        for lane in partition.ledger.lanes.iter().map(|id| arena.get_lane(id)) {
            bytes_by_read[lane.get_read_kind()] += lane.bytes;
            in_flight_count += lane.in_flight_count as usize;
            record_count += lane.len as usize;
            lane_count += 1;
        }
        assert_eq!(partition.in_flight_count, in_flight_count);
        for kind in ReadKind::ALL {
            let queued_count = set.queue.iter().filter(|&&entry| entry == (index as u32, kind)).count();
            assert_eq!(queued_count, usize::from(partition.is_queued[kind]));
            let has_ready_lanes = partition.ledger.lanes.count_ready(kind) > 0;
            assert!(!has_ready_lanes || partition.is_queued[kind], "a ready lane can never be dispatched");
        }
    }
    assert_eq!((arena.bytes, set.pending_bytes), (bytes_by_read, pending_bytes));
    assert_eq!((arena.lanes.len() - arena.free_lanes.len(), arena.nodes.len()), (lane_count, record_count));
}
