//! Tracks which of a partition's returned records the program still references, which limits automatic commits.
//!
//! Records hold a reference to their block, so this costs one weak reference per block and nothing per record.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::record::RecordBlock;
use crate::Position;

const MIN_PRUNE_LENGTH: usize = 16;

#[derive(Default)]
pub(super) struct ReturnedRecords {
    blocks: Vec<Weak<RecordBlock>>,
    /// The length of `blocks` at which those without references are removed.
    prune_length: usize,
    /// The position of the last explicit commit. Records below it count as finished, even if they are still referenced.
    explicit_commit: Mutex<Option<Position>>,
}

impl ReturnedRecords {
    pub(super) fn add_block(&mut self, block: &Arc<RecordBlock>) {
        if self.blocks.len() >= self.prune_length {
            self.blocks.retain(|block| block.strong_count() > 0);
            self.prune_length = MIN_PRUNE_LENGTH.max(2 * self.blocks.len());
        }
        self.blocks.push(Arc::downgrade(block));
    }

    pub(super) fn set_explicit_commit(&self, position: Option<Position>) {
        *self.explicit_commit.lock() = position;
    }

    /// The lowest position at which the program may have an unfinished record. `count_own_references` gives the number
    /// of references to a block that the consumer itself has.
    pub(super) fn find_unfinished(
        &self,
        count_own_references: impl Fn(&Arc<RecordBlock>) -> usize,
    ) -> Option<Position> {
        let explicit_commit = *self.explicit_commit.lock();
        let get_unfinished = |block: Arc<RecordBlock>| {
            // One reference is `block` itself.
            if Arc::strong_count(&block) == count_own_references(&block) + 1 {
                return None;
            }
            let position = block.get_first_referenced_position();
            match explicit_commit {
                Some(commit) if commit.offset >= block.decoded.next_offset => None,
                Some(commit) if commit.offset > position.offset => Some(commit),
                _ => Some(position),
            }
        };
        self.blocks.iter().filter_map(Weak::upgrade).filter_map(get_unfinished).min_by_key(|position| position.offset)
    }
}
