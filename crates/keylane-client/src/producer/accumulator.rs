//! The record accumulator: each partition's open batches, and the count of unacknowledged bytes. Callers and the sender
//! task share it under one lock.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use keylane_wire::{BatchBuilder, partition_for_key};
use slab::Slab;
use tokio::time::Instant;

use super::Delivery;
use super::batch::{BufferReservation, OpenBatch};
use super::delivery::Promise;
use super::failures::UnflushedFailures;
use super::message::Message;
use crate::cluster::{Cluster, TopicPin};
use crate::error::Phase;
use crate::{Error, ErrorKind, Partitioner, ProducerSettings, Result, TopicMetadata, TopicPartition};

/// Identifies a partition within one producer, until its topic is removed as idle.
pub(super) type QueueId = usize;

/// Why a record was not appended.
pub(super) enum AppendError {
    /// The metadata of the topic, or of the requested partition, is not loaded yet.
    UnknownMetadata,
    Full,
    Invalid(Error),
}

/// A partition's oldest batch.
#[derive(Clone, Copy)]
pub(super) struct OldestBatch {
    pub(super) created_at: Instant,
    pub(super) size: usize,
    /// When its `linger.ms` ends.
    pub(super) send_at: Instant,
    /// Whether more records can be appended to it.
    pub(super) can_grow: bool,
}

#[derive(Default)]
pub(super) struct RecordAccumulator {
    topics: BTreeMap<Arc<str>, TopicQueues>,
    queues: Slab<PartitionQueue>,
    /// The queues that hold batches.
    non_empty_queue_ids: BTreeSet<QueueId>,
    unacknowledged_bytes: usize,
    /// The serial numbers of the batches that have no final result.
    incomplete_serials: BTreeSet<u64>,
    next_serial: u64,
    /// Batches with a lower serial number do not linger.
    flush_below_serial: u64,
    initial_round_robin_index: usize,
    are_handles_dropped: bool,
    is_closed: bool,
}

struct TopicQueues {
    /// Indexed by partition. It keeps its length if the topic is recreated with fewer partitions.
    queue_ids: Vec<QueueId>,
    /// Zero while the topic is missing.
    partition_count: usize,
    /// The partitions that have a leader, for records that may go to any partition.
    available: Vec<usize>,
    round_robin_index: usize,
    /// When its metadata was loaded, or its newest batch was opened.
    used_at: Instant,
    /// `Running` once a write to the topic has succeeded.
    phase: Phase,
    _topic_pin: TopicPin,
}

struct PartitionQueue {
    partition: TopicPartition,
    batches: VecDeque<OpenBatch>,
    /// Lower than `batch.size` once the broker has rejected a batch as too large.
    limit_bytes: usize,
    last_size: usize,
    /// The size of all of `batches` but the last, which can still grow.
    full_batch_bytes: usize,
    has_leader: bool,
}

impl PartitionQueue {
    /// The memory that an append to this queue must leave free. A leaderless partition cannot drain, so it leaves as
    /// much as it holds to the other partitions.
    #[inline]
    fn get_reserved_bytes(&self) -> usize {
        if self.has_leader {
            return 0;
        }
        self.full_batch_bytes + self.batches.back().map_or(0, |batch| batch.builder.size())
    }
}

impl RecordAccumulator {
    pub(super) fn new(random: u64) -> Self {
        Self { initial_round_robin_index: random as u16 as usize, ..Self::default() }
    }

    /// Appends a record. Returns its delivery, and whether it opened a new batch.
    #[inline]
    pub(super) fn append(
        &mut self,
        message: &Message<'_>,
        timestamp_ms: i64,
        settings: &ProducerSettings,
        failures: &Arc<UnflushedFailures>,
    ) -> Result<(Delivery, bool), AppendError> {
        let Message { key, value, headers, .. } = *message;
        let topic_queues = self
            .topics
            .get_mut(message.topic)
            .filter(|topic_queues| topic_queues.partition_count > 0)
            .ok_or(AppendError::UnknownMetadata)?;
        let batch_bytes = settings.batch_bytes.min(settings.max_request_bytes);
        let size_after_append = |queue: &PartitionQueue| {
            let builder = &queue.batches.back()?.builder;
            Some(builder.size_after_append(timestamp_ms, key, value, headers))
                .filter(|size| *size <= batch_bytes.min(queue.limit_bytes))
        };
        let (queue_id, round_robin_index) =
            topic_queues.choose_partition(message, settings.partitioner, |queue_id| {
                size_after_append(&self.queues[queue_id]).is_some()
            })?;
        let queue = &mut self.queues[queue_id];
        let size = size_after_append(queue);
        let reserved_bytes = queue.get_reserved_bytes();
        let Some((batch, size)) = queue.batches.back_mut().zip(size) else {
            let delivery = self.open_batch(queue_id, message, timestamp_ms, settings, failures)?;
            if let Some(topic_queues) = self.topics.get_mut(message.topic) {
                topic_queues.round_robin_index = round_robin_index;
                topic_queues.used_at = Instant::now();
            }
            return Ok((delivery, true));
        };
        let growth = size - batch.builder.size();
        if self.unacknowledged_bytes + growth + reserved_bytes > settings.buffer_bytes {
            return Err(AppendError::Full);
        }
        self.unacknowledged_bytes += growth;
        topic_queues.round_robin_index = round_robin_index;
        let delivery = batch.promise.add_delivery(batch.builder.record_count(), failures);
        batch.builder.append(timestamp_ms, key, value, headers);
        Ok((delivery, false))
    }

    #[cold]
    fn open_batch(
        &mut self,
        queue_id: QueueId,
        message: &Message<'_>,
        timestamp_ms: i64,
        settings: &ProducerSettings,
        failures: &Arc<UnflushedFailures>,
    ) -> Result<Delivery, AppendError> {
        let Message { topic, key, value, headers, .. } = *message;
        let size = BatchBuilder::new().size_after_append(timestamp_ms, key, value, headers);
        let limit = settings.max_request_bytes.min(i32::MAX as usize / 2);
        let required_bytes = size + self.queues[queue_id].get_reserved_bytes();
        if self.is_closed {
            return Err(AppendError::Invalid(Error::closed()));
        } else if size > limit {
            let message = format!("a record of {size} bytes for {topic:?} is larger than max.request.size ({limit})");
            return Err(AppendError::Invalid(Error::new(ErrorKind::TooLarge, message).with_topic(topic)));
        } else if self.unacknowledged_bytes > 0 && self.unacknowledged_bytes + required_bytes > settings.buffer_bytes {
            // An empty accumulator accepts a record of any size, or that record could never be sent.
            return Err(AppendError::Full);
        }
        let queue = &mut self.queues[queue_id];
        let expected_size =
            queue.batches.back().map_or(queue.last_size, |full| full.builder.size()).min(settings.batch_bytes);
        let mut builder = BatchBuilder::with_capacity(size.max(expected_size));
        builder.append(timestamp_ms, key, value, headers);
        let mut promise = Promise::default();
        let delivery = promise.add_delivery(0, failures);
        queue.full_batch_bytes += queue.batches.back().map_or(0, |full| full.builder.size());
        queue.batches.push_back(OpenBatch { builder, promise, serial: self.next_serial, created_at: Instant::now() });
        self.non_empty_queue_ids.insert(queue_id);
        self.incomplete_serials.insert(self.next_serial);
        self.next_serial += 1;
        self.unacknowledged_bytes += size;
        Ok(delivery)
    }

    pub(super) fn add_topic(&mut self, topic: &TopicMetadata, topic_pin: TopicPin) {
        self.topics.entry(topic.name.clone()).or_insert_with(|| TopicQueues {
            queue_ids: Vec::new(),
            partition_count: 0,
            available: Vec::new(),
            round_robin_index: self.initial_round_robin_index,
            used_at: Instant::now(),
            phase: Phase::Starting,
            _topic_pin: topic_pin,
        });
        self.update_topic(topic);
    }

    fn update_topic(&mut self, topic: &TopicMetadata) {
        let Some(topic_queues) = self.topics.get_mut(&topic.name) else { return };
        for partition in topic.topic_partitions().into_iter().skip(topic_queues.queue_ids.len()) {
            topic_queues.queue_ids.push(self.queues.insert(PartitionQueue {
                partition,
                batches: VecDeque::new(),
                limit_bytes: usize::MAX,
                last_size: 0,
                full_batch_bytes: 0,
                has_leader: false,
            }));
        }
        for (queue_id, partition) in topic_queues.queue_ids.iter().zip(&topic.partitions) {
            self.queues[*queue_id].has_leader = partition.leader.is_some();
        }
        topic_queues.partition_count = topic.partitions.len();
        topic_queues.available =
            (0..topic_queues.partition_count).filter(|index| topic.partitions[*index].leader.is_some()).collect();
        if topic_queues.available.is_empty() {
            topic_queues.available.extend(0..topic_queues.partition_count);
        }
    }

    /// Applies new metadata: added partitions, lost leaders and deleted topics.
    pub(super) fn apply_metadata(&mut self, cluster: &Cluster) {
        for (name, topic) in &cluster.topics {
            match (self.topics.get_mut(name), topic) {
                (Some(_), Ok(topic)) => self.update_topic(topic),
                // The sender retries the batches until access is restored.
                (Some(topic_queues), Err(error))
                    if error.kind() == ErrorKind::Auth && topic_queues.phase == Phase::Running => {}
                (Some(topic_queues), Err(_)) => topic_queues.partition_count = 0,
                (None, _) => {}
            }
        }
    }

    pub(super) fn get_phase(&self, topic: &str) -> Phase {
        self.topics.get(topic).map_or(Phase::Starting, |topic_queues| topic_queues.phase)
    }

    pub(super) fn mark_written(&mut self, topic: &str) {
        if let Some(topic_queues) = self.topics.get_mut(topic) {
            topic_queues.phase = Phase::Running;
        }
    }

    pub(super) fn get_topic_count(&self) -> usize {
        self.topics.len()
    }

    /// Removes each topic that has had no new batch for `idle_timeout`, unless one of its partitions is queued here or
    /// `has_sealed_batches`. Returns the freed slots.
    pub(super) fn remove_idle_topics(
        &mut self,
        idle_timeout: Duration,
        has_sealed_batches: impl Fn(QueueId) -> bool,
    ) -> Vec<QueueId> {
        let mut freed_queue_ids = Vec::new();
        self.topics.retain(|_, topic_queues| {
            let is_in_use = topic_queues.used_at.elapsed() < idle_timeout
                || topic_queues
                    .queue_ids
                    .iter()
                    .any(|queue_id| self.non_empty_queue_ids.contains(queue_id) || has_sealed_batches(*queue_id));
            if !is_in_use {
                freed_queue_ids.append(&mut topic_queues.queue_ids);
            }
            is_in_use
        });
        for queue_id in &freed_queue_ids {
            self.queues.remove(*queue_id);
        }
        freed_queue_ids
    }

    pub(super) fn list_non_empty_queues(&self) -> impl Iterator<Item = (QueueId, &TopicPartition)> {
        self.non_empty_queue_ids.iter().map(|queue_id| (*queue_id, &self.queues[*queue_id].partition))
    }

    pub(super) fn get_oldest_batch(&self, queue_id: QueueId, linger: Duration) -> Option<OldestBatch> {
        let batches = &self.queues[queue_id].batches;
        let OpenBatch { builder, serial, created_at, .. } = batches.front()?;
        let can_grow = batches.len() == 1;
        let is_lingering = can_grow && *serial >= self.flush_below_serial;
        Some(OldestBatch {
            created_at: *created_at,
            size: builder.size(),
            send_at: if is_lingering { *created_at + linger } else { *created_at },
            can_grow,
        })
    }

    pub(super) fn take_oldest_batch(&mut self, queue_id: QueueId) -> Option<OpenBatch> {
        let queue = &mut self.queues[queue_id];
        let batch = queue.batches.pop_front()?;
        queue.last_size = batch.builder.size();
        if queue.batches.is_empty() {
            self.non_empty_queue_ids.remove(&queue_id);
        } else {
            queue.full_batch_bytes -= queue.last_size;
        }
        Some(batch)
    }

    /// Limits a partition's later batches to `limit_bytes`, after a larger one was rejected.
    pub(super) fn lower_batch_limit(&mut self, queue_id: QueueId, limit_bytes: usize) {
        let queue = &mut self.queues[queue_id];
        queue.limit_bytes = queue.limit_bytes.min(limit_bytes);
    }

    /// Releases the memory of a completed batch, once all parts of it have completed.
    pub(super) fn release(&mut self, reservation: Arc<BufferReservation>) {
        if let Some(BufferReservation { serial, bytes }) = Arc::into_inner(reservation) {
            self.incomplete_serials.remove(&serial);
            self.unacknowledged_bytes -= bytes;
        }
    }

    /// Makes every existing batch due immediately. Returns the serial number to pass to [`get_flush_result`](Self::get_flush_result).
    pub(super) fn begin_flush(&mut self) -> u64 {
        self.flush_below_serial = self.next_serial;
        self.next_serial
    }

    /// `Ok` once all batches below `end_serial` have completed, an error if they never will, and otherwise `None`.
    pub(super) fn get_flush_result(&mut self, end_serial: u64) -> Option<Result<()>> {
        match self.incomplete_serials.first() {
            Some(oldest) if *oldest < end_serial => self.is_closed.then(|| Err(Error::closed())),
            _ => Some(Ok(())),
        }
    }

    /// Records that the last producer handle was dropped.
    pub(super) fn mark_handles_dropped(&mut self) {
        self.begin_flush();
        self.are_handles_dropped = true;
    }

    pub(super) fn is_finished(&self) -> bool {
        self.are_handles_dropped && self.incomplete_serials.is_empty()
    }

    /// Records that the sender task has ended, and returns the unsent batches.
    pub(super) fn close(&mut self) -> Vec<OpenBatch> {
        self.is_closed = true;
        self.queues.iter_mut().flat_map(|(_, queue)| queue.batches.drain(..)).collect()
    }
}

impl TopicQueues {
    /// Returns the queue for `message` and the next round-robin index, which the caller stores only after a successful
    /// append.
    #[inline]
    fn choose_partition(
        &self,
        message: &Message<'_>,
        partitioner: Partitioner,
        has_capacity: impl Fn(QueueId) -> bool,
    ) -> Result<(QueueId, usize), AppendError> {
        let queue_ids = &self.queue_ids[..self.partition_count];
        let select_at = |round_robin_index: usize| {
            (queue_ids[self.available[round_robin_index % self.available.len()]], round_robin_index)
        };
        Ok(match (message.partition, message.key, partitioner) {
            (Some(partition), ..) => (
                *usize::try_from(partition)
                    .ok()
                    .and_then(|index| queue_ids.get(index))
                    .ok_or(AppendError::UnknownMetadata)?,
                self.round_robin_index,
            ),
            (None, Some(key), Partitioner::Sticky | Partitioner::RoundRobinKeyless) => {
                (queue_ids[partition_for_key(key, queue_ids.len() as i32) as usize], self.round_robin_index)
            }
            (None, None, Partitioner::Sticky) if has_capacity(select_at(self.round_robin_index).0) => {
                select_at(self.round_robin_index)
            }
            _ => select_at(self.round_robin_index.wrapping_add(1)),
        })
    }
}
