//! Identifies the batches of one response that belong to aborted transactions.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use keylane_wire::{Batch, Marker, WireError};

/// Tracks aborted transactions over the batches of one partition in one response.
#[derive(Debug, Default)]
pub(super) struct AbortedTransactions {
    /// The first offset and producer id of each transaction not reached yet, in descending order.
    upcoming: Vec<(i64, i64)>,
    /// The ids of the producers whose aborted transaction is open at the current batch.
    open_producer_ids: BTreeSet<i64>,
}

impl AbortedTransactions {
    pub(super) fn new(mut first_offsets_and_producers: Vec<(i64, i64)>) -> Self {
        first_offsets_and_producers.sort_unstable_by_key(|&entry| Reverse(entry));
        AbortedTransactions { upcoming: first_offsets_and_producers, open_producer_ids: BTreeSet::new() }
    }

    /// Whether `batch` is a control batch or was aborted. It must be called for every batch, in order.
    #[inline]
    pub(super) fn should_skip(&mut self, batch: &Batch<'_>) -> Result<bool, WireError> {
        while let Some((_, producer_id)) =
            self.upcoming.pop_if(|(first_offset, _)| *first_offset <= batch.last_offset())
        {
            self.open_producer_ids.insert(producer_id);
        }
        let is_aborted = batch.is_transactional() && self.open_producer_ids.contains(&batch.producer_id());
        if is_aborted && batch.parse_marker()? == Some(Marker::Abort) {
            self.open_producer_ids.remove(&batch.producer_id());
        }
        Ok(is_aborted || batch.is_control())
    }
}
