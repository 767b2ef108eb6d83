//! The task that sends a group's commits, one request at a time so that none overtakes an earlier one of its partition.
//!
//! A commit that failed waits for its backoff outside any request, so it delays no other partition.

mod offset_commit;
mod pending;
mod sender;
mod topic_check;

use std::collections::BTreeSet;

use futures_util::future::join_all;
use keylane_core::TopicPartition;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

pub use self::offset_commit::Commit;
use self::offset_commit::QueuedCommit;
use self::pending::{PendingCommits, ResultReceiver, Waiter};
use self::sender::CommitSender;
use super::coordinator_connection::CoordinatorConnection;
use super::heartbeat::sleep_until_optional;
use super::history::Histories;
use super::member_snapshot::MemberSnapshot;
use crate::{Client, Error, Result};

enum Command {
    Commit(Vec<(QueuedCommit, Waiter)>),
    /// Requests the results of the pending commits of these partitions, or of all.
    Watch(Option<BTreeSet<TopicPartition>>, oneshot::Sender<Vec<ResultReceiver>>),
}

/// The handle to the committer, which ends when every clone is dropped and no commit is pending.
#[derive(Clone)]
pub(super) struct CommitQueue {
    commands: mpsc::UnboundedSender<Command>,
    client: Client,
}

impl CommitQueue {
    /// `snapshot` is `None` for commits from outside the group.
    pub(super) fn start(
        connection: CoordinatorConnection,
        snapshot: Option<watch::Receiver<MemberSnapshot>>,
        histories: Histories,
    ) -> Self {
        let (commands, receiver) = mpsc::unbounded_channel();
        let client = connection.client.clone();
        let pending = PendingCommits::new(client.create_backoff());
        client.spawn(run_committer(receiver, pending, CommitSender::new(connection, snapshot, histories)));
        Self { commands, client }
    }

    pub(super) fn push(&self, commits: Vec<Commit>) -> impl Future<Output = Vec<Result<()>>> + Send + use<> {
        let deadline = Instant::now() + self.client.settings().api_timeout;
        let cluster = self.client.get_cluster();
        let mut queued = Vec::with_capacity(commits.len());
        let mut receivers = Vec::with_capacity(commits.len());
        for commit in commits {
            let (waiter, receiver) = Waiter::new(deadline);
            let topic_identity = cluster.get_latest_identity(&commit.partition.topic).map(|identity| identity.value);
            queued.push((QueuedCommit { commit, topic_identity }, waiter));
            receivers.push(receiver);
        }
        // If the committer has ended, the waiters are dropped, and their receivers report that.
        let _ = self.commands.send(Command::Commit(queued));
        async move {
            let mut results = Vec::with_capacity(receivers.len());
            for receiver in receivers {
                results.push(receiver.await.unwrap_or_else(|_| Err(Error::closed())));
            }
            results
        }
    }

    /// Ends once the commits queued so far for `partitions`, or for all partitions, have succeeded or failed.
    pub(super) fn flush(&self, partitions: Option<&[TopicPartition]>) -> impl Future<Output = ()> + Send + use<> {
        let (reply, receivers) = oneshot::channel();
        let partitions = partitions.map(|partitions| partitions.iter().cloned().collect());
        let _ = self.commands.send(Command::Watch(partitions, reply));
        async move {
            join_all(receivers.await.unwrap_or_default()).await;
        }
    }
}

async fn run_committer(
    mut receiver: mpsc::UnboundedReceiver<Command>,
    mut pending: PendingCommits,
    mut sender: CommitSender,
) {
    let mut commands = Vec::new();
    let mut is_open = true;
    while is_open || !pending.is_empty() {
        tokio::select! {
            biased;
            count = receiver.recv_many(&mut commands, usize::MAX), if is_open => is_open = count > 0,
            // A new generation or a lost partition changes the result, so the retry does not wait for its backoff.
            () = sender.wait_for_member_change(), if !pending.is_empty() => pending.end_backoff(),
            () = sleep_until_optional(pending.get_next_deadline()) => {}
        }
        for command in commands.drain(..) {
            match command {
                Command::Commit(commits) => {
                    for (commit, waiter) in commits {
                        pending.add(commit, waiter);
                    }
                }
                // The caller need not wait for the reply.
                Command::Watch(partitions, reply) => {
                    let _ = reply.send(pending.watch(partitions.as_ref()));
                }
            }
        }
        if let Some((due, deadline)) = pending.list_due() {
            let outcomes = sender.send_commits(&due, deadline).await;
            pending.apply_outcomes(outcomes);
        }
        pending.expire_waiters();
    }
}
