//! Commits checkpoints. Each partition has one commit in flight at a time, so a later one never lands first, and a
//! partition whose commit is retried delays no other.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use keylane_client::internal::Member;
use keylane_client::{Commit, Error, ErrorKind, Position, Result};
use keylane_core::TopicPartition;
use keylane_core::progress::{DEFAULT_LIMIT_CHARS, Fingerprint};
use keylane_core::scheduler::PartitionHandle;
use parking_lot::Mutex;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep, timeout};

use crate::listener::CommitMode;
use crate::runtime::effect::AssignmentKey;
use crate::runtime::shared::Shared;
use crate::runtime::source::{Checkpoint, RowCheckpoint};
use crate::runtime::state::ListenerState;
use crate::table::Offset;

/// Every group of the cluster shares the offsets topic.
const MAX_BYTES_PER_SECOND: f64 = 64.0 * 1024.0;
/// What a partition adds to a commit besides its metadata.
const PARTITION_OVERHEAD_BYTES: usize = 24;
/// The offsets of an idle partition expire unless they are committed again.
const REFRESH_INTERVAL: Duration = Duration::from_secs(3600);
/// When commits are triggered by a count, progress waits for one for at most this long.
const MAX_COUNT_WAIT: Duration = Duration::from_secs(5);
const RETRY_DELAY: Duration = Duration::from_millis(250);
/// The next round starts after this time even if some commits of the last are still being retried.
const MAX_ROUND_DURATION: Duration = Duration::from_secs(1);

pub(super) struct Committer {
    shared: Arc<Shared>,
    members: Arc<[Member]>,
    /// The longest metadata that the broker is assumed to accept.
    limit_chars: AtomicUsize,
    /// A partition's lock exists while one of its commits is in flight or waiting.
    partition_locks: Mutex<BTreeMap<PartitionHandle, Weak<tokio::sync::Mutex<()>>>>,
}

struct Snapshot {
    handle: PartitionHandle,
    partition: TopicPartition,
    assignment: AssignmentKey,
    checkpoint: Checkpoint,
    /// Whether it may differ from the last commit that was stored.
    has_changes: bool,
    /// Whether this is the first snapshot to find that the topic was recreated.
    is_recreated: bool,
}

impl Committer {
    pub(super) fn new(shared: Arc<Shared>, members: Arc<[Member]>) -> Self {
        Self { shared, members, limit_chars: DEFAULT_LIMIT_CHARS.into(), partition_locks: Mutex::default() }
    }

    /// Commits the partitions that have progress, as often as the listener's `CommitMode` says.
    pub(super) async fn run(self: Arc<Self>) {
        let (mut refreshed_at, mut last_bytes, mut is_complete) = (Instant::now(), 0, true);
        loop {
            if let CommitMode::Interval(interval) = self.shared.listener.commit {
                sleep(interval.max(Duration::from_secs_f64(last_bytes as f64 / MAX_BYTES_PER_SECOND))).await;
            } else {
                timeout(
                    if is_complete { MAX_COUNT_WAIT } else { RETRY_DELAY },
                    self.shared.commit_requested.notified(),
                )
                .await
                .ok();
            }
            let is_refresh = refreshed_at.elapsed() >= REFRESH_INTERVAL;
            if is_refresh {
                refreshed_at = Instant::now();
            }
            let mut handles = self.shared.update(|state| select_partitions(state, is_refresh));
            is_complete = self.skip_partitions_in_flight(&mut handles);
            // The commits that outlast the round continue in their task.
            let committer = self.clone();
            let task = self.shared.control_tasks.spawn(async move {
                // Commits that are queued in one poll share a request, so tokio's budget must not split them.
                unconstrained(join_all(handles.into_iter().map(|handle| committer.commit(handle)))).await
            });
            if let Ok(Ok(Some(results))) = timeout(MAX_ROUND_DURATION, task).await {
                is_complete &= results.iter().flatten().all(Result::is_ok);
                last_bytes = results.into_iter().flatten().flatten().sum();
            } else {
                is_complete = false;
            }
        }
    }

    /// Removes the partitions with a commit in flight from `handles`. Returns true if no commit is in flight.
    fn skip_partitions_in_flight(&self, handles: &mut Vec<PartitionHandle>) -> bool {
        let mut locks = self.partition_locks.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        handles.retain(|handle| !locks.contains_key(handle));
        locks.is_empty()
    }

    /// Commits the partition's progress, after its earlier commit has ended. Returns the size of the commit, or `None`
    /// if the partition has stopped.
    pub(super) async fn commit(&self, handle: PartitionHandle) -> Option<Result<usize>> {
        let lock = self.partition_locks.lock().get(&handle).and_then(Weak::upgrade).unwrap_or_default();
        self.partition_locks.lock().insert(handle, Arc::downgrade(&lock));
        let _guard = lock.lock().await;
        let snapshot = self.shared.update(|state| take_snapshot(state, handle))?;
        let (TopicPartition { topic, partition }, offset) = (&snapshot.partition, snapshot.checkpoint.get_position());
        if snapshot.is_recreated {
            tracing::warn!(%topic, partition, offset, "committing the beginning: the topic was deleted and created again");
        }
        let result = self.store_snapshot(&snapshot).await;
        let failure = result.as_ref().err().filter(|error| error.kind() != ErrorKind::NotOwner);
        if let Some(error) = failure
            && let Some(unlogged) = self.shared.try_acquire_log_line()
        {
            tracing::warn!(%topic, partition, offset, unlogged, "cannot commit: {error}");
        }
        self.shared.update(|state| record_commit(state, &snapshot, result.is_ok(), failure));
        Some(result)
    }

    async fn store_snapshot(&self, snapshot: &Snapshot) -> Result<usize> {
        match &snapshot.checkpoint {
            Checkpoint::Kafka(map, leader_epoch) => loop {
                let fingerprint = Fingerprint::new(self.shared.client().cluster_id(), &snapshot.partition);
                let metadata = map.encode(fingerprint, self.limit_chars.load(Ordering::Relaxed));
                let length = metadata.len();
                match self
                    .send_commit(snapshot, Position { offset: map.committed, leader_epoch: *leader_epoch }, metadata)
                    .await
                {
                    Err(error) if error.kind() == ErrorKind::MetadataTooLarge && length > 0 => {
                        self.lower_metadata_limit(length);
                        // After a seek, this snapshot would overwrite the new position.
                        if !self.shared.read(|state| state.partitions.started.contains_key(&snapshot.handle)) {
                            return Err(error);
                        }
                    }
                    result => return result,
                }
            },
            Checkpoint::Table(rows) => {
                self.save_rows(snapshot.handle, rows).await?;
                self.send_commit(snapshot, rows.position, rows.metadata.clone()).await
            }
        }
    }

    async fn send_commit(&self, snapshot: &Snapshot, position: Position, metadata: String) -> Result<usize> {
        let bytes = metadata.len() + PARTITION_OVERHEAD_BYTES;
        let commit =
            Commit::new(snapshot.partition.clone(), position, metadata).with_assignment(snapshot.assignment.id);
        self.members[snapshot.assignment.member_index].commit(vec![commit]).await.remove(0).map(|()| bytes)
    }

    async fn save_rows(&self, handle: PartitionHandle, rows: &RowCheckpoint) -> Result<()> {
        if rows.updates.is_empty() {
            return Ok(());
        }
        let result = rows.access.table.update_rows(&rows.access.token, &rows.updates).await;
        self.shared.update(|state| match (&result, state.partitions.get_table_source(handle)) {
            (Ok(()), Some(source)) => source.mark_rows_saved(rows),
            (Err(error), _) if error.kind() == ErrorKind::NotOwner => state.stop_fenced_partition(handle),
            _ => {}
        });
        result
    }

    fn lower_metadata_limit(&self, rejected_chars: usize) {
        // Limits are mostly powers of two.
        let limit_chars = rejected_chars.next_power_of_two() / 2;
        if self.limit_chars.fetch_min(limit_chars, Ordering::Relaxed) > limit_chars {
            self.shared.update(|state| state.partitions.scheduler.set_map_limit(limit_chars));
            tracing::warn!(
                limit_chars,
                "the broker's offset.metadata.max.bytes is low; a restart may repeat finished records"
            );
        }
    }
}

fn select_partitions(state: &mut ListenerState, is_refresh: bool) -> Vec<PartitionHandle> {
    // The successes in open claims have not been recorded yet.
    state.dispatcher.preempt_claims(&mut state.partitions, u64::MAX);
    state.partitions.finished_since_commit = 0;
    let partitions = &state.partitions;
    let selected = partitions.started.iter().filter(|&(&handle, partition)| {
        is_refresh || partition.source.has_own_progress() || partitions.is_uncommitted(handle)
    });
    selected.map(|(&handle, _)| handle).collect()
}

fn take_snapshot(state: &mut ListenerState, handle: PartitionHandle) -> Option<Snapshot> {
    let partitions = &mut state.partitions;
    let (assignment, is_uncommitted) = (partitions.get_assignment(handle)?.key, partitions.is_uncommitted(handle));
    let partition = partitions.started.get_mut(&handle)?;
    partition.has_unconfirmed_progress = is_uncommitted;
    let (mut is_recreated, mut has_changes) = (partition.is_topic_recreated(), true);
    if let Some(source) = partition.source.as_kafka_mut() {
        // A commit names its topic, so the old offsets would make the next owner skip records of the new topic.
        is_recreated = is_recreated && source.diverged_at.replace(Offset(0)) != Some(Offset(0));
        has_changes = is_uncommitted || source.diverged_at.is_some();
    }
    let (map, commit_epoch) = partitions.scheduler.take_snapshot(handle)?;
    let checkpoint = partition.source.build_checkpoint(map, commit_epoch);
    Some(Snapshot { handle, partition: partition.name().clone(), assignment, checkpoint, has_changes, is_recreated })
}

/// `failure` is unset if the commit was stored, or if the partition has another owner.
fn record_commit(state: &mut ListenerState, snapshot: &Snapshot, is_stored: bool, failure: Option<&Error>) {
    // A shutdown and a rebalance may both commit a partition, and the second may find it already released.
    let is_redundant = failure.is_none() && !snapshot.has_changes;
    state.partitions.scheduler.end_commit(snapshot.handle, is_stored || is_redundant);
    state.statistics.commit_error = failure.map(ToString::to_string);
    state.statistics.commit_count += u64::from(is_stored);
    state.statistics.failed_commit_count += u64::from(failure.is_some());
    if is_stored && let Some(partition) = state.partitions.started.get_mut(&snapshot.handle) {
        partition.committed = snapshot.checkpoint.get_position();
        partition.has_unconfirmed_progress = false;
        partition.source.mark_committed(&snapshot.checkpoint);
    }
}
