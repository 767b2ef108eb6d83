//! Chooses start positions: the group's commit, or else an offset that `auto.offset.reset` and the topic's history
//! determine.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use keylane_core::TopicPartition;
use keylane_core::membership::{MissingCommitReason, TopicHistory};
use parking_lot::Mutex;
use tracing::{debug, info, warn};

use super::history::Histories;
use super::offset_reader::OffsetReader;
use super::{CommittedOffset, format_partitions, group_indexes_by_topic};
use crate::cluster::{Cluster, TopicPin};
use crate::lookup::{PartitionResults, ReturnPolicy, fail_partitions};
use crate::{Client, Error, ErrorKind, OffsetReset, OffsetSpec, Position, Result, TopicMetadata};

const START_ACTION: &str = "find the start position of";

/// The start position of one partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StartPosition {
    /// The partition.
    pub partition: TopicPartition,
    /// The first offset to read.
    pub position: Position,
    /// The commit's metadata. `None` if there was no commit: then commit `position` before the first record runs,
    /// or a crash would choose a new one.
    pub metadata: Option<String>,
}

pub(super) struct StartResolver {
    client: Client,
    group: Arc<str>,
    reader: Arc<OffsetReader>,
    histories: Histories,
    /// For each partition that was unavailable at the group's first start, the time of that start.
    delayed_starts: Mutex<BTreeMap<TopicPartition, SystemTime>>,
    /// The topics of a member's latest join. `None` before the first, and outside a group.
    subscription_pins: Mutex<Option<Vec<TopicPin>>>,
}

impl StartResolver {
    pub(super) fn new(client: &Client, group: Arc<str>, reader: Arc<OffsetReader>, histories: Histories) -> Self {
        Self {
            client: client.clone(),
            group,
            reader,
            histories,
            delayed_starts: Mutex::default(),
            subscription_pins: Mutex::default(),
        }
    }

    pub(super) async fn find_starts(
        &self,
        partitions: &[TopicPartition],
        reset: OffsetReset,
        policy: ReturnPolicy,
    ) -> PartitionResults<StartPosition> {
        let topics: BTreeSet<_> = partitions.iter().map(|partition| partition.topic.clone()).collect();
        if topics.iter().any(|topic| !self.histories.lock().contains_key(topic))
            && let Err(error) = self.client.run_with_retries(|| self.load_histories(&topics, false)).await
        {
            return fail_partitions(partitions, START_ACTION, &error);
        }
        let mut starts = BTreeMap::new();
        let mut uncommitted = Vec::new();
        for (partition, result) in self.reader.fetch_committed(partitions).run(policy).await {
            match result {
                Ok(Some(CommittedOffset { position, metadata })) => {
                    debug!(group = &*self.group, "{partition} resumes at its commit, offset {}", position.offset);
                    if let Some(history) = self.histories.lock().get_mut(&partition.topic) {
                        history.record_commit(partition.partition);
                    }
                    starts
                        .insert(partition.clone(), Ok(StartPosition { partition, position, metadata: Some(metadata) }));
                }
                Ok(None) => uncommitted.push(partition),
                Err(error) => {
                    starts.insert(partition, Err(error));
                }
            }
        }
        starts.extend(self.choose_starts(uncommitted, reset, policy).await);
        partitions.iter().map(|partition| (partition.clone(), starts[partition].clone())).collect()
    }

    /// Prepares a join with the subscription `topics`: keeps them in the metadata, and reads their histories.
    pub(super) async fn prepare_subscription(&self, topics: &BTreeSet<Arc<str>>) -> Result<()> {
        let pins = topics.iter().map(|name| self.client.pin_topic(name)).collect();
        let has_subscribed = self.subscription_pins.lock().is_some();
        self.load_histories(topics, has_subscribed).await?;
        self.histories.lock().retain(|name, _| topics.contains(name));
        self.delayed_starts.lock().retain(|partition, _| topics.contains(&partition.topic));
        *self.subscription_pins.lock() = Some(pins);
        Ok(())
    }

    /// Reads the commits of every partition of those `topics` that the group may still be starting on.
    ///
    /// With `has_subscribed`, a topic without a history has appeared since the member's first join.
    async fn load_histories(&self, topics: &BTreeSet<Arc<str>>, has_subscribed: bool) -> Result<()> {
        let is_starting = |topic: &&Arc<str>| self.histories.lock().get(*topic).is_none_or(TopicHistory::is_starting);
        let starting_topics: Vec<_> = topics.iter().filter(is_starting).collect();
        if starting_topics.is_empty() {
            return Ok(());
        }
        let cluster = self.client.load_topics(&starting_topics).await?;
        self.record_topic_changes(&cluster);
        let existing = starting_topics.iter().filter_map(|name| cluster.get_topic(name).ok());
        let partitions: Vec<_> = existing.flat_map(TopicMetadata::topic_partitions).collect();
        // Another member may be assigned such a partition first, so this one would never see its lookup fail.
        let now = SystemTime::now();
        for partition in partitions.iter().filter(|partition| cluster.get_leader(partition).is_err()) {
            self.delayed_starts.lock().entry(partition.clone()).or_insert(now);
        }
        let committed = self.reader.fetch_completed(Some(&partitions)).await?;
        let mut started: BTreeMap<_, _> = group_indexes_by_topic(committed.keys()).collect();
        let mut histories = self.histories.lock();
        for name in starting_topics {
            let started = started.remove(name).unwrap_or_default();
            let identity = cluster.get_identity(name).map(|identity| identity.value);
            let history = histories.entry(name.clone()).or_insert_with(|| match cluster.get_topic(name) {
                Ok(topic) if !has_subscribed => {
                    TopicHistory::new(identity, topic.partitions.len() as i32, started.iter().copied())
                }
                _ => TopicHistory::for_new_topic(identity),
            });
            for partition in started {
                history.record_commit(partition);
            }
        }
        Ok(())
    }

    /// Records which known topics have been deleted or replaced.
    pub(super) fn record_topic_changes(&self, cluster: &Cluster) {
        for (name, history) in self.histories.lock().iter_mut() {
            match cluster.topics.get(name) {
                Some(Ok(_)) => history.record_topic_id(cluster.get_identity(name).map(|identity| identity.value)),
                Some(Err(error)) if error.kind() == ErrorKind::UnknownTopic => history.record_deletion(),
                Some(Err(_)) | None => {}
            }
        }
    }

    /// Chooses starts for partitions that have no commit.
    async fn choose_starts(
        &self,
        partitions: Vec<TopicPartition>,
        reset: OffsetReset,
        policy: ReturnPolicy,
    ) -> PartitionResults<StartPosition> {
        let (client, group) = (&self.client, &*self.group);
        if partitions.is_empty() {
            return Vec::new();
        }
        let Some(first_start) = get_first_start_spec(reset) else {
            let message = format!(
                "group {group} has no committed offset for {} and auto.offset.reset=none; \
                 reset the group's offsets, or set it to earliest",
                format_partitions(&partitions)
            );
            let error = Error::new(ErrorKind::NoOffset, message);
            let fail = |partition: TopicPartition| (partition.clone(), Err(error.clone().with_partition(&partition)));
            return partitions.into_iter().map(fail).collect();
        };
        if !matches!(first_start, OffsetSpec::Earliest) {
            // Records are about to be skipped, so check that the topic is still the one whose history was loaded.
            match client.load_topics(partitions.iter().map(|partition| &partition.topic)).await {
                Ok(cluster) => self.record_topic_changes(&cluster),
                Err(error) => return fail_partitions(&partitions, START_ACTION, &error),
            }
        }
        let started_at = SystemTime::now();
        let mut partitions_by_case = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            let explain = |history: &TopicHistory| history.get_missing_commit_reason(partition.partition);
            // No history means that the topic left the subscription a moment after it was assigned.
            let reason = self.histories.lock().get(&partition.topic).map_or(MissingCommitReason::Recreated, explain);
            let delayed_since = self.delayed_starts.lock().get(&partition).copied();
            partitions_by_case.entry((reason, delayed_since)).or_default().push(partition);
        }
        let lookups = partitions_by_case.iter().map(|(&case, partitions)| {
            let spec = match case {
                (MissingCommitReason::FirstStart, None) => first_start,
                (MissingCommitReason::FirstStart, Some(delayed_since)) => get_delayed_start(first_start, delayed_since),
                _ => OffsetSpec::Earliest,
            };
            client.list_offsets(partitions, spec).run(policy)
        });
        let offsets = join_all(Vec::from_iter(lookups)).await;
        let mut starts = Vec::new();
        for (&(reason, _), offsets) in partitions_by_case.keys().zip(offsets) {
            for (partition, offset) in offsets {
                if offset.is_err() {
                    self.delayed_starts.lock().entry(partition.clone()).or_insert(started_at);
                }
                let start = offset.map(|offset| {
                    log_start_position(group, &partition, offset, reason, reset);
                    StartPosition { partition: partition.clone(), position: Position::at(offset), metadata: None }
                });
                starts.push((partition, start));
            }
        }
        starts
    }
}

/// The offset at which a group starts a topic that it has never committed, or `None` if `reset` forbids that.
pub(crate) fn get_first_start_spec(reset: OffsetReset) -> Option<OffsetSpec> {
    match reset {
        OffsetReset::Earliest => Some(OffsetSpec::Earliest),
        OffsetReset::Latest => Some(OffsetSpec::Latest),
        OffsetReset::ByDuration(age) => {
            let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
            Some(OffsetSpec::Timestamp(now.saturating_sub(age).as_millis() as i64))
        }
        OffsetReset::None => None,
    }
}

/// Converts `spec` to what it specified at `delayed_since`, when its lookup failed. A later end offset would skip the
/// records that were written in between.
pub(crate) fn get_delayed_start(spec: OffsetSpec, delayed_since: SystemTime) -> OffsetSpec {
    match spec {
        OffsetSpec::Earliest => spec,
        OffsetSpec::Latest => {
            OffsetSpec::Timestamp(delayed_since.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64)
        }
        OffsetSpec::Timestamp(timestamp_ms) => {
            OffsetSpec::Timestamp(timestamp_ms - delayed_since.elapsed().unwrap_or_default().as_millis() as i64)
        }
    }
}

fn log_start_position(
    group: &str,
    partition: &TopicPartition,
    offset: i64,
    reason: MissingCommitReason,
    reset: OffsetReset,
) {
    match reason {
        MissingCommitReason::FirstStart => info!(
            group,
            "{partition} starts at offset {offset} by auto.offset.reset={reset}: the group has no commit on this topic \
             (it is new, or its offsets have expired)"
        ),
        MissingCommitReason::NewToGroup if offset == 0 => info!(
            group,
            "{partition} starts at its beginning, offset 0: the group has read this topic but has no commit on this partition"
        ),
        MissingCommitReason::NewToGroup => warn!(
            group,
            "{partition} starts at its beginning, offset {offset}: the group has read this topic but has no commit on \
             this partition (it was added later, or its offset has expired), and earlier records have been deleted"
        ),
        MissingCommitReason::NewTopic => {
            info!(
                group,
                "{partition} starts at its beginning, offset {offset}: the topic appeared after this consumer started"
            );
        }
        MissingCommitReason::CommitDeleted => warn!(
            group,
            "{partition} starts again at its beginning, offset {offset}: its committed offset has expired or was deleted"
        ),
        MissingCommitReason::Recreated => {
            warn!(
                group,
                "{partition} starts at its beginning, offset {offset}: the topic was deleted and created again"
            );
        }
    }
}
