//! Starts newly assigned partitions: finds where each resumes, runs `on_assigned`, and moves it to `Running`.
//!
//! A partition whose lookup fails or is slow is retried apart from the others.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use keylane_client::internal::{LogLimiter, Member, Operation, Phase, PositionCheck, RecoveryAction, StartPosition};
use keylane_client::{Commit, Error, ErrorKind, MoveReason, Position};
use keylane_core::TopicPartition;
use keylane_core::progress::{Fingerprint, ProgressMap};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::hooks::PartitionHooks;
use crate::hooks::PartitionEvent;
use crate::runtime::effect::AssignmentKey;
use crate::runtime::shared::Shared;
use crate::runtime::source::{Backend, OpenedPartition};
use crate::runtime::state::{ListenerState, PartitionPhase};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const LEASE_POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How long a resolved partition waits for the others, so that `on_assigned` normally gets the whole assignment.
const MAX_GROUPING_DELAY: Duration = Duration::from_millis(500);
const MAX_LOGGED_PARTITIONS: usize = 32;

type StartFailure = (TopicPartition, Error);

#[derive(Clone)]
pub(super) struct PartitionStarter {
    pub shared: Arc<Shared>,
    pub backend: Backend,
    pub members: Arc<[Member]>,
    pub hooks: Arc<PartitionHooks>,
}

/// The attempts to start some partitions of one assignment.
#[derive(Clone)]
struct StartTask {
    starter: PartitionStarter,
    assignment: AssignmentKey,
    log_limiter: Arc<Mutex<LogLimiter>>,
}

impl PartitionStarter {
    /// Starts `partitions` after `delay`, and retries each until it has started or its assignment has ended.
    pub(super) fn spawn_start(&self, assignment: AssignmentKey, partitions: Vec<TopicPartition>, delay: Duration) {
        StartTask { starter: self.clone(), assignment, log_limiter: Arc::default() }.spawn(partitions, delay);
    }

    /// Acquires the rows of a partition again, after another instance has fenced this one.
    pub(super) fn restart_fenced(&self, name: TopicPartition, assignment: AssignmentKey) {
        let TopicPartition { topic, partition } = &name;
        tracing::warn!(%topic, partition, "another instance has taken this partition's rows; stopping it in this instance");
        let partitions = vec![name];
        self.hooks.enqueue(PartitionEvent::Lost, &partitions);
        self.spawn_start(assignment, partitions, RETRY_INTERVAL);
    }
}

impl StartTask {
    fn spawn(&self, partitions: Vec<TopicPartition>, delay: Duration) {
        let task = self.clone();
        self.starter.shared.control_tasks.spawn(async move {
            if !delay.is_zero() {
                sleep(delay).await;
            }
            task.resolve_partitions(partitions).await;
        });
    }

    async fn resolve_partitions(&self, mut partitions: Vec<TopicPartition>) {
        self.starter.shared.read(|state| partitions.retain(|partition| self.is_pending(state, partition)));
        if partitions.is_empty() {
            return;
        }
        let (starts, failures) = self.load_start_positions(&partitions).await;
        self.retry_failures(failures);
        let mut lookups: FuturesUnordered<_> = starts.into_iter().map(|start| self.open_partition(start)).collect();
        while let Some(mut result) = lookups.next().await {
            let (mut opened, mut failures, deadline) = (Vec::new(), Vec::new(), Instant::now() + MAX_GROUPING_DELAY);
            loop {
                match result {
                    Ok(partition) => opened.push(partition),
                    Err(failure) => failures.push(failure),
                }
                let Ok(Some(next_result)) = timeout_at(deadline, lookups.next()).await else { break };
                result = next_result;
            }
            self.retry_failures(failures);
            self.starter.shared.control_tasks.spawn(self.clone().start_partitions(opened));
        }
    }

    fn is_pending(&self, state: &ListenerState, partition: &TopicPartition) -> bool {
        let Some(assignment) = state.partitions.assignments.get(partition) else { return false };
        state.shutdown.is_none() && assignment.key == self.assignment && assignment.phase == PartitionPhase::Starting
    }

    /// Logs why partitions could not start and schedules their next attempt, or stops the app if that cannot help.
    fn retry_failures(&self, failures: Vec<StartFailure>) {
        let shared = &self.starter.shared;
        let phase =
            if shared.read(|state| state.statistics.has_started_partition) { Phase::Running } else { Phase::Starting };
        let is_fatal = |error: &Error| error.get_action(Operation::StartPartition, phase) == RecoveryAction::Fail;
        if let Some((_, error)) = failures.iter().find(|(_, error)| is_fatal(error)) {
            return shared.halt().fail(error.clone().into());
        }
        let logged: Vec<_> = failures.iter().filter(|(_, error)| error.kind() != ErrorKind::NotOwner).collect();
        if !logged.is_empty() && self.log_limiter.lock().try_acquire(Instant::now()).is_some() {
            for (TopicPartition { topic, partition }, error) in logged {
                if let Some(unlogged) = shared.try_acquire_log_line() {
                    tracing::warn!(%topic, partition, unlogged, "cannot start the partition yet: {error}");
                }
            }
        }
        if !failures.is_empty() {
            self.spawn(failures.into_iter().map(|(partition, _)| partition).collect(), RETRY_INTERVAL);
        }
    }

    /// Looks up the start positions, and commits those that the group has not stored yet.
    async fn load_start_positions(&self, partitions: &[TopicPartition]) -> (Vec<StartPosition>, Vec<StartFailure>) {
        let member = &self.starter.members[self.assignment.member_index];
        let (mut starts, mut uncommitted, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        for (partition, result) in member.find_start_positions(partitions).await {
            match result {
                // Without a first commit, a crash would let `latest` skip what arrived in between. With a table, the
                // group's rejection of a fenced member's commit keeps that member from acquiring the rows again.
                Ok(start) if start.metadata.is_none() || self.starter.backend.stores_rows() => uncommitted.push(start),
                Ok(start) => starts.push(start),
                Err(error) => failures.push((partition, error)),
            }
        }
        if uncommitted.is_empty() {
            return (starts, failures);
        }
        let build_commit = |start: &StartPosition| {
            let metadata = start.metadata.clone().unwrap_or_default();
            Commit::new(start.partition.clone(), start.position, metadata).with_assignment(self.assignment.id)
        };
        let results = member.commit(uncommitted.iter().map(build_commit).collect()).await;
        for (start, result) in uncommitted.into_iter().zip(results) {
            match result {
                Ok(()) => starts.push(start),
                Err(error) => failures.push((start.partition, error)),
            }
        }
        (starts, failures)
    }

    async fn open_partition(&self, start: StartPosition) -> Result<OpenedPartition, StartFailure> {
        let (PartitionStarter { shared, backend, .. }, name) = (&self.starter, start.partition.clone());
        let map = load_progress_map(shared, &start).await.map_err(|error| (name.clone(), error))?;
        backend.open_partition(&shared.context, start, map).await.map_err(|error| (name, error))
    }

    async fn start_partitions(self, mut opened: Vec<OpenedPartition>) {
        let PartitionStarter { shared, members, hooks, .. } = &self.starter;
        loop {
            shared.read(|state| opened.retain(|partition| self.is_pending(state, &partition.context.partition)));
            if opened.is_empty() {
                return;
            }
            // Without a valid lease, another member may already own the partitions, so `on_assigned` must not run.
            if members[self.assignment.member_index].lease().is_valid(Instant::now()) {
                break;
            }
            sleep(LEASE_POLL_INTERVAL).await;
        }
        opened.sort_by(|a, b| a.context.partition.cmp(&b.context.partition));
        let names: Vec<_> = opened.iter().map(|partition| partition.context.partition.clone()).collect();
        tracing::info!(listener = shared.listener.name, partitions = format_partitions(&names), "starting partitions");
        hooks.enqueue(PartitionEvent::Assigned, &names).wait_until_ended().await;
        shared.update(|state| {
            state.statistics.has_started_partition = true;
            for partition in opened {
                if self.is_pending(state, &partition.context.partition) {
                    state.partitions.start_partition(partition);
                }
            }
        });
    }
}

/// Returns the progress map of the last commit, or an empty one if that does not describe this log.
async fn load_progress_map(shared: &Shared, start: &StartPosition) -> Result<ProgressMap, Error> {
    let (TopicPartition { topic, partition }, offset) = (&start.partition, start.position.offset);
    let (order, fingerprint) =
        (shared.listener.get_order_mode(), Fingerprint::new(shared.client().cluster_id(), &start.partition));
    let reason = match ProgressMap::decode(start.metadata.as_deref().unwrap_or(""), offset, fingerprint) {
        Ok(None) => return Ok(ProgressMap::empty(offset, order)),
        Ok(Some(map)) if map.order != order && !map.entries.is_empty() => "the order mode has changed".to_owned(),
        Ok(Some(map)) => {
            let frontier = Position { offset: map.frontier, leader_epoch: map.leader_epoch };
            match shared.client().validate_position(&start.partition, frontier).await? {
                PositionCheck::Valid | PositionCheck::Invalid { why: MoveReason::Retention, .. } => return Ok(map),
                // Only an epoch proves that the records below the divergence point are those that the map describes.
                PositionCheck::Invalid { to, why: MoveReason::Truncated }
                    if to.offset > offset && to.leader_epoch.is_some() =>
                {
                    let (offset, frontier) = (to.offset, map.frontier);
                    tracing::warn!(%topic, partition, offset, "the log was truncated below the progress map's frontier {frontier}; resuming at the divergence point");
                    return Ok(ProgressMap { leader_epoch: to.leader_epoch, ..map.truncate_at(to.offset) });
                }
                PositionCheck::Invalid { why, .. } => format!("its frontier {} is not in the log: {why}", map.frontier),
            }
        }
        Err(error) => error.to_string(),
    };
    tracing::warn!(%topic, partition, offset, "replaying from the committed offset without the progress map, as {reason}");
    Ok(ProgressMap::empty(offset, order))
}

/// Formats partition names for a log line.
pub(super) fn format_partitions(partitions: &[TopicPartition]) -> String {
    let mut names: Vec<String> = partitions.iter().take(MAX_LOGGED_PARTITIONS).map(ToString::to_string).collect();
    if partitions.len() > MAX_LOGGED_PARTITIONS {
        names.push(format!("{} more", partitions.len() - MAX_LOGGED_PARTITIONS));
    }
    names.join(", ")
}
