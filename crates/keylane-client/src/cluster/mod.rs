//! The cluster metadata: an immutable snapshot, which one task keeps current.

mod confirm;
mod identity;
mod metadata;
mod refresh;
mod request;
mod rotation;
mod shared;
mod tracked;
mod update;

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
use kafka_protocol::messages::{BrokerId, MetadataResponse};

use self::identity::TopicIdentity;
pub(crate) use self::metadata::Metadata;
pub(crate) use self::request::build_metadata_request;
pub(crate) use self::tracked::TopicPin;
pub(crate) use self::update::needs_confirmation;
use crate::{Address, BrokerMetadata, Error, ErrorKind, Result, TopicPartition};

/// Topics by name; an error for one that is missing or forbidden.
type Topics = BTreeMap<Arc<str>, Result<TopicMetadata>>;

/// One topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicMetadata {
    /// The topic's name.
    pub name: Arc<str>,
    /// The topic id, which changes when the topic is recreated. Brokers before 2.8 report none.
    pub id: Option<[u8; 16]>,
    /// Whether this is one of Kafka's internal topics.
    pub is_internal: bool,
    /// The partitions, in order.
    pub partitions: Vec<PartitionMetadata>,
}

/// One partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionMetadata {
    /// The partition's index.
    pub index: i32,
    /// The leader's broker id, unless an election is in progress.
    pub leader: Option<i32>,
    /// The leader epoch, or -1 if the broker reports none.
    pub leader_epoch: i32,
    /// The broker ids of the replicas.
    pub replicas: Vec<i32>,
    /// The broker ids of the in-sync replicas.
    pub in_sync_replicas: Vec<i32>,
    /// The broker ids of the offline replicas.
    pub offline_replicas: Vec<i32>,
}

/// A partition's leader and its epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Leader {
    pub(crate) node: i32,
    pub(crate) epoch: i32,
}

impl Leader {
    /// The epoch, unless the broker is too old to report one.
    pub(crate) fn known_epoch(self) -> Option<i32> {
        (self.epoch >= 0).then_some(self.epoch)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cluster {
    pub(crate) id: Option<String>,
    pub(crate) brokers: BTreeMap<i32, BrokerMetadata>,
    pub(crate) controller: Option<i32>,
    /// The tracked topics.
    pub(crate) topics: Topics,
    /// For each tracked topic that has existed.
    identities: BTreeMap<Arc<str>, TopicIdentity>,
}

impl Cluster {
    pub(crate) fn get_topic(&self, name: &str) -> Result<&TopicMetadata> {
        self.topics.get(name).ok_or_else(|| make_unknown_topic_error(name))?.as_ref().map_err(Error::clone)
    }

    pub(crate) fn get_topic_by_id(&self, id: [u8; 16]) -> Option<&TopicMetadata> {
        self.topics.values().flatten().find(|topic| topic.id == Some(id))
    }

    pub(crate) fn get_broker(&self, node: i32) -> Result<&BrokerMetadata> {
        self.brokers
            .get(&node)
            .ok_or_else(|| Error::new(ErrorKind::NoLeader, format!("broker {node} is down")).with_broker_id(node))
    }

    fn list_addresses(&self) -> impl Iterator<Item = &Address> {
        self.brokers.values().map(|broker| &broker.address)
    }

    pub(crate) fn get_leader(&self, partition: &TopicPartition) -> Result<Leader> {
        let found = self.get_topic(&partition.topic)?.partition(partition.partition)?;
        let node = found.leader.ok_or_else(|| {
            Error::new(ErrorKind::NoLeader, format!("{partition} has no leader")).with_partition(partition)
        })?;
        Ok(Leader { node, epoch: found.leader_epoch })
    }

    /// The identity of the topic `name`, if it exists.
    pub(crate) fn get_identity(&self, name: &str) -> Option<TopicIdentity> {
        self.get_latest_identity(name).filter(|_| self.get_topic(name).is_ok())
    }

    /// The identity of the latest topic named `name`, even if it has been deleted.
    pub(crate) fn get_latest_identity(&self, name: &str) -> Option<TopicIdentity> {
        self.identities.get(name).copied()
    }
}

pub(crate) fn parse_topics(response: &MetadataResponse) -> impl Iterator<Item = (Arc<str>, Result<TopicMetadata>)> {
    response.topics.iter().filter_map(|topic| {
        let name: Arc<str> = topic.name.as_ref()?.as_str().into();
        Some((name.clone(), TopicMetadata::from_response(name, topic)))
    })
}

pub(crate) fn make_unknown_topic_error(name: &str) -> Error {
    let message = format!("topic {name:?} does not exist; check the name, or create it with `keylane topics --create`");
    Error::new(ErrorKind::UnknownTopic, message).with_topic(name)
}

impl TopicMetadata {
    fn from_response(name: Arc<str>, topic: &MetadataResponseTopic) -> Result<Self> {
        Error::check_code(topic.error_code, || format!("cannot describe topic {name:?}")).map_err(
            |error| match error.kind() {
                ErrorKind::UnknownTopic => error.with_message(make_unknown_topic_error(&name)).with_topic(name.clone()),
                _ => error.with_topic(name.clone()),
            },
        )?;
        let mut partitions: Vec<_> = topic.partitions.iter().map(PartitionMetadata::from_response).collect();
        partitions.sort_by_key(|partition| partition.index);
        if partitions.is_empty() || !partitions.iter().zip(0..).all(|(partition, index)| partition.index == index) {
            return Err(
                Error::new(ErrorKind::NotReady, format!("topic {name:?} is still being created")).with_topic(name)
            );
        }
        let id = (!topic.topic_id.is_nil()).then(|| topic.topic_id.into_bytes());
        Ok(Self { name, id, is_internal: topic.is_internal, partitions })
    }

    /// The partition with `index`, or an error that states the valid range.
    pub fn partition(&self, index: i32) -> Result<&PartitionMetadata> {
        usize::try_from(index).ok().and_then(|index| self.partitions.get(index)).ok_or_else(|| {
            let (name, last) = (&self.name, self.partitions.len().saturating_sub(1));
            Error::new(ErrorKind::UnknownTopic, format!("topic {name:?} has no partition {index}, only 0 to {last}"))
                .with_partition(&TopicPartition::new(name.clone(), index))
        })
    }

    /// The names of all its partitions, in order.
    pub fn topic_partitions(&self) -> Vec<TopicPartition> {
        self.partitions.iter().map(|partition| TopicPartition::new(self.name.clone(), partition.index)).collect()
    }
}

impl PartitionMetadata {
    fn from_response(partition: &MetadataResponsePartition) -> Self {
        let ids = |brokers: &[BrokerId]| brokers.iter().map(|broker| broker.0).collect();
        Self {
            index: partition.partition_index,
            leader: Some(partition.leader_id.0).filter(|id| *id >= 0),
            leader_epoch: partition.leader_epoch,
            replicas: ids(&partition.replica_nodes),
            in_sync_replicas: ids(&partition.isr_nodes),
            offline_replicas: ids(&partition.offline_replicas),
        }
    }
}
