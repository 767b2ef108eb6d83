//! The consuming side of one partition's fetch cursor. It holds state only: it has no task, lock or clock.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use keylane_core::TopicPartition;
use keylane_core::position::{MoveReason, Position};
use tokio::time::Instant;

use crate::error::Error;
use crate::fetch::{CompletedFetch, CursorId, FetchCommand, FetchEvent, FetchEventKind};

/// The most that one [`Fetcher`](crate::fetch::Fetcher) reads ahead, over all of its partitions.
pub const READ_AHEAD_BYTES: usize = 8 << 20;
/// Queued input holds fetch budget that other partitions need, so unused input is discarded after this long.
pub const UNUSED_INPUT_TIMEOUT: Duration = Duration::from_secs(1);

/// One entry of a [`PartitionReader`]'s queue. Entries must be processed in order.
#[derive(Debug)]
pub enum Input {
    /// Record batches, of which at least one is not decoded yet.
    Data(CompletedFetch),
    /// The position was no longer in the log, and the cursor was reset.
    Moved {
        /// The offset before the reset.
        from: i64,
        /// The position at which the next input starts.
        to: Position,
        /// What happened to the log.
        reason: MoveReason,
    },
    /// The cursor has ended. No input follows.
    Failed(Error),
}

impl Input {
    /// The offsets from where it starts to where the next input starts.
    fn get_offsets(&self) -> Option<(i64, i64)> {
        match self {
            Self::Data(fetch) => Some((fetch.decoded_offset(), fetch.next_offset())),
            Self::Moved { from, to, .. } => Some((*from, to.offset)),
            Self::Failed(_) => None,
        }
    }

    /// Whether it only covers offsets below `offset`. A truncation, a recreation and a failure must never be skipped.
    fn ends_before(&self, offset: i64) -> bool {
        match self {
            Self::Data(fetch) => fetch.next_offset() <= offset,
            Self::Moved { to, reason, .. } => *reason == MoveReason::Retention && to.offset <= offset,
            Self::Failed(_) => false,
        }
    }
}

/// An [`Input`] that was taken from the queue. It can be decoded on any thread, and then be
/// [returned](PartitionReader::push_front).
#[derive(Debug)]
pub struct QueuedInput {
    /// The input.
    pub input: Input,
    received_at: Instant,
    generation: u64,
}

/// Reads one partition through a [`Fetcher`](crate::fetch::Fetcher), and queues the input until its owner decodes it.
///
/// The owner passes each [`FetchEvent`] of the partition to [`receive`](Self::receive), and each [`FetchCommand`] that
/// the reader returns to the fetcher. Dropping a reader does not stop its cursor: call [`stop`](Self::stop) first.
#[derive(Debug)]
pub struct PartitionReader {
    partition: TopicPartition,
    topic_identity: Option<[u8; 16]>,
    cursor: Option<CursorId>,
    /// Incremented whenever the queue is cleared, so that input taken before that is not put back.
    generation: u64,
    queue: VecDeque<QueuedInput>,
    /// The offset at which the cursor's next input starts. `None` before the first start and after a discard.
    fetch_offset: Option<i64>,
    end_offset: Option<i64>,
}

impl PartitionReader {
    /// A stopped reader. See [`set_topic_identity`](Self::set_topic_identity) for `topic_identity`.
    pub fn new(partition: TopicPartition, topic_identity: Option<[u8; 16]>) -> Self {
        Self {
            partition,
            topic_identity,
            cursor: None,
            generation: 0,
            queue: VecDeque::new(),
            fetch_offset: None,
            end_offset: None,
        }
    }

    /// The partition that it reads.
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The topic that its positions belong to.
    pub fn topic_identity(&self) -> Option<[u8; 16]> {
        self.topic_identity
    }

    /// Sets the topic that its positions belong to, as `Client::get_topic_identity` returned it. If the topic has been
    /// recreated since, the next [`start`](Self::start) yields [`Input::Moved`].
    pub fn set_topic_identity(&mut self, topic_identity: Option<[u8; 16]>) {
        self.topic_identity = topic_identity;
    }

    /// The log end offset for the isolation level, as of the latest response. It survives a restart.
    pub fn end_offset(&self) -> Option<i64> {
        self.end_offset
    }

    /// Whether it was started and not stopped since.
    pub fn is_fetching(&self) -> bool {
        self.cursor.is_some()
    }

    /// Discards the queue, and returns the command that fetches from `position`. Events of earlier cursors are ignored
    /// from now on.
    pub fn start(&mut self, position: Position) -> FetchCommand {
        let (command, cursor) = FetchCommand::start(&self.partition, position, self.topic_identity);
        self.clear_queue();
        self.fetch_offset = Some(position.offset);
        self.cursor = Some(cursor);
        command
    }

    /// Keeps the queue, and returns the command that stops fetching, unless the reader is stopped already.
    #[must_use]
    pub fn stop(&mut self) -> Option<FetchCommand> {
        self.cursor.take()?;
        Some(FetchCommand::stop(&self.partition))
    }

    /// As [`stop`](Self::stop), but it discards the queue, which returns its bytes to the fetcher's budget.
    #[must_use]
    pub fn stop_and_discard(&mut self) -> Option<FetchCommand> {
        self.clear_queue();
        self.fetch_offset = None;
        self.stop()
    }

    fn clear_queue(&mut self) {
        self.queue.clear();
        self.generation += 1;
    }

    /// Queues the input of `event`, and returns it. Returns `None` for an event of another cursor, and for one that
    /// only updates the [`end_offset`](Self::end_offset).
    pub fn receive(&mut self, event: FetchEvent, now: impl Into<Instant>) -> Option<&Input> {
        if self.cursor != Some(event.cursor) {
            return None;
        }
        let input = match event.kind {
            FetchEventKind::LogRange { end_offset, .. } => {
                self.end_offset = Some(end_offset);
                return None;
            }
            FetchEventKind::Data(fetch) => {
                self.end_offset = Some(fetch.end_offset());
                Input::Data(fetch)
            }
            FetchEventKind::Moved { from, to, reason } => Input::Moved { from, to, reason },
            FetchEventKind::Failed(error) => Input::Failed(error),
        };
        if let Some((_, next_offset)) = input.get_offsets() {
            self.fetch_offset = Some(next_offset);
        }
        self.queue.push_back(QueuedInput { input, received_at: now.into(), generation: self.generation });
        self.queue.back().map(|queued| &queued.input)
    }

    /// The oldest input.
    pub fn front(&self) -> Option<&Input> {
        self.queue.front().map(|queued| &queued.input)
    }

    /// Takes the oldest input. Take no other until this one is fully processed or returned.
    pub fn pop_front(&mut self) -> Option<QueuedInput> {
        self.queue.pop_front()
    }

    /// Returns what is left of an input from [`pop_front`](Self::pop_front). It is dropped if it is fully decoded, or
    /// is not [current](Self::is_current).
    pub fn push_front(&mut self, queued: QueuedInput) {
        let is_exhausted = matches!(&queued.input, Input::Data(fetch) if fetch.is_exhausted());
        if self.is_current(&queued) && !is_exhausted {
            self.queue.push_front(queued);
        }
    }

    /// Whether the reader has been neither restarted nor discarded since `queued` was taken.
    pub fn is_current(&self, queued: &QueuedInput) -> bool {
        queued.generation == self.generation
    }

    /// The offsets that can be reached without a restart: from the start of the oldest queued input to the start of
    /// the cursor's next input. `None` before the first start and after a discard.
    pub fn get_buffered_offsets(&self) -> Option<RangeInclusive<i64>> {
        let fetch_offset = self.fetch_offset?;
        let front_offsets = self.front().and_then(Input::get_offsets);
        Some(front_offsets.map_or(fetch_offset, |(start_offset, _)| start_offset)..=fetch_offset)
    }

    /// Drops the leading data and retention gaps that end at or before `offset`.
    pub fn skip_to(&mut self, offset: i64) {
        while self.queue.pop_front_if(|queued| queued.input.ends_before(offset)).is_some() {}
    }

    /// Whether the oldest input arrived at least [`UNUSED_INPUT_TIMEOUT`] before `now`.
    pub fn has_expired_input(&self, now: impl Into<Instant>) -> bool {
        self.queue.front().is_some_and(|queued| queued.received_at + UNUSED_INPUT_TIMEOUT <= now.into())
    }
}
