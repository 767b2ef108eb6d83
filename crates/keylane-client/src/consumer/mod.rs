//! The low-level consumer, for programs that want their own loop.
//!
//! Fetching and heartbeats run in the background. All state that the caller can observe changes only inside a poll, as
//! in Java: partitions are assigned and revoked there, and automatic commits cover only the records that earlier polls
//! returned and that the caller has dropped.

mod commit;
mod fetch_buffer;
mod membership;
mod partition;
mod record;
mod returned_records;
mod role;
mod starter;

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use keylane_core::TopicPartition;
pub use keylane_wire::Headers;
use tokio::time::{Instant, Sleep, sleep};

use self::commit::Committer;
pub use self::commit::PendingCommit;
use self::fetch_buffer::FetchBuffer;
use self::membership::{Membership, MembershipEvent};
pub use self::record::{Change, Record, Records};
use self::role::Role;
use self::starter::{PartitionStarter, StartSource, StartedPartitions};
use crate::group::{AssignmentId, Offsets, Subscription, get_first_start_spec};
use crate::{Client, Error, ErrorKind, OffsetSpec, Position, Result};

const MAX_TIMER_INTERVAL: Duration = Duration::from_millis(500);

/// Reads records in the caller's own loop, with [`poll`](Self::poll) or as a `Stream`.
///
/// It uses the client's settings. End it with [`close`](Self::close): dropping it is equivalent to a crash, with no
/// final commit and no LeaveGroup request.
pub struct Consumer {
    client: Client,
    buffer: FetchBuffer,
    starter: PartitionStarter,
    role: Role,
    /// Wakes a waiting poll for the periodic work.
    timer: Pin<Box<Sleep>>,
    committer: Committer,
    /// How many more records the stream yields before it handles group events and timers again.
    stream_budget: usize,
    /// Set once the membership has failed permanently.
    failure: Option<Error>,
}

impl Consumer {
    /// Joins the group `group.id`, and reads the partitions of `subscription` that are assigned to it.
    pub fn subscribe(client: &Client, subscription: Subscription) -> Result<Self> {
        if client.settings().group.id.is_empty() {
            return Err(Error::invalid_settings("subscribing needs a group.id; set one, or assign partitions instead"));
        }
        Ok(Self::new(client, Role::Subscribed(Box::new(Membership::join(client, subscription)))))
    }

    /// Reads `partitions` without joining a group: from the commits of `group.id`, or else by `auto.offset.reset`.
    ///
    /// A partition whose start cannot be looked up yet, such as one without a leader, delays no other. A later poll
    /// reports it as [`Change::Assigned`].
    pub async fn assign(client: &Client, partitions: &[TopicPartition]) -> Result<Self> {
        let mut consumer = Self::assign_at(client, []);
        let source = if let Role::Assigned(offsets) = &consumer.role {
            StartSource::Offsets(offsets.clone())
        } else {
            let no_start = "without a group.id there is no offset to start from, and auto.offset.reset is none";
            let spec = get_first_start_spec(client.settings().group.auto_offset_reset);
            StartSource::Log(spec.ok_or_else(|| Error::new(ErrorKind::NoOffset, no_start))?)
        };
        let started = consumer.starter.add_and_wait(source, partitions).await?;
        consumer.start_partitions(started)?;
        Ok(consumer)
    }

    /// Reads each partition from the given offset, without joining a group. A missing topic is retried until it exists.
    pub fn assign_at(client: &Client, starts: impl IntoIterator<Item = (TopicPartition, i64)>) -> Self {
        let group = &client.settings().group.id;
        let role = if group.is_empty() { Role::NoGroup } else { Role::Assigned(Offsets::new(client, group)) };
        let mut consumer = Self::new(client, role);
        for (partition, offset) in starts {
            consumer.buffer.add(partition, Position::at(offset), AssignmentId::NONE);
        }
        consumer
    }

    fn new(client: &Client, role: Role) -> Self {
        Consumer {
            client: client.clone(),
            buffer: FetchBuffer::new(client),
            starter: PartitionStarter::new(client),
            role,
            timer: Box::pin(sleep(Duration::ZERO)),
            committer: Committer::new(client),
            stream_budget: 0,
            failure: None,
        }
    }

    /// Starts fetching the partitions, and returns their names.
    fn start_partitions(&mut self, started: StartedPartitions) -> Result<Vec<TopicPartition>> {
        let mut names = Vec::new();
        for (partition, position, state) in started {
            self.buffer.add(partition.clone(), position, state.assignment);
            if state.is_paused {
                self.buffer.pause(&partition)?;
            }
            names.push(partition);
        }
        Ok(names)
    }

    /// Returns up to `max.poll.records` records as soon as there are any, or a [`Change`], or nothing after `timeout`.
    ///
    /// It is cancel-safe: no record is lost. An error in one partition pauses that partition at the failing offset, and
    /// the others continue. A group error is permanent, and every later poll returns it again.
    pub async fn poll(&mut self, timeout: Duration) -> Result<Records> {
        let max_count = self.get_max_poll_records();
        match tokio::time::timeout(timeout, std::future::poll_fn(|context| self.poll_ready(context))).await {
            Ok(Ok(None)) => Ok(self.buffer.take_records(max_count)),
            Ok(Ok(Some(change))) => Ok(Records::from(change)),
            Ok(Err(error)) => Err(error),
            Err(_) => Ok(Records::default()),
        }
    }

    fn get_max_poll_records(&self) -> usize {
        self.client.settings().group.max_poll_records.max(1)
    }

    /// The partitions that it currently reads, sorted.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.buffer.partitions().map(|partition| partition.name().clone()).collect()
    }

    /// The partitions that are assigned but have no start position yet, sorted.
    pub fn get_starting_partitions(&self) -> Vec<TopicPartition> {
        self.starter.partitions.keys().cloned().collect()
    }

    /// Whether a poll has received the group's assignment, even an empty one. Always true for a manual assignment.
    pub fn has_joined(&self) -> bool {
        match &self.role {
            Role::Subscribed(membership) => membership.has_joined,
            Role::NoGroup | Role::Assigned(_) => true,
        }
    }

    /// The lowest position at which the next returned record can be. This is what [`commit`](Self::commit) stores.
    pub fn position(&self, partition: &TopicPartition) -> Result<Position> {
        Ok(self.buffer.get_position(self.buffer.get(partition)?))
    }

    /// How many offsets lie between the position and the end of the log as of the latest fetch, if there was one.
    pub fn lag(&self, partition: &TopicPartition) -> Result<Option<i64>> {
        let partition = self.buffer.get(partition)?;
        Ok(partition.reader.end_offset().map(|end| (end - self.buffer.get_position(partition).offset).max(0)))
    }

    /// Continues `partition` at `offset`. A paused partition stays paused.
    pub fn seek(&mut self, partition: &TopicPartition, offset: i64) -> Result<()> {
        if offset < 0 {
            return Err(Error::invalid_settings(format!("cannot seek {partition} to {offset}: offsets start at 0")));
        }
        match self.starter.partitions.remove_entry(partition) {
            Some((partition, state)) => self.start_partitions(vec![(partition, Position::at(offset), state)]).map(drop),
            None => self.buffer.seek(partition, Position::at(offset)),
        }
    }

    /// Continues each of `partitions` at the offset that `spec` specifies: the start, the end or a timestamp.
    pub async fn seek_to(&mut self, partitions: &[TopicPartition], spec: OffsetSpec) -> Result<()> {
        for partition in partitions.iter().filter(|partition| !self.starter.partitions.contains_key(partition)) {
            self.buffer.get(partition)?;
        }
        let offsets = self.client.list_offsets(partitions, spec).require_all().await?;
        for (partition, offset) in partitions.iter().zip(offsets) {
            self.seek(partition, offset)?;
        }
        Ok(())
    }

    /// Returns no records of `partition` until it is resumed. A revocation clears the pause.
    pub fn pause(&mut self, partition: &TopicPartition) -> Result<()> {
        let Some(starting) = self.starter.partitions.get_mut(partition) else { return self.buffer.pause(partition) };
        starting.is_paused = true;
        Ok(())
    }

    /// Resumes a paused `partition`.
    pub fn resume(&mut self, partition: &TopicPartition) -> Result<()> {
        let Some(starting) = self.starter.partitions.get_mut(partition) else { return self.buffer.resume(partition) };
        starting.is_paused = false;
        Ok(())
    }

    /// The paused partitions, sorted.
    pub fn paused(&self) -> Vec<TopicPartition> {
        let paused = self.buffer.partitions().filter(|partition| partition.is_paused());
        paused.map(|partition| partition.name().clone()).collect()
    }

    /// The size of the fetch buffers in memory: those read ahead, and those that returned records still share.
    pub fn get_buffer_bytes(&self) -> usize {
        self.buffer.get_buffer_bytes()
    }

    /// Commits the position of every partition, and waits for the result.
    pub async fn commit(&mut self) -> Result<()> {
        self.commit_async().await
    }

    /// Commits the position of every partition in the background. Commits are applied in the order of the calls.
    pub fn commit_async(&self) -> PendingCommit {
        let partitions = self.buffer.partitions();
        self.commit_offsets(partitions.map(|partition| (partition.name().clone(), self.buffer.get_position(partition))))
    }

    /// Commits the given positions in the background, such as a record's [`next_position`](Record::next_position).
    pub fn commit_offsets(&self, positions: impl IntoIterator<Item = (TopicPartition, Position)>) -> PendingCommit {
        self.committer.commit_offsets(&self.role, &self.buffer, positions)
    }

    /// Commits if `enable.auto.commit` is on, waits for all earlier commits, and leaves the group.
    pub async fn close(mut self) -> Result<()> {
        self.starter.clear();
        self.buffer.restore_returned_slices();
        let committed = self.committer.commit_before_release(&self.role, &self.buffer, &self.assignment()).await;
        self.role.flush_commits(None).await;
        let leave_result = match &self.role {
            Role::Subscribed(membership) => membership.member.leave().await,
            Role::NoGroup | Role::Assigned(_) => Ok(()),
        };
        keylane_log::flush().await;
        committed.and(leave_result)
    }

    /// Ready with a change to report, or with `None` once the fetch buffer has records.
    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Change>>> {
        self.stream_budget = 0;
        if let Some(failure) = &self.failure {
            return Poll::Ready(Err(failure.clone()));
        }
        let now = Instant::now();
        self.buffer.restore_returned_slices();
        if let Poll::Ready(change) = self.poll_group(context, now) {
            return Poll::Ready(change.map(Some));
        }
        if let Poll::Ready(started) = self.starter.poll_started(context) {
            return Poll::Ready(Ok(Some(Change::Assigned(self.start_partitions(started?)?))));
        }
        self.run_periodic_work(context, now);
        match &self.role {
            // Either the partitions are about to be reported as lost, or the lease is valid again at a later timer
            // tick.
            Role::Subscribed(membership) if !membership.may_read(now) => Poll::Pending,
            _ => self.buffer.poll_ready(context, now),
        }
    }

    fn run_periodic_work(&mut self, context: &mut Context<'_>, now: Instant) {
        let settings = &self.client.settings().group;
        if self.timer.deadline() <= now {
            let interval = MAX_TIMER_INTERVAL.min(settings.max_poll_interval / 10).min(settings.auto_commit_interval);
            self.timer.as_mut().reset(now + interval.max(Duration::from_millis(1)));
            self.buffer.discard_paused_input(now);
        }
        if self.timer.as_mut().poll(context).is_ready() {
            context.waker().wake_by_ref();
        }
        self.committer.commit_if_due(&self.role, &self.buffer, now);
    }

    fn poll_group(&mut self, context: &mut Context<'_>, now: Instant) -> Poll<Result<Change>> {
        loop {
            let Role::Subscribed(membership) = &mut self.role else { return Poll::Pending };
            let change = match ready!(membership.poll_event(context, now)) {
                MembershipEvent::Assigned(partitions, assignment) => {
                    self.starter.add(StartSource::Member(membership.member.clone()), partitions, assignment);
                    continue;
                }
                MembershipEvent::Revoking(partitions) => {
                    self.starter.remove(&partitions);
                    Change::Revoking(self.buffer.filter_present(partitions))
                }
                MembershipEvent::Revoked(partitions, guard) => {
                    let committed = self.committer.commit_before_release(&self.role, &self.buffer, &partitions);
                    self.buffer.remove(partitions);
                    self.client.spawn(async move {
                        // A failure has been logged, and keeping the partitions would not fix it.
                        let _ = committed.await;
                        drop(guard);
                    });
                    continue;
                }
                MembershipEvent::Lost(partitions) => {
                    self.starter.remove(&partitions);
                    Change::Lost(self.buffer.remove(partitions))
                }
                MembershipEvent::PollTimeoutExpired => {
                    self.starter.clear();
                    Change::Lost(self.buffer.remove(self.assignment()))
                }
                MembershipEvent::Failed(error) => return Poll::Ready(Err(self.failure.insert(error).clone())),
            };
            if !matches!(&change, Change::Revoking(all) | Change::Lost(all) if all.is_empty()) {
                return Poll::Ready(Ok(change));
            }
        }
    }
}

/// Yields the same records as [`Consumer::poll`] one at a time, and skips each [`Change`].
///
/// The position advances with each record. The stream ends only after it has yielded a permanent group error.
impl futures_util::Stream for Consumer {
    type Item = Result<Record>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        loop {
            if this.stream_budget > 0
                && let Some(record) = this.buffer.take_record()
            {
                this.stream_budget -= 1;
                return Poll::Ready(Some(Ok(record)));
            }
            if this.failure.is_some() {
                return Poll::Ready(None);
            }
            if ready!(this.poll_ready(context))?.is_none() {
                this.stream_budget = this.get_max_poll_records();
            }
        }
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("group_id", &self.client.settings().group.id)
            .field("assignment", &self.assignment())
            .finish_non_exhaustive()
    }
}
