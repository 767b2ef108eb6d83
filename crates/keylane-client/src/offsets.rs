//! The ListOffsets and OffsetForLeaderEpoch requests to partition leaders.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::stream::{self, FuturesUnordered, StreamExt};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
use kafka_protocol::messages::{BrokerId, ListOffsetsRequest, OffsetForLeaderEpochRequest};
use keylane_core::position::EpochEnd;

use crate::client::make_unknown_topic_final;
use crate::cluster::Leader;
use crate::lookup::{
    Attempt, Lookup, PartitionResults, ReturnPolicy, fail_partitions, get_successful, retry_partitions,
};
use crate::protocol::to_topic_name;
use crate::{Client, Error, ErrorKind, Isolation, Result, TopicPartition};

/// The replica id of a client that is not a broker.
const CONSUMER_REPLICA_ID: BrokerId = BrokerId(-1);
pub(crate) const LATEST_TIMESTAMP: i64 = -1;
pub(crate) const EARLIEST_TIMESTAMP: i64 = -2;
const LIST_ACTION: &str = "list the offsets of";

/// Specifies an offset in a partition's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetSpec {
    /// The log start offset.
    Earliest,
    /// The offset after the last record that `isolation.level` lets a consumer read.
    Latest,
    /// The first record at or after this time, in milliseconds since the Unix epoch, or the end offset if there is
    /// none.
    Timestamp(i64),
}

/// The partitions that one broker leads, each with its leader epoch.
type LeaderEpochs = BTreeMap<TopicPartition, i32>;

impl Client {
    /// Looks up the offset that `spec` specifies in each of `partitions`.
    pub fn list_offsets<'a>(&'a self, partitions: &'a [TopicPartition], spec: OffsetSpec) -> Lookup<'a, i64> {
        self.list_offsets_with_isolation(partitions, spec, self.settings().fetch.isolation)
    }

    /// As [`list_offsets`](Self::list_offsets), with `isolation` instead of the client's `isolation.level`.
    pub fn list_offsets_with_isolation<'a>(
        &'a self,
        partitions: &'a [TopicPartition],
        spec: OffsetSpec,
        isolation: Isolation,
    ) -> Lookup<'a, i64> {
        Lookup::new(move |policy| async move {
            match spec {
                OffsetSpec::Earliest => list_offsets_at(self, partitions, EARLIEST_TIMESTAMP, isolation, policy).await,
                OffsetSpec::Latest => list_offsets_at(self, partitions, LATEST_TIMESTAMP, isolation, policy).await,
                OffsetSpec::Timestamp(timestamp_ms) => {
                    // The ends are read first, so that a record written between the two requests is not skipped.
                    let mut results = list_offsets_at(self, partitions, LATEST_TIMESTAMP, isolation, policy).await;
                    let available = get_successful(&results);
                    let found = list_offsets_at(self, &available, timestamp_ms.max(0), isolation, policy).await;
                    let ends = results.iter_mut().filter(|(_, end)| end.is_ok());
                    for ((_, result), (_, found)) in ends.zip(found) {
                        if !matches!(found, Ok(..0)) {
                            *result = found;
                        }
                    }
                    results
                }
            }
        })
    }
}

pub(crate) fn make_missing_entry_error(node: i32, partition: &TopicPartition) -> Error {
    let message = format!("the response from broker {node} has no entry for partition {partition}");
    Error::new(ErrorKind::IncompleteResponse, message).with_broker_id(node).with_partition(partition)
}

/// Sends one OffsetForLeaderEpoch request. Returns where `epoch` ended in the leader's log, if the leader knows it.
pub(crate) async fn request_epoch_end(
    client: &Client,
    partition: &TopicPartition,
    leader: Leader,
    epoch: i32,
) -> Result<Option<EpochEnd>> {
    let entry = OffsetForLeaderPartition::default()
        .with_partition(partition.partition)
        .with_current_leader_epoch(leader.epoch)
        .with_leader_epoch(epoch);
    let topic =
        OffsetForLeaderTopic::default().with_topic(to_topic_name(&partition.topic)).with_partitions(vec![entry]);
    let request = OffsetForLeaderEpochRequest::default().with_replica_id(CONSUMER_REPLICA_ID).with_topics(vec![topic]);
    let response = client.get_connection(leader.node).await?.send(&request).await?;
    let end = response.topics.first().and_then(|topic| topic.partitions.first());
    let end = end.ok_or_else(|| make_missing_entry_error(leader.node, partition))?;
    Error::check_code(end.error_code, || format!("cannot check the log of {partition}"))
        .map_err(|error| error.with_partition(partition).with_broker_id(leader.node))?;
    let is_known = end.leader_epoch >= 0 && end.end_offset >= 0;
    Ok(is_known.then_some(EpochEnd { epoch: end.leader_epoch, end_offset: end.end_offset }))
}

/// One attempt to read the offset at `timestamp` from `leader`, with uncommitted transactions included.
pub(crate) async fn request_offset(
    client: &Client,
    partition: &TopicPartition,
    leader: Leader,
    timestamp: i64,
) -> Result<i64> {
    let partitions = LeaderEpochs::from([(partition.clone(), leader.epoch)]);
    let mut offsets = request_offsets(client, leader.node, partitions, timestamp, Isolation::ReadUncommitted).await?;
    offsets.remove(partition).unwrap_or_else(|| Err(make_missing_entry_error(leader.node, partition)))
}

pub(crate) async fn find_leader(client: &Client, partition: &TopicPartition) -> Result<Leader> {
    client.track_topic(&partition.topic);
    if let Ok(leader) = client.get_cluster().get_leader(partition) {
        return Ok(leader);
    }
    client.refresh_metadata().await?.get_leader(partition).map_err(make_unknown_topic_final)
}

async fn list_offsets_at(
    client: &Client,
    partitions: &[TopicPartition],
    timestamp: i64,
    isolation: Isolation,
    policy: ReturnPolicy,
) -> PartitionResults<i64> {
    let attempt = |partitions| {
        send_to_leaders(client, partitions, LIST_ACTION, move |node, partitions| {
            request_offsets(client, node, partitions, timestamp, isolation)
        })
    };
    retry_partitions(client, partitions, policy, LIST_ACTION, attempt).await
}

/// Calls `send` once for each broker that leads some of `partitions`. No broker waits for another.
fn send_to_leaders<'a, T: Send + 'a, F>(
    client: &'a Client,
    partitions: Vec<TopicPartition>,
    action: &'a str,
    send: impl Fn(i32, LeaderEpochs) -> F + Send + 'a,
) -> Attempt<'a, T>
where
    F: Future<Output = Result<BTreeMap<TopicPartition, Result<T>>>> + Send + 'a,
{
    let requests = async move {
        let (by_leader, leaderless) = group_by_leader(client, partitions).await;
        let requests = by_leader.into_iter().map(|(node, leader_epochs)| {
            let partitions = Vec::from_iter(leader_epochs.keys().cloned());
            let response = send(node, leader_epochs);
            async move {
                let mut results = match response.await {
                    Ok(results) => results,
                    Err(error) => return fail_partitions(&partitions, action, &error),
                };
                let take_result = |partition: TopicPartition| {
                    let result =
                        results.remove(&partition).unwrap_or_else(|| Err(make_missing_entry_error(node, &partition)));
                    (partition, result)
                };
                partitions.into_iter().map(take_result).collect()
            }
        });
        stream::iter([leaderless]).chain(FuturesUnordered::from_iter(requests))
    };
    stream::once(requests).flatten().boxed()
}

/// Returns the partitions by their leader's node id, and an error for each partition that has no leader.
async fn group_by_leader<T>(
    client: &Client,
    partitions: Vec<TopicPartition>,
) -> (BTreeMap<i32, LeaderEpochs>, PartitionResults<T>) {
    for partition in &partitions {
        client.track_topic(&partition.topic);
    }
    let mut cluster = client.get_cluster();
    let mut refresh_error = None;
    if partitions.iter().any(|partition| cluster.get_leader(partition).is_err()) {
        match client.refresh_metadata().await {
            Ok(refreshed) => cluster = refreshed,
            Err(error) => refresh_error = Some(error),
        }
    }
    let mut by_leader = BTreeMap::<_, LeaderEpochs>::new();
    let mut leaderless = Vec::new();
    for partition in partitions {
        match (cluster.get_leader(&partition), &refresh_error) {
            (Ok(leader), _) => {
                by_leader.entry(leader.node).or_default().insert(partition, leader.epoch);
            }
            (Err(_), Some(error)) => leaderless.extend(fail_partitions(&[partition], "find the leader of", error)),
            (Err(error), None) => leaderless.push((partition, Err(make_unknown_topic_final(error)))),
        }
    }
    (by_leader, leaderless)
}

async fn request_offsets(
    client: &Client,
    node: i32,
    partitions: LeaderEpochs,
    timestamp: i64,
    isolation: Isolation,
) -> Result<BTreeMap<TopicPartition, Result<i64>>> {
    let mut by_topic = BTreeMap::<_, Vec<_>>::new();
    for (partition, leader_epoch) in partitions {
        let entry = ListOffsetsPartition::default()
            .with_partition_index(partition.partition)
            .with_current_leader_epoch(leader_epoch)
            .with_timestamp(timestamp);
        by_topic.entry(partition.topic).or_default().push(entry);
    }
    let topics = by_topic
        .into_iter()
        .map(|(name, entries)| ListOffsetsTopic::default().with_name(to_topic_name(&name)).with_partitions(entries));
    let request = ListOffsetsRequest::default()
        .with_replica_id(CONSUMER_REPLICA_ID)
        .with_isolation_level(isolation.to_wire_value())
        .with_topics(topics.collect());
    let mut offsets = BTreeMap::new();
    for topic in client.get_connection(node).await?.send(&request).await?.topics {
        let name: Arc<str> = topic.name.as_str().into();
        for entry in topic.partitions {
            let partition = TopicPartition::new(name.clone(), entry.partition_index);
            let checked = Error::check_code(entry.error_code, || format!("cannot {LIST_ACTION} {partition}"));
            let checked = checked.map_err(|error| error.with_partition(&partition).with_broker_id(node));
            offsets.insert(partition, checked.map(|()| entry.offset));
        }
    }
    Ok(offsets)
}
