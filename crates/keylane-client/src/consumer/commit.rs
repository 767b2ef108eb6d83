//! The consumer's explicit and automatic commits. All use one queue, which keeps each partition's commits in order.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use keylane_core::TopicPartition;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::fetch_buffer::FetchBuffer;
use super::partition::Partition;
use super::role::Role;
use crate::group::{AssignmentId, Commit};
use crate::{BoxFuture, Client, Error, Position, Result};

const BLOCKED_WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// A commit in progress. Await it for the result, or drop it: it is sent in both cases, and a failure is logged.
#[derive(Debug)]
pub struct PendingCommit(JoinHandle<Result<()>>);

impl Future for PendingCommit {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<()>> {
        self.0.poll_unpin(context).map(|result| result.unwrap_or_else(|_| Err(Error::closed())))
    }
}

pub(super) struct Committer {
    client: Client,
    next_auto_commit_at: Instant,
    /// Since when an unfinished record has kept the automatic commit of a partition at an offset.
    blocked_since: BTreeMap<(TopicPartition, i64), Instant>,
}

impl Committer {
    pub(super) fn new(client: &Client) -> Self {
        let next_auto_commit_at = Instant::now() + client.settings().group.auto_commit_interval;
        Self { client: client.clone(), next_auto_commit_at, blocked_since: BTreeMap::new() }
    }

    /// Commits `positions`, and records them as explicit commits.
    pub(super) fn commit_offsets(
        &self,
        role: &Role,
        buffer: &FetchBuffer,
        positions: impl IntoIterator<Item = (TopicPartition, Position)>,
    ) -> PendingCommit {
        let mut commits = Vec::new();
        for (partition, position) in positions {
            let mut assignment = AssignmentId::NONE;
            if let Ok(owned) = buffer.get(&partition) {
                owned.returned_records.set_explicit_commit(Some(position));
                assignment = owned.assignment;
            }
            commits.push(Commit { partition, assignment, position, metadata: String::new() });
        }
        self.send_commits(role, buffer, commits)
    }

    /// Commits the finished records of every partition, if automatic commits are enabled and the next one is due.
    pub(super) fn commit_if_due(&mut self, role: &Role, buffer: &FetchBuffer, now: Instant) {
        if now < self.next_auto_commit_at || !self.is_auto_commit_enabled(role) {
            return;
        }
        self.next_auto_commit_at = now + self.client.settings().group.auto_commit_interval;
        let commits = Vec::from_iter(buffer.partitions().map(build_automatic_commit));
        let mut blocked = BTreeMap::new();
        for (partition, commit) in buffer.partitions().zip(&commits) {
            if commit.position.offset < partition.get_position().offset {
                let key = (commit.partition.clone(), commit.position.offset);
                let mut since = self.blocked_since.remove(&key).unwrap_or_else(Instant::now);
                if since.elapsed() >= BLOCKED_WARNING_INTERVAL {
                    log_unfinished_records(commit);
                    since = Instant::now();
                }
                blocked.insert(key, since);
            }
        }
        self.blocked_since = blocked;
        self.send_commits(role, buffer, commits);
    }

    fn send_commits(&self, role: &Role, buffer: &FetchBuffer, mut commits: Vec<Commit>) -> PendingCommit {
        let cluster = self.client.get_cluster();
        for commit in &mut commits {
            // A partition that has not been polled since its topic was recreated has a position in the old topic.
            let read_topic = buffer.get(&commit.partition).ok().and_then(|partition| partition.reader.topic_identity());
            let identity = cluster.get_identity(&commit.partition.topic);
            if identity.zip(read_topic).is_some_and(|(identity, read_topic)| identity.replaces(read_topic)) {
                commit.position = Position::at(0);
            }
        }
        let queued = role.get_offsets().map(|offsets| offsets.commit(commits));
        PendingCommit(self.client.spawn(async move {
            let result = async { queued?.await.into_iter().collect::<Result<()>>() }.await;
            if let Err(error) = &result {
                tracing::warn!("{error}");
            }
            result
        }))
    }

    fn is_auto_commit_enabled(&self, role: &Role) -> bool {
        self.client.settings().group.enable_auto_commit && !matches!(role, Role::NoGroup)
    }

    /// Commits `partitions` before they are released, if commits are automatic. Completes after their earlier commits.
    pub(super) fn commit_before_release(
        &self,
        role: &Role,
        buffer: &FetchBuffer,
        partitions: &[TopicPartition],
    ) -> BoxFuture<'static, Result<()>> {
        let earlier = role.flush_commits(Some(partitions));
        if !self.is_auto_commit_enabled(role) {
            return earlier.map(Ok).boxed();
        }
        let mut commits = Vec::new();
        for partition in partitions.iter().filter_map(|name| buffer.get(name).ok()) {
            let commit = build_automatic_commit(partition);
            if commit.position.offset < partition.get_position().offset {
                log_unfinished_records(&commit);
            }
            commits.push(commit);
        }
        let committed = self.send_commits(role, buffer, commits);
        earlier.then(|()| committed).boxed()
    }
}

fn build_automatic_commit(partition: &Partition) -> Commit {
    Commit {
        partition: partition.name().clone(),
        assignment: partition.assignment,
        position: partition.get_finished_position(),
        metadata: String::new(),
    }
}

fn log_unfinished_records(Commit { partition, position, .. }: &Commit) {
    tracing::warn!(
        "the automatic commit of {partition} stays at offset {}, since the program still references a later record; \
         drop each record when it is finished, or call commit",
        position.offset
    );
}
