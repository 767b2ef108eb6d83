//! A simulated consumer: it handles a member's events, advances offsets instead of processing records, and commits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keylane_client::internal::{AssignmentId, GroupEvent, Lease, Member};
use keylane_client::{Client, Commit, Error, ErrorKind, Position, Subscription, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

/// The ownership history of a group, as its members observed it.
#[derive(Default)]
pub(super) struct GroupHistory {
    owners: BTreeMap<TopicPartition, (u64, Lease)>,
    /// The last processed offset of each partition that was released gracefully.
    released_offsets: BTreeMap<TopicPartition, i64>,
    pub(super) violations: Vec<String>,
}

impl GroupHistory {
    pub(super) fn has_no_owners(&self) -> bool {
        self.owners.is_empty()
    }

    pub(super) fn clear_released_offsets(&mut self) {
        self.released_offsets.clear();
    }
}

/// The events and results that one member has seen.
#[derive(Clone, Debug, Default)]
pub(crate) struct MemberHistory {
    pub(crate) rebalance_count: usize,
    /// The offset at which each partition was last started.
    pub(crate) starts: BTreeMap<TopicPartition, i64>,
    pub(crate) revoked: Vec<TopicPartition>,
    pub(crate) lost: Vec<TopicPartition>,
    pub(crate) commits: usize,
    pub(crate) errors: Vec<Error>,
    pub(crate) failure: Option<Error>,
}

impl MemberHistory {
    #[track_caller]
    pub(crate) fn assert_no_errors(&self) {
        assert!(self.lost.is_empty() && self.errors.is_empty() && self.failure.is_none(), "{self:#?}");
    }
}

struct OwnedPartition {
    assignment: AssignmentId,
    /// `None` until the start position is known.
    offset: Option<i64>,
    is_draining: bool,
}

#[derive(Default)]
struct State {
    owned: BTreeMap<TopicPartition, OwnedPartition>,
    history: MemberHistory,
    is_busy: bool,
    drain: Duration,
}

#[derive(Clone)]
struct Shared {
    id: u64,
    member: Member,
    state: Arc<Mutex<State>>,
    group_history: Arc<Mutex<GroupHistory>>,
}

/// Dropping it simulates a crash.
pub(crate) struct TestMember {
    shared: Shared,
    _tasks: JoinSet<()>,
}

impl TestMember {
    pub(super) fn start(client: &Client, subscription: Subscription, group_history: Arc<Mutex<GroupHistory>>) -> Self {
        let (member, events) = Member::join(client, client.settings().group.clone(), subscription);
        let shared = Shared { id: client.next_random(), member, state: Arc::default(), group_history };
        let mut tasks = JoinSet::new();
        tasks.spawn(shared.clone().handle_events(events));
        tasks.spawn(shared.clone().advance_offsets());
        Self { shared, _tasks: tasks }
    }

    /// Makes progress, and commits it, every 10 ms.
    pub(crate) fn with_progress(self) -> Self {
        self.shared.state.lock().is_busy = true;
        self
    }

    pub(crate) fn with_drain_duration(self, drain: Duration) -> Self {
        self.shared.state.lock().drain = drain;
        self
    }

    pub(crate) fn member(&self) -> &Member {
        &self.shared.member
    }

    pub(crate) fn get_history(&self) -> MemberHistory {
        self.shared.state.lock().history.clone()
    }

    /// The partitions that have started and are not draining.
    pub(crate) fn list_running(&self) -> Vec<TopicPartition> {
        let state = self.shared.state.lock();
        state
            .owned
            .iter()
            .filter(|(_, progress)| progress.offset.is_some() && !progress.is_draining)
            .map(|(partition, _)| partition.clone())
            .collect()
    }

    /// A commit of `offset` under the partition's current assignment.
    pub(crate) fn make_commit(&self, partition: &TopicPartition, offset: i64) -> Commit {
        build_commit(partition, self.shared.state.lock().owned[partition].assignment, offset)
    }

    /// Drains, commits and leaves.
    pub(crate) async fn stop(self) -> MemberHistory {
        self.member().begin_stop();
        let partitions: Vec<_> = self.shared.state.lock().owned.keys().cloned().collect();
        self.shared.drain(&partitions, Instant::now() + Duration::from_secs(25)).await;
        // Partitions may have been assigned before the member handled the stop.
        let late: Vec<_> = self.shared.state.lock().owned.keys().cloned().collect();
        self.shared.drain(&late, Instant::now()).await;
        self.member().leave().await.unwrap();
        self.get_history()
    }
}

fn build_commit(partition: &TopicPartition, assignment: AssignmentId, offset: i64) -> Commit {
    Commit::new(partition.clone(), Position::at(offset), "").with_assignment(assignment)
}

impl Shared {
    async fn handle_events(self, mut events: UnboundedReceiver<GroupEvent>) {
        let mut tasks = JoinSet::new();
        while let Some(event) = events.recv().await {
            let this = self.clone();
            match event {
                GroupEvent::Assigned { partitions, assignment } => {
                    self.record_assignment(&partitions, assignment);
                    tasks.spawn(async move { this.start_partitions(&partitions, assignment).await });
                }
                GroupEvent::Revoke { partitions, deadline, guard } => {
                    self.state.lock().history.revoked.extend(partitions.clone());
                    tasks.spawn(async move {
                        this.drain(&partitions, deadline).await;
                        drop(guard);
                    });
                }
                GroupEvent::Lost(partitions) => {
                    for partition in &partitions {
                        self.release_partition(partition);
                    }
                    self.state.lock().history.lost.extend(partitions);
                }
                GroupEvent::Failed(error) => self.state.lock().history.failure = Some(error),
            }
        }
    }

    fn record_assignment(&self, partitions: &[TopicPartition], assignment: AssignmentId) {
        let (mut state, mut group_history) = (self.state.lock(), self.group_history.lock());
        state.history.rebalance_count += 1;
        for partition in partitions {
            let before = group_history.owners.insert(partition.clone(), (self.id, self.member.lease()));
            if before.is_some_and(|(_, lease)| lease.is_valid(Instant::now())) {
                group_history.violations.push(format!("{partition} had two owners"));
            }
            state.owned.insert(partition.clone(), OwnedPartition { assignment, offset: None, is_draining: false });
        }
    }

    async fn start_partitions(&self, partitions: &[TopicPartition], assignment: AssignmentId) {
        let starts = match self.member.find_start_positions(partitions).require_all().await {
            Ok(starts) => starts,
            Err(error) => return self.state.lock().history.errors.push(error),
        };
        let new = starts.iter().filter(|start| start.metadata.is_none());
        self.commit(new.map(|start| build_commit(&start.partition, assignment, start.position.offset)).collect()).await;
        let (mut state, mut group_history) = (self.state.lock(), self.group_history.lock());
        for start in starts {
            let (partition, offset) = (start.partition, start.position.offset);
            let Some(progress) = state
                .owned
                .get_mut(&partition)
                .filter(|progress| progress.assignment == assignment && !progress.is_draining)
            else {
                continue;
            };
            progress.offset = Some(offset);
            if let Some(end) = group_history.released_offsets.remove(&partition).filter(|&end| end != offset) {
                group_history.violations.push(format!("{partition} was processed up to {end} but resumed at {offset}"));
            }
            state.history.starts.insert(partition, offset);
        }
    }

    async fn advance_offsets(self) {
        loop {
            sleep(Duration::from_millis(10)).await;
            let mut commits = Vec::new();
            if let state = &mut *self.state.lock()
                && state.is_busy
            {
                for (partition, progress) in state.owned.iter_mut().filter(|(_, progress)| !progress.is_draining) {
                    progress.offset = progress.offset.map(|offset| offset + 1);
                    commits.extend(progress.offset.map(|offset| build_commit(partition, progress.assignment, offset)));
                }
            }
            self.commit(commits).await;
        }
    }

    async fn drain(&self, partitions: &[TopicPartition], deadline: Instant) {
        let (mut commits, mut assignments) = (Vec::new(), Vec::new());
        let drain = {
            let mut state = self.state.lock();
            let is_busy = state.is_busy;
            for (partition, progress) in state.owned.iter_mut().filter(|(partition, _)| partitions.contains(partition))
            {
                // The last record ends during the drain, so only the final commit has it.
                if !progress.is_draining && is_busy {
                    progress.offset = progress.offset.map(|offset| offset + 1);
                }
                progress.is_draining = true;
                commits.extend(progress.offset.map(|offset| build_commit(partition, progress.assignment, offset)));
                assignments.push((partition.clone(), progress.assignment));
            }
            state.drain
        };
        let _ = timeout_at(deadline, sleep(drain)).await;
        self.commit(commits).await;
        for (partition, assignment) in assignments {
            let is_same =
                self.state.lock().owned.get(&partition).is_some_and(|progress| progress.assignment == assignment);
            if is_same && let Some(OwnedPartition { offset: Some(end), .. }) = self.release_partition(&partition) {
                self.group_history.lock().released_offsets.insert(partition, end);
            }
        }
    }

    fn release_partition(&self, partition: &TopicPartition) -> Option<OwnedPartition> {
        self.group_history.lock().owners.retain(|owned, (id, _)| owned != partition || *id != self.id);
        self.state.lock().owned.remove(partition)
    }

    /// `NotOwner` counts as an error only while this consumer believes that it owns the partition.
    async fn commit(&self, commits: Vec<Commit>) {
        let results = self.member.commit(commits.clone()).await;
        let mut state = self.state.lock();
        for (commit, result) in commits.iter().zip(results) {
            let owned =
                state.owned.get(&commit.partition).is_some_and(|progress| progress.assignment == commit.assignment());
            match result {
                Ok(()) => state.history.commits += 1,
                Err(error) if error.kind() == ErrorKind::NotOwner && !owned => {}
                Err(error) => state.history.errors.push(error),
            }
        }
    }
}
