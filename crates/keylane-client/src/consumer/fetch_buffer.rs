//! A consumer's partitions and their fetcher. Partitions are served round-robin, so a backlog in one delays no other.

use std::cmp::min_by_key;
use std::task::{Context, Poll};

use keylane_core::TopicPartition;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::partition::Partition;
use super::record::{RecordSlice, ReturnedSlices};
use super::{Change, Record, Records};
use crate::fetch::{BufferPool, FetchEvent, Fetcher};
use crate::group::AssignmentId;
use crate::partition_reader::{READ_AHEAD_BYTES, UNUSED_INPUT_TIMEOUT};
use crate::{Client, Error, ErrorKind, MoveReason, Position, Result};

/// Fetching keeps less than this in buffers, apart from the decoded batches. Any excess is pinned by the caller's
/// records.
const MAX_SHARED_BYTES: usize = 4 * READ_AHEAD_BYTES;

pub(super) struct FetchBuffer {
    client: Client,
    fetcher: Fetcher,
    events: mpsc::UnboundedReceiver<FetchEvent>,
    /// Sorted by name.
    partitions: Vec<Partition>,
    /// The index of the partition that is currently served.
    current_index: usize,
    pool: BufferPool,
    /// Whether each record is copied out of its buffer, so that the records which the caller keeps pin no more buffers.
    is_copying: bool,
    returned: ReturnedSlices,
    last_generation: u64,
}

impl FetchBuffer {
    pub(super) fn new(client: &Client) -> Self {
        let pool = BufferPool::new(READ_AHEAD_BYTES);
        let (fetcher, events) = Fetcher::new(client, pool.clone(), READ_AHEAD_BYTES);
        FetchBuffer {
            client: client.clone(),
            fetcher,
            events,
            partitions: Vec::new(),
            current_index: 0,
            pool,
            is_copying: false,
            returned: ReturnedSlices::default(),
            last_generation: 0,
        }
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = &Partition> {
        self.partitions.iter()
    }

    fn search_partition(&self, name: &TopicPartition) -> Result<usize, usize> {
        self.partitions.binary_search_by(|partition| partition.name().cmp(name))
    }

    fn get_index(&self, name: &TopicPartition) -> Result<usize> {
        self.search_partition(name).map_err(|_| {
            Error::new(ErrorKind::NotOwner, format!("{name} is not assigned to this consumer")).with_partition(name)
        })
    }

    pub(super) fn get(&self, name: &TopicPartition) -> Result<&Partition> {
        Ok(&self.partitions[self.get_index(name)?])
    }

    /// The position of `partition`, including the slices that were returned since the last poll.
    pub(super) fn get_position(&self, partition: &Partition) -> Position {
        let mut position = partition.get_position();
        for slice in self.returned.lock().iter().filter(|slice| slice.block.generation == partition.generation) {
            position = min_by_key(position, slice.get_start_position(), |position| position.offset);
        }
        position
    }

    /// Restores the slices that remained in a dropped `Records` to their partitions.
    pub(super) fn restore_returned_slices(&mut self) {
        let returned = std::mem::take(&mut *self.returned.lock());
        for slice in returned {
            if let Ok(index) = self.search_partition(&slice.block.partition) {
                self.partitions[index].restore_slice(slice);
            }
        }
    }

    pub(super) fn get_buffer_bytes(&self) -> usize {
        self.pool.live_bytes()
    }

    /// Whether the caller's records pin buffers. The buffer of a decoded batch is at most twice the batch's size.
    fn has_pinned_buffers(&self) -> bool {
        let Some(excess) = self.pool.live_bytes().checked_sub(MAX_SHARED_BYTES) else { return false };
        excess > 2 * self.partitions.iter().map(Partition::get_decoded_bytes).sum::<usize>()
    }

    /// Returns those of `names` that are in the buffer.
    pub(super) fn filter_present(&self, mut names: Vec<TopicPartition>) -> Vec<TopicPartition> {
        names.retain(|name| self.search_partition(name).is_ok());
        names
    }

    pub(super) fn add(&mut self, name: TopicPartition, position: Position, assignment: AssignmentId) {
        self.last_generation += 1;
        let mut partition = Partition::new(name, position, assignment, self.last_generation);
        partition.refresh_topic_identity(&self.client);
        partition.start(&self.fetcher);
        match self.search_partition(partition.name()) {
            Ok(index) => self.partitions[index] = partition,
            Err(index) => self.partitions.insert(index, partition),
        }
    }

    /// Removes the partitions `names`, and returns those that were in the buffer.
    pub(super) fn remove(&mut self, names: impl IntoIterator<Item = TopicPartition>) -> Vec<TopicPartition> {
        let mut removed = Vec::new();
        for name in names {
            if let Ok(index) = self.search_partition(&name) {
                self.partitions.remove(index).stop(&self.fetcher);
                removed.push(name);
            }
        }
        removed
    }

    pub(super) fn seek(&mut self, name: &TopicPartition, position: Position) -> Result<()> {
        let index = self.get_index(name)?;
        let partition = &mut self.partitions[index];
        partition.stop(&self.fetcher);
        self.last_generation += 1;
        partition.set_position(position, self.last_generation);
        partition.refresh_topic_identity(&self.client);
        partition.start(&self.fetcher);
        Ok(())
    }

    pub(super) fn pause(&mut self, name: &TopicPartition) -> Result<()> {
        let index = self.get_index(name)?;
        self.partitions[index].paused_since.get_or_insert_with(Instant::now);
        Ok(())
    }

    pub(super) fn resume(&mut self, name: &TopicPartition) -> Result<()> {
        let index = self.get_index(name)?;
        self.partitions[index].paused_since = None;
        self.partitions[index].start(&self.fetcher);
        Ok(())
    }

    pub(super) fn discard_paused_input(&mut self, now: Instant) {
        for partition in &mut self.partitions {
            if partition.paused_since.is_some_and(|since| since + UNUSED_INPUT_TIMEOUT <= now) {
                partition.stop(&self.fetcher);
            }
        }
    }

    /// Ready with a partition's offset reset or error, or with `None` once the current partition has records.
    pub(super) fn poll_ready(&mut self, context: &mut Context<'_>, now: Instant) -> Poll<Result<Option<Change>>> {
        while let Poll::Ready(event) = self.events.poll_recv(context) {
            let event = event.ok_or_else(Error::closed)?;
            if let Ok(index) = self.search_partition(&event.partition) {
                let partition = &mut self.partitions[index];
                if partition.reader.topic_identity().is_none() {
                    partition.refresh_topic_identity(&self.client);
                }
                partition.reader.receive(event, now);
            }
        }
        self.is_copying = self.has_pinned_buffers();
        for _ in 0..self.partitions.len() {
            self.current_index = self.get_next_index();
            let partition = &mut self.partitions[self.current_index];
            if partition.decode_next_block() {
                return Poll::Ready(Ok(None));
            }
            if let Some(change) = partition.take_change(&self.fetcher)? {
                if matches!(change, Change::Moved { reason: MoveReason::Recreated, .. }) {
                    partition.refresh_topic_identity(&self.client);
                }
                return Poll::Ready(Ok(Some(change)));
            }
        }
        Poll::Pending
    }

    fn get_next_index(&self) -> usize {
        if self.current_index + 1 < self.partitions.len() { self.current_index + 1 } else { 0 }
    }

    /// Takes the next decoded record of the current partition.
    #[inline]
    pub(super) fn take_record(&mut self) -> Option<Record> {
        let RecordSlice { block, range } =
            self.partitions.get_mut(self.current_index)?.take_records(1, self.is_copying)?;
        Some(Record { block, index: range.start })
    }

    /// Takes up to `max_count` records, from the current partition first and then from the following ones.
    pub(super) fn take_records(&mut self, mut max_count: usize) -> Records {
        let (mut slices, mut bytes) = (Vec::new(), 0);
        for index in (self.current_index..self.partitions.len()).chain(0..self.current_index) {
            let partition = &mut self.partitions[index];
            // Limits the bytes that one poll decompresses, however high `max.poll.records` is.
            while max_count > 0
                && bytes < READ_AHEAD_BYTES
                && partition.decode_next_block()
                && let Some(slice) = partition.take_records(max_count, self.is_copying)
            {
                max_count -= slice.range.len();
                bytes += slice.block.decoded.buffer.len();
                slices.push(slice);
            }
            if max_count == 0 || bytes >= READ_AHEAD_BYTES {
                self.current_index = index;
                break;
            }
        }
        Records::new(slices, self.returned.clone())
    }
}
