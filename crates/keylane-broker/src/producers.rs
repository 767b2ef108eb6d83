//! The state of one partition's idempotent producers: epochs, sequence numbers, and the recent batches that a retry may
//! duplicate.

use std::collections::{BTreeMap, VecDeque};

use kafka_protocol::ResponseError;

const MAX_RECENT_BATCHES: usize = 5;

/// A batch's producer, and its range of sequence numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Sequence {
    pub(crate) producer_id: i64,
    pub(crate) epoch: i16,
    pub(crate) first: i32,
    pub(crate) count: i32,
}

impl Sequence {
    /// Sequences wrap from the largest `i32` to zero.
    fn get_next_sequence(self) -> i32 {
        self.first.wrapping_add(self.count) & i32::MAX
    }
}

/// Each producer's last batches with their base offsets, oldest first.
#[derive(Debug, Clone, Default)]
pub(crate) struct Producers(BTreeMap<i64, VecDeque<(Sequence, i64)>>);

impl Producers {
    /// Returns the stored batch's base offset if `sequence` is a duplicate, and `None` if it is the next expected one.
    pub(crate) fn check_sequence(&self, sequence: Sequence) -> Result<Option<i64>, ResponseError> {
        let Some(recent) = self.0.get(&sequence.producer_id) else { return Ok(None) };
        let Some(&(last, _)) = recent.back() else { return Ok(None) };
        if sequence.epoch < last.epoch {
            return Err(ResponseError::InvalidProducerEpoch);
        }
        if let Some(&(_, offset)) = recent.iter().find(|(earlier, _)| *earlier == sequence) {
            return Ok(Some(offset));
        }
        let expected = if sequence.epoch == last.epoch { last.get_next_sequence() } else { 0 };
        if sequence.first == expected { Ok(None) } else { Err(ResponseError::OutOfOrderSequenceNumber) }
    }

    pub(crate) fn record_batch(&mut self, sequence: Sequence, base_offset: i64) {
        let recent = self.0.entry(sequence.producer_id).or_default();
        if recent.len() == MAX_RECENT_BATCHES {
            recent.pop_front();
        }
        recent.push_back((sequence, base_offset));
    }

    /// Removes the batches whose base offsets `keep` rejects, and the producers left with none.
    pub(crate) fn retain(&mut self, keep: impl Fn(i64) -> bool) {
        self.0.retain(|_, recent| {
            recent.retain(|&(_, offset)| keep(offset));
            !recent.is_empty()
        });
    }
}
