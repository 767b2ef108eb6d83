//! Reads a group's committed offsets with OffsetFetch requests.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use futures_util::stream::StreamExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetFetchRequest;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use keylane_core::TopicPartition;
use keylane_core::position::Position;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::coordinator_connection::{CoordinatorConnection, get_response_error};
use super::group_indexes_by_topic;
use crate::lookup::{ReturnPolicy, fail_partitions, retry_partitions};
use crate::protocol::to_topic_name;
use crate::{Error, ErrorKind, Lookup, PartitionResults, Result};

/// After a longer gap between two lookups, a commit in flight may be another one than before.
const MAX_LOOKUP_GAP: Duration = Duration::from_secs(10);

const READ_ACTION: &str = "read the committed offset of";

/// A group's committed offset for one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CommittedOffset {
    /// The position at which the group resumes.
    pub position: Position,
    /// The commit's metadata string.
    pub metadata: String,
}

pub(super) struct OffsetReader {
    connection: CoordinatorConnection,
    /// For each partition, the period during which consecutive lookups have found a commit in flight.
    unstable_periods: Mutex<BTreeMap<TopicPartition, Range<Instant>>>,
}

impl OffsetReader {
    pub(super) fn new(connection: CoordinatorConnection) -> Self {
        Self { connection, unstable_periods: Mutex::default() }
    }

    pub(super) fn fetch_committed<'a>(
        &'a self,
        partitions: &'a [TopicPartition],
    ) -> Lookup<'a, Option<CommittedOffset>> {
        Lookup::new(move |policy| async move {
            let started_at = Instant::now();
            let mut results = self.read_commits(partitions, true, policy).await;
            let overdue = self.find_overdue_commits(&results, started_at);
            let completed = BTreeMap::from_iter(self.read_commits(&overdue, false, policy).await);
            for (partition, result) in &mut results {
                if let (Some(completed), Err(error)) = (completed.get(partition), &result) {
                    tracing::warn!("{error}; using the last completed commit, so some records may be repeated");
                    result.clone_from(completed);
                }
            }
            results
        })
    }

    pub(super) async fn list_committed(&self) -> Result<BTreeMap<TopicPartition, CommittedOffset>> {
        self.connection.client.run_with_retries(|| self.fetch_completed(None)).await
    }

    /// The partitions whose commit has been in flight for `default.api.timeout.ms`.
    ///
    /// On Kafka 2.7, a commit that was rejected for its metadata counts as in flight until the partition's next commit.
    /// If its sender has crashed, there is no next commit until another member starts the partition.
    fn find_overdue_commits<T>(&self, results: &PartitionResults<T>, started_at: Instant) -> Vec<TopicPartition> {
        let mut unstable_periods = self.unstable_periods.lock();
        unstable_periods.retain(|_, period| started_at < period.end + MAX_LOOKUP_GAP);
        let mut overdue = Vec::new();
        for (partition, result) in results {
            match result {
                Ok(_) => {
                    unstable_periods.remove(partition);
                }
                Err(error) if get_response_error(error) == Some(ResponseError::UnstableOffsetCommit) => {
                    let period = unstable_periods.entry(partition.clone()).or_insert(started_at..started_at);
                    period.end = Instant::now();
                    if period.start.elapsed() >= self.connection.client.settings().api_timeout {
                        unstable_periods.remove(partition);
                        overdue.push(partition.clone());
                    }
                }
                Err(_) => {}
            }
        }
        overdue
    }

    async fn read_commits(
        &self,
        partitions: &[TopicPartition],
        require_stable: bool,
        policy: ReturnPolicy,
    ) -> PartitionResults<Option<CommittedOffset>> {
        let attempt = |partitions: Vec<TopicPartition>| {
            let request = async move {
                match self.request_offsets(Some(&partitions), require_stable).await {
                    Ok(results) => Vec::from_iter(results),
                    Err(error) => fail_partitions(&partitions, READ_ACTION, &error),
                }
            };
            stream::once(request).boxed()
        };
        retry_partitions(&self.connection.client, partitions, policy, READ_ACTION, attempt).await
    }

    /// One attempt to read the completed commits of `partitions`, or of the whole group.
    pub(super) async fn fetch_completed(
        &self,
        partitions: Option<&[TopicPartition]>,
    ) -> Result<BTreeMap<TopicPartition, CommittedOffset>> {
        let mut commits = BTreeMap::new();
        for (partition, result) in self.request_offsets(partitions, false).await? {
            if let Some(commit) = result? {
                commits.insert(partition, commit);
            }
        }
        Ok(commits)
    }

    /// Sends one OffsetFetch request. With `require_stable`, a partition gets an error while one of its commits is in
    /// flight.
    async fn request_offsets(
        &self,
        partitions: Option<&[TopicPartition]>,
        require_stable: bool,
    ) -> Result<BTreeMap<TopicPartition, Result<Option<CommittedOffset>>>> {
        let topic = |(name, indexes): (&Arc<str>, _)| {
            OffsetFetchRequestTopic::default().with_name(to_topic_name(name)).with_partition_indexes(indexes)
        };
        let request = OffsetFetchRequest::default()
            .with_group_id(self.connection.get_group_id())
            .with_topics(partitions.map(|partitions| group_indexes_by_topic(partitions).map(topic).collect()))
            .with_require_stable(require_stable);
        let response = self.connection.send(&request).await?;
        self.connection.check_error_code(response.error_code, "reading the offsets of")?;

        let mut results = BTreeMap::new();
        for topic in response.topics {
            let name: Arc<str> = topic.name.as_str().into();
            for entry in topic.partitions {
                let partition = TopicPartition::new(name.clone(), entry.partition_index);
                let checked = self
                    .connection
                    .check_error_code(entry.error_code, format_args!("reading the offset of {partition} in"));
                let position = Position::new(entry.committed_offset, entry.committed_leader_epoch);
                let metadata = entry.metadata.as_deref().unwrap_or_default().to_owned();
                let commit = (position.offset >= 0).then_some(CommittedOffset { position, metadata });
                results.insert(partition, checked.map(|()| commit));
            }
        }
        for partition in partitions.unwrap_or_default() {
            results.entry(partition.clone()).or_insert_with(|| {
                let message = format!(
                    "the OffsetFetch response for group {} has no entry for {partition}",
                    self.connection.group
                );
                Err(Error::new(ErrorKind::Protocol, message))
            });
        }
        Ok(results)
    }
}
