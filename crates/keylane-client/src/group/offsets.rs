//! A group's committed offsets: the handle that combines the committer, the offset reader and the start resolver.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use keylane_core::TopicPartition;
use tokio::sync::watch;

use super::Commit;
use super::commit::CommitQueue;
use super::coordinator_connection::CoordinatorConnection;
use super::history::Histories;
use super::member_snapshot::MemberSnapshot;
use super::offset_reader::{CommittedOffset, OffsetReader};
use super::start::{StartPosition, StartResolver};
use crate::lookup::Lookup;
use crate::{Client, OffsetReset, Result};

/// Reads and commits a group's offsets without joining it, for manual assignment and for administration.
#[derive(Clone)]
pub struct Offsets {
    connection: CoordinatorConnection,
    queue: CommitQueue,
    reader: Arc<OffsetReader>,
    start_resolver: Arc<StartResolver>,
}

impl Offsets {
    /// The offsets of `group`. The broker accepts commits from outside only while the group has no members.
    pub fn new(client: &Client, group: &str) -> Self {
        Self::build(client, group, None)
    }

    pub(super) fn for_member(client: &Client, group: &str, snapshot: watch::Receiver<MemberSnapshot>) -> Self {
        Self::build(client, group, Some(snapshot))
    }

    fn build(client: &Client, group: &str, snapshot: Option<watch::Receiver<MemberSnapshot>>) -> Self {
        let connection = CoordinatorConnection::new(client, group);
        let histories = Histories::default();
        let reader = Arc::new(OffsetReader::new(connection.clone()));
        Self {
            queue: CommitQueue::start(connection.clone(), snapshot, histories.clone()),
            start_resolver: Arc::new(StartResolver::new(client, connection.group.clone(), reader.clone(), histories)),
            connection,
            reader,
        }
    }

    pub(super) fn connection(&self) -> &CoordinatorConnection {
        &self.connection
    }

    pub(super) fn start_resolver(&self) -> &StartResolver {
        &self.start_resolver
    }

    /// Fetches the committed offset of each of `partitions`, which is `None` if the coordinator reports none.
    ///
    /// A partition with a commit in flight, as in an open transaction, gets a retriable error until that commit ends.
    pub fn fetch_committed<'a>(&'a self, partitions: &'a [TopicPartition]) -> Lookup<'a, Option<CommittedOffset>> {
        self.reader.fetch_committed(partitions)
    }

    /// The last completed commit of every partition that has one. It does not wait for open transactions, so it is
    /// for display and administration: a consumer starts from [`fetch_committed`](Self::fetch_committed).
    pub async fn list_committed(&self) -> Result<BTreeMap<TopicPartition, CommittedOffset>> {
        self.reader.list_committed().await
    }

    /// Looks up the start position of each of `partitions`.
    ///
    /// A partition starts at its commit. Without one, `reset` applies only if the group had no commit on any
    /// partition of the topic, and the topic existed when it was first looked up. In every other case the partition
    /// starts at its beginning, so that nothing is skipped.
    /// `OffsetReset::None` makes any missing commit an `ErrorKind::NoOffset`. Each choice is logged with its reason.
    #[doc(hidden)]
    pub fn find_start_positions<'a>(
        &'a self,
        partitions: &'a [TopicPartition],
        reset: OffsetReset,
    ) -> Lookup<'a, StartPosition> {
        Lookup::new(move |policy| self.start_resolver.find_starts(partitions, reset, policy))
    }

    /// Commits, with one result for each commit, in order.
    ///
    /// The commits are queued by this call, whether or not the future is polled, and never overtake earlier ones
    /// of their partition. Each is retried on its own for `default.api.timeout.ms`. Too long a metadata string gives
    /// `ErrorKind::MetadataTooLarge`, and that partition's offset is not stored either.
    pub fn commit(&self, commits: Vec<Commit>) -> impl Future<Output = Vec<Result<()>>> + Send + use<> {
        self.queue.push(commits)
    }

    /// Completes once the commits queued so far for `partitions`, or for all partitions, have succeeded or failed.
    pub(crate) fn flush_commits(
        &self,
        partitions: Option<&[TopicPartition]>,
    ) -> impl Future<Output = ()> + Send + use<> {
        self.queue.flush(partitions)
    }
}

impl fmt::Debug for Offsets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Offsets").field("group_id", &self.connection.group).finish_non_exhaustive()
    }
}
