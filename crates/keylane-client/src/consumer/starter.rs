//! Partitions that are assigned but have no start position yet. Each starts as soon as its own lookup succeeds.

use std::collections::BTreeMap;
use std::task::{Context, Poll, ready};
use std::time::{Duration, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use keylane_core::TopicPartition;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Operation, Phase, RecoveryAction};
use crate::group::get_delayed_start;
use crate::group::{AssignmentId, Commit, Member, Offsets, OutageLog, StartPosition};
use crate::lookup::PartitionResults;
use crate::{Client, Error, OffsetSpec, Position, Result};

const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The source of start positions.
#[derive(Clone)]
pub(super) enum StartSource {
    Member(Member),
    /// The commits of a group that the consumer does not join.
    Offsets(Offsets),
    Log(OffsetSpec),
}

#[derive(Clone, Copy)]
pub(super) struct StartingPartition {
    pub(super) assignment: AssignmentId,
    pub(super) is_paused: bool,
}

pub(super) type StartedPartitions = Vec<(TopicPartition, Position, StartingPartition)>;

struct LookupResults {
    source: StartSource,
    assignment: AssignmentId,
    positions: PartitionResults<Position>,
}

pub(super) struct PartitionStarter {
    client: Client,
    pub(super) partitions: BTreeMap<TopicPartition, StartingPartition>,
    /// Spawned, so that they continue between polls. Results for partitions that were revoked meanwhile are ignored.
    lookups: FuturesUnordered<AbortOnDropHandle<LookupResults>>,
    /// An error that retrying is not expected to clear, which the next poll returns.
    unreported_error: Option<Error>,
    /// `Running` once a partition has started.
    phase: Phase,
    outage_log: OutageLog,
}

impl PartitionStarter {
    pub(super) fn new(client: &Client) -> Self {
        Self {
            client: client.clone(),
            partitions: BTreeMap::new(),
            lookups: FuturesUnordered::new(),
            unreported_error: None,
            phase: Phase::Starting,
            outage_log: OutageLog::default(),
        }
    }

    pub(super) fn add(&mut self, source: StartSource, partitions: Vec<TopicPartition>, assignment: AssignmentId) {
        for partition in &partitions {
            self.partitions.insert(partition.clone(), StartingPartition { assignment, is_paused: false });
        }
        self.spawn_lookup(source, partitions, assignment, Duration::ZERO);
    }

    /// As `add` for a manual assignment. It waits for the first lookup, and fails if a partition cannot ever start.
    pub(super) async fn add_and_wait(
        &mut self,
        source: StartSource,
        partitions: &[TopicPartition],
    ) -> Result<StartedPartitions> {
        self.add(source, partitions.to_vec(), AssignmentId::NONE);
        let Some(results) = self.lookups.next().await else { return Ok(Vec::new()) };
        let results = results.map_err(|_| Error::closed())?;
        for (_, position) in &results.positions {
            if let Err(error) = position
                && !error.is_retriable()
            {
                return Err(error.clone());
            }
        }
        Ok(self.handle_results(results))
    }

    pub(super) fn remove<'a>(&mut self, partitions: impl IntoIterator<Item = &'a TopicPartition>) {
        for partition in partitions {
            self.partitions.remove(partition);
        }
    }

    /// Drops every partition, and the lookups with their handles to the member.
    pub(super) fn clear(&mut self) {
        self.partitions.clear();
        self.lookups.clear();
    }

    /// Ready with the partitions that can start now, or with an error. Lookups that failed are retried.
    pub(super) fn poll_started(&mut self, context: &mut Context<'_>) -> Poll<Result<StartedPartitions>> {
        loop {
            if let Some(error) = self.unreported_error.take() {
                return Poll::Ready(Err(error));
            }
            let Some(results) = ready!(self.lookups.poll_next_unpin(context)) else { return Poll::Pending };
            let started = self.handle_results(results.map_err(|_| Error::closed())?);
            if !started.is_empty() {
                return Poll::Ready(Ok(started));
            }
        }
    }

    fn handle_results(&mut self, LookupResults { source, assignment, positions }: LookupResults) -> StartedPartitions {
        let mut started = Vec::new();
        let mut failed = Vec::new();
        for (partition, position) in positions {
            let Some(&state) = self.partitions.get(&partition).filter(|state| state.assignment == assignment) else {
                continue;
            };
            match position {
                Ok(position) => {
                    self.partitions.remove(&partition);
                    started.push((partition, position, state));
                }
                Err(error) => {
                    if error.get_action(Operation::StartPartition, self.phase) == RecoveryAction::Fail {
                        self.unreported_error.get_or_insert(error);
                    } else {
                        self.outage_log.log_error(&error);
                    }
                    failed.push(partition);
                }
            }
        }
        if !started.is_empty() {
            self.phase = Phase::Running;
        }
        if self.partitions.is_empty() {
            self.outage_log.log_recovery("every assigned partition has started");
        }
        self.spawn_lookup(source, failed, assignment, RETRY_INTERVAL);
        started
    }

    fn spawn_lookup(
        &mut self,
        source: StartSource,
        partitions: Vec<TopicPartition>,
        assignment: AssignmentId,
        delay: Duration,
    ) {
        if partitions.is_empty() {
            return;
        }
        let client = self.client.clone();
        let lookup = async move {
            sleep(delay).await;
            let started_at = SystemTime::now();
            let positions = source.find_positions(&client, &partitions, assignment).await;
            // The source for the retry of the partitions that failed.
            let source = match source {
                StartSource::Log(OffsetSpec::Latest) => {
                    StartSource::Log(get_delayed_start(OffsetSpec::Latest, started_at))
                }
                other => other,
            };
            LookupResults { source, assignment, positions }
        };
        self.lookups.push(AbortOnDropHandle::new(self.client.spawn(lookup)));
    }
}

impl StartSource {
    async fn find_positions(
        &self,
        client: &Client,
        partitions: &[TopicPartition],
        assignment: AssignmentId,
    ) -> PartitionResults<Position> {
        let settings = &client.settings().group;
        let (offsets, mut starts) = match self {
            Self::Member(member) => (member.offsets(), member.find_start_positions(partitions).await),
            Self::Offsets(offsets) => {
                (offsets, offsets.find_start_positions(partitions, settings.auto_offset_reset).await)
            }
            Self::Log(spec) => {
                let offsets = client.list_offsets(partitions, *spec).await;
                return offsets.into_iter().map(|(partition, offset)| (partition, offset.map(Position::at))).collect();
            }
        };
        if settings.enable_auto_commit {
            commit_new_starts(offsets, &mut starts, assignment).await;
        }
        starts.into_iter().map(|(partition, start)| (partition, start.map(|start| start.position))).collect()
    }
}

/// Commits the starts that were just chosen, so that a crash cannot choose later ones. A start whose commit fails is
/// replaced by the error.
async fn commit_new_starts(offsets: &Offsets, starts: &mut PartitionResults<StartPosition>, assignment: AssignmentId) {
    let mut commits = Vec::new();
    let mut new_starts = Vec::new();
    for (partition, start) in starts {
        if let Ok(StartPosition { position, metadata: None, .. }) = *start {
            commits.push(Commit { partition: partition.clone(), assignment, position, metadata: String::new() });
            new_starts.push(start);
        }
    }
    for (start, result) in new_starts.into_iter().zip(offsets.commit(commits).await) {
        if let Err(error) = result {
            *start = Err(error);
        }
    }
}
