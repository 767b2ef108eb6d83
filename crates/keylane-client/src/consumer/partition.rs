//! One partition of a consumer: its position, and the records fetched beyond it.

use std::collections::VecDeque;
use std::sync::Arc;

use keylane_core::TopicPartition;
use tokio::time::Instant;

use super::Change;
use super::record::{RecordBlock, RecordSlice};
use super::returned_records::ReturnedRecords;
use crate::fetch::Fetcher;
use crate::group::AssignmentId;
use crate::partition_reader::{Input, PartitionReader};
use crate::{Client, Error, Position, Result};

pub(super) struct Partition {
    pub(super) reader: PartitionReader,
    pub(super) assignment: AssignmentId,
    /// Unique within the consumer, and replaced by a seek.
    pub(super) generation: u64,
    /// The position after the newest record that was returned to the caller.
    position: Position,
    /// Records that a poll returned but the caller did not iterate over, in order. They precede all other records.
    unread: VecDeque<RecordSlice>,
    pub(super) returned_records: ReturnedRecords,

    pub(super) paused_since: Option<Instant>,

    /// The current block, and the number of its records that were returned, which is less than its length.
    current_block: Option<(Arc<RecordBlock>, usize)>,
    /// The error of the batch after the current block. It precedes the input in `reader`.
    decode_error: Option<Error>,
}

impl Partition {
    pub(super) fn new(name: TopicPartition, position: Position, assignment: AssignmentId, generation: u64) -> Self {
        Partition {
            reader: PartitionReader::new(name, None),
            assignment,
            generation,
            position,
            unread: VecDeque::new(),
            returned_records: ReturnedRecords::default(),

            paused_since: None,

            current_block: None,
            decode_error: None,
        }
    }

    pub(super) fn name(&self) -> &TopicPartition {
        self.reader.partition()
    }

    #[inline]
    pub(super) fn is_paused(&self) -> bool {
        self.paused_since.is_some()
    }

    /// The lowest position at which the next returned record can be.
    pub(super) fn get_position(&self) -> Position {
        self.unread.front().map_or(self.position, RecordSlice::get_start_position)
    }

    /// The position below which the caller has dropped every record.
    pub(super) fn get_finished_position(&self) -> Position {
        let count_own_references = |block: &Arc<RecordBlock>| {
            let own = self
                .unread
                .iter()
                .map(|slice| &slice.block)
                .chain(self.current_block.as_ref().map(|(current_block, _)| current_block));
            own.filter(|own| Arc::ptr_eq(own, block)).count()
        };
        let position = self.get_position();
        match self.returned_records.find_unfinished(count_own_references) {
            Some(unfinished) if unfinished.offset < position.offset => unfinished,
            _ => position,
        }
    }

    /// Call `stop` first. Records from before the seek that the caller still references remain unfinished.
    pub(super) fn set_position(&mut self, position: Position, generation: u64) {
        self.position = position;
        self.generation = generation;
        self.unread.clear();
        self.returned_records.set_explicit_commit(None);
    }

    /// Restores records that the caller did not iterate over, unless a seek has replaced them.
    pub(super) fn restore_slice(&mut self, slice: RecordSlice) {
        if slice.block.generation == self.generation {
            let offset = slice.get_start_position().offset;
            let index = self.unread.partition_point(|other| other.get_start_position().offset < offset);
            self.unread.insert(index, slice);
        }
    }

    /// The size of the current block's buffer.
    pub(super) fn get_decoded_bytes(&self) -> usize {
        self.current_block.as_ref().map_or(0, |(block, _)| block.decoded.buffer.len())
    }

    /// Records that the position belongs to the topic that currently has this name.
    pub(super) fn refresh_topic_identity(&mut self, client: &Client) {
        self.reader.set_topic_identity(client.get_topic_identity(&self.name().topic));
    }

    /// Starts fetching from the position, unless it is fetching already or is paused.
    pub(super) fn start(&mut self, fetcher: &Fetcher) {
        if !self.reader.is_fetching() && !self.is_paused() {
            fetcher.send(self.reader.start(self.position));
        }
    }

    /// Stops fetching, and drops everything beyond the position.
    pub(super) fn stop(&mut self, fetcher: &Fetcher) {
        if let Some(command) = self.reader.stop_and_discard() {
            fetcher.send(command);
        }
        self.current_block = None;
        self.decode_error = None;
    }

    /// Decodes fetched data until there are records to return, and returns whether there are. It stops at an offset
    /// reset or an error.
    pub(super) fn decode_next_block(&mut self) -> bool {
        if self.is_paused() {
            return false;
        }
        if !self.unread.is_empty() {
            return true;
        }
        while self.current_block.is_none()
            && self.decode_error.is_none()
            && let Some(mut queued) = self.reader.pop_front()
        {
            let Input::Data(fetch) = &mut queued.input else {
                self.reader.push_front(queued);
                break;
            };
            let mut views = Vec::new();
            let decoded = match fetch.decode_next(&mut views) {
                Ok(decoded) => decoded,
                Err(error) => {
                    self.decode_error = Some(error);
                    break;
                }
            };
            self.reader.push_front(queued);
            let block = RecordBlock::new(self.name().clone(), self.generation, self.position, decoded, views);
            if block.views.is_empty() {
                self.position = block.get_position_after(0);
            } else {
                let block = Arc::new(block);
                self.returned_records.add_block(&block);
                self.current_block = Some((block, 0));
            }
        }
        self.current_block.is_some()
    }

    /// Takes the offset reset or error at which [`decode_next_block`](Self::decode_next_block) stopped. An error pauses the partition.
    pub(super) fn take_change(&mut self, fetcher: &Fetcher) -> Result<Option<Change>> {
        if self.is_paused() {
            return Ok(None);
        }
        let input = match self.decode_error.take() {
            Some(error) => Some(Input::Failed(error)),
            None => self.reader.pop_front().map(|queued| queued.input),
        };
        match input {
            Some(Input::Moved { from, to, reason }) => {
                if to.offset <= from {
                    // The log was rewritten, so the offsets of earlier records do not apply to it.
                    self.returned_records = ReturnedRecords::default();
                }
                self.position = to;
                Ok(Some(Change::Moved { partition: self.name().clone(), from, to: to.offset, reason }))
            }
            Some(Input::Failed(error)) => {
                self.stop(fetcher);
                self.paused_since = Some(Instant::now());
                Err(error)
            }
            Some(Input::Data(_)) => unreachable!("`fill` decodes all leading data of a partition that is not paused"),
            None => Ok(None),
        }
    }

    /// Takes 1 to `max_count` decoded records, and advances the position past them. With `is_copying`, it takes one
    /// record and copies it into its own buffer.
    #[inline]
    pub(super) fn take_records(&mut self, max_count: usize, is_copying: bool) -> Option<RecordSlice> {
        if self.is_paused() {
            return None;
        }
        if !self.unread.is_empty() {
            return self.take_unread(max_count);
        }
        let (block, returned_count) = self.current_block.as_mut()?;
        if Arc::strong_count(block) == 1 {
            block.set_first_referenced_index(*returned_count);
        }
        let count = if is_copying { 1 } else { max_count.min(block.views.len() - *returned_count) };
        let range = *returned_count..*returned_count + count;
        *returned_count = range.end;
        self.position = block.get_position_after(range.end);
        let block = if range.end < block.views.len() { block.clone() } else { self.current_block.take()?.0 };
        if is_copying {
            let copy = Arc::new(block.copy_record(range.start));
            self.returned_records.add_block(&copy);
            return Some(RecordSlice { block: copy, range: 0..1 });
        }
        Some(RecordSlice { block, range })
    }

    #[cold]
    fn take_unread(&mut self, max_count: usize) -> Option<RecordSlice> {
        let RecordSlice { block, range } = self.unread.front_mut()?;
        if range.len() <= max_count {
            return self.unread.pop_front();
        }
        let taken = range.start..range.start + max_count;
        range.start = taken.end;
        Some(RecordSlice { block: block.clone(), range: taken })
    }
}
