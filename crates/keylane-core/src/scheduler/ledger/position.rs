//! The position of a partition's main read, and what the previous owner's progress map says about offsets above it.

use std::collections::{BTreeSet, VecDeque};

use crate::progress::ProgressMap;

#[derive(Debug)]
pub(crate) struct ReadPosition {
    /// The next offset of the main read.
    pub offset: i64,
    /// The first offset and the leader epoch of each range that was read, ascending. `None` is an unknown epoch.
    epochs: VecDeque<(i64, Option<i32>)>,
    inherited_frontier: i64,
    /// The epoch of the record before `inherited_frontier`.
    inherited_epoch: Option<i32>,
    /// The unfinished offsets that the inherited map lists and that no read has reached.
    pub(super) inherited_offsets: BTreeSet<i64>,
}

impl ReadPosition {
    /// Resumes from `map`. `commit_epoch` is the epoch of the record before the committed offset.
    pub(super) fn new(map: &ProgressMap, commit_epoch: Option<i32>) -> Self {
        let mut position = Self {
            offset: map.resume_offset(),
            epochs: VecDeque::new(),
            inherited_frontier: map.frontier,
            inherited_epoch: map.leader_epoch,
            inherited_offsets: map.listed.iter().copied().collect(),
        };
        position.set_epoch_from(map.committed - 1, commit_epoch);
        position.set_epoch_from(map.committed, None);
        position
    }

    /// The offset below which this or an earlier owner has admitted every record.
    #[inline]
    pub(crate) fn get_frontier(&self) -> i64 {
        self.offset.max(self.inherited_frontier)
    }

    /// Whether the previous owner had admitted the record at `offset`.
    #[inline]
    pub(crate) fn is_inherited(&self, offset: i64) -> bool {
        offset < self.inherited_frontier
    }

    /// Moves past the record at `offset`, and returns whether the main read must admit it.
    #[inline(always)]
    pub(super) fn pass_record(&mut self, offset: i64) -> bool {
        self.offset = offset + 1;
        !self.is_inherited(offset) || self.inherited_offsets.remove(&offset)
    }

    /// Moves to `offset`. Inherited offsets below it were not in the log any more, so they count as finished.
    pub(crate) fn advance_to(&mut self, offset: i64) {
        self.offset = self.offset.max(offset);
        while self.inherited_offsets.first().is_some_and(|&inherited| inherited < offset) {
            self.inherited_offsets.pop_first();
        }
    }

    /// The lowest of `lane_head` and the inherited offsets, or the frontier if there is none.
    pub(crate) fn get_lowest_unfinished(&self, lane_head: Option<i64>) -> i64 {
        let inherited = self.inherited_offsets.first().copied();
        [lane_head, inherited].into_iter().flatten().min().unwrap_or(self.get_frontier())
    }

    /// Sets the leader epoch of the records at or above `offset`.
    pub(crate) fn set_epoch_from(&mut self, offset: i64, epoch: Option<i32>) {
        while self.epochs.pop_back_if(|(first_offset, _)| *first_offset >= offset).is_some() {}
        if self.epochs.back().is_none_or(|&(_, latest)| latest != epoch) {
            self.epochs.push_back((offset, epoch));
        }
    }

    /// The leader epoch of the record before `offset`, if it is known.
    pub(crate) fn get_epoch_before(&self, offset: i64) -> Option<i32> {
        let range = self.epochs.iter().rev().find(|&&(first_offset, _)| first_offset < offset);
        match range {
            // The last range says nothing about offsets that the main read has not reached.
            Some(&(_, Some(epoch))) if offset <= self.offset => Some(epoch),
            _ => self.inherited_epoch.filter(|_| offset == self.inherited_frontier),
        }
    }

    pub(super) fn drop_epochs_below(&mut self, offset: i64) {
        while self.epochs.get(1).is_some_and(|&(first_offset, _)| first_offset < offset) {
            self.epochs.pop_front();
        }
    }
}
