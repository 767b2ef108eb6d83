//! Finds one partition's lanes by key, and queues those whose first record can start.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use hashbrown::HashTable;

use super::arena::LaneArena;
use crate::LaneKey;
use crate::scheduler::types::{LaneId, ReadKind};

#[derive(Debug)]
pub(crate) struct LaneTable {
    table: HashTable<LaneId>,
    /// Seeded, because producers choose the keys and the key hash is public.
    hasher: FixedState,
    /// Exactly the lanes with `is_ready` set, by the read that they had when they became ready.
    pub(super) ready: [VecDeque<LaneId>; 2],
}

impl LaneTable {
    pub(super) fn new(seed: u64) -> Self {
        Self { table: HashTable::new(), hasher: FixedState::with_seed(seed), ready: Default::default() }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = LaneId> {
        self.table.iter().copied()
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// Whether lane `id` belongs to this partition. The arena reuses the ids of removed lanes.
    pub(crate) fn contains<P>(&self, arena: &LaneArena<P>, id: LaneId) -> bool {
        self.find(arena, arena.get_lane(id).key) == Some(id)
    }

    #[inline]
    pub(crate) fn find<P>(&self, arena: &LaneArena<P>, key: LaneKey) -> Option<LaneId> {
        self.table.find(hash_key(&self.hasher, key), |&id| arena.get_lane(id).key == key).copied()
    }

    #[inline(always)]
    pub(super) fn find_or_insert<P>(&mut self, arena: &mut LaneArena<P>, key: LaneKey) -> LaneId {
        let rehash = |&id: &LaneId| hash_key(&self.hasher, arena.get_lane(id).key);
        let entry = self.table.entry(hash_key(&self.hasher, key), |&id| arena.get_lane(id).key == key, rehash);
        *entry.or_insert_with(|| arena.allocate_lane(key)).get()
    }

    /// Removes a lane that has no records.
    #[inline(always)]
    pub(super) fn remove<P>(&mut self, arena: &mut LaneArena<P>, id: LaneId) {
        let hash = hash_key(&self.hasher, arena.get_lane(id).key);
        if let Ok(entry) = self.table.find_entry(hash, |&other| other == id) {
            entry.remove();
        }
        arena.free_lane(id);
    }

    pub(crate) fn reserve<P>(&mut self, arena: &LaneArena<P>, additional: usize) {
        self.table.reserve(additional, |&id| hash_key(&self.hasher, arena.get_lane(id).key));
    }

    /// Frees the capacity that a burst has allocated.
    pub(crate) fn shrink_if_empty(&mut self) {
        if self.table.is_empty() {
            self.table = HashTable::new();
            self.ready = Default::default();
        }
    }

    #[inline]
    pub(crate) fn count_ready(&self, kind: ReadKind) -> usize {
        self.ready[kind].len()
    }

    /// Dequeues the lane that has been ready for longest.
    #[inline]
    pub(crate) fn pop_ready<P>(&mut self, arena: &mut LaneArena<P>, kind: ReadKind) -> Option<LaneId> {
        let id = self.ready[kind].pop_front()?;
        arena.get_lane_mut(id).is_ready = false;
        Some(id)
    }

    /// If lane `id` was the last to become ready, moves it to the front of its queue and returns that queue's read.
    #[inline]
    pub(crate) fn move_last_to_front(&mut self, id: LaneId) -> Option<ReadKind> {
        let kind = ReadKind::ALL.into_iter().find(|&kind| self.ready[kind].back() == Some(&id))?;
        self.ready[kind].rotate_right(1);
        Some(kind)
    }

    /// Moves a random ready lane that has not failed to the front of the main queue.
    pub(crate) fn prefer_untried<P>(&mut self, arena: &LaneArena<P>, random: &mut fastrand::Rng) {
        let ready = &mut self.ready[ReadKind::Main];
        let untried: Vec<usize> =
            (0..ready.len()).filter(|&index| arena.get_lane(ready[index]).failure.is_none()).collect();
        if let Some(id) = random.choice(untried).and_then(|index| ready.remove(index)) {
            ready.push_front(id);
        }
    }

    /// Removes lane `id` from the ready queues, if it is ready.
    pub(crate) fn dequeue<P>(&mut self, arena: &mut LaneArena<P>, id: LaneId) {
        let lane = arena.get_lane_mut(id);
        if lane.is_ready {
            lane.is_ready = false;
            // A lane that was unparked while ready is still in the catch-up queue.
            for queue in &mut self.ready {
                queue.retain(|&other| other != id);
            }
        }
    }
}

#[inline]
fn hash_key(hasher: &FixedState, key: LaneKey) -> u64 {
    hasher.hash_one(match key {
        LaneKey::Key(hash) | LaneKey::Transient(hash) => hash,
        LaneKey::NullKey | LaneKey::Partition => 0,
    })
}
