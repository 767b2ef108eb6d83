//! Which records of a partition a group has finished, according to its commit.

use keylane_client::{Client, CommittedOffset, TopicPartition};
use keylane_core::OrderMode;
use keylane_core::progress::{Fingerprint, ProgressMap};

/// The progress map in `commit`. Without a usable one, nothing is finished from the committed offset on.
pub(super) fn decode_progress(client: &Client, partition: &TopicPartition, commit: &CommittedOffset) -> ProgressMap {
    let offset = commit.position.offset;
    match ProgressMap::decode(&commit.metadata, offset, Fingerprint::new(client.cluster_id(), partition)) {
        Ok(Some(map)) => return map,
        Ok(None) => {}
        Err(error) => tracing::warn!("the progress map of {partition} at offset {offset} does not count: {error}"),
    }
    ProgressMap::empty(offset, OrderMode::Key)
}

/// How many unfinished records a restart from `offset` skips.
///
/// It is an upper bound if a parked lane starts below `offset`, since the map has only that lane's first offset.
pub(super) fn count_dropped(map: &ProgressMap, offset: i64) -> u64 {
    if offset >= map.frontier {
        return map.count_remaining_records(offset);
    }
    let listed_below = map.listed.iter().filter(|listed| **listed < offset).count();
    let entries_below = map.entries.iter().filter(|entry| entry.offset < offset).count();
    if entries_below == 0 {
        return listed_below as u64;
    }
    let known_above = (map.listed.len() - listed_below) + (map.entries.len() - entries_below);
    map.unfinished.saturating_sub(known_above as u64).min((offset - map.committed) as u64)
}

/// How many finished records a restart from `offset` runs again. It is an upper bound where [`count_dropped`] is.
pub(super) fn count_repeated(map: &ProgressMap, offset: i64) -> u64 {
    let unfinished_above = map.unfinished.saturating_sub(count_dropped(map, offset));
    ((map.frontier - offset).max(0) as u64).saturating_sub(unfinished_above)
}

/// `map`, changed so that every record from `offset` on is unfinished. Records below it keep their state.
pub(super) fn rewind_to(map: &ProgressMap, offset: i64) -> ProgressMap {
    if offset >= map.frontier {
        return map.clone();
    }
    // The epoch of the record before the new frontier is not known.
    ProgressMap { unfinished: count_dropped(map, offset), leader_epoch: None, ..map.truncate_at(offset) }
}

#[cfg(test)]
mod tests {
    use keylane_core::LaneKey;
    use keylane_core::progress::Entry;

    use super::*;

    #[test]
    fn parked_lane_spanning_the_offset_gives_upper_bounds() {
        // Offsets 10 and 80 are unfinished, and so are 5 records of one lane from offset 20 on.
        let entries = vec![Entry { lane: LaneKey::of_key(Some(b"k")), offset: 20, attempts: 1 }];
        let empty = ProgressMap::empty(10, OrderMode::Key);
        let map = ProgressMap { frontier: 100, unfinished: 7, listed: vec![10, 80], entries, ..empty };
        let counts = [0, 15, 22, 100, 110].map(|offset| (count_dropped(&map, offset), count_repeated(&map, offset)));
        assert_eq!(counts, [(0, 93), (1, 79), (6, 77), (7, 0), (17, 0)]);
    }
}
