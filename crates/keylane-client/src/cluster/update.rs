//! The rules for applying a Metadata response to a snapshot. Brokers learn of changes at different times, so a response
//! may be older than the snapshot. A change that staleness could explain is applied only once it is confirmed.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::messages::MetadataResponse;

use super::identity::TopicIdentity;
use super::tracked::TopicSelection;
use super::{
    BrokerMetadata, Cluster, PartitionMetadata, TopicMetadata, Topics, make_unknown_topic_error, parse_topics,
};
use crate::{Address, ErrorKind, Result};

/// A snapshot under construction.
pub(super) struct Update<'a> {
    known: &'a Cluster,
    cluster: Cluster,
    /// The response's entries for topics that it shows as missing, recreated or restored after a deletion.
    pub(super) unconfirmed: Topics,
    /// Whether another broker is known to have newer metadata than the response.
    pub(super) is_stale: bool,
    /// Whether the response has a retriable error for a known topic, and so does not show how new its metadata is.
    pub(super) is_inconclusive: bool,
}

impl<'a> Update<'a> {
    pub(super) fn new(known: &'a Cluster, response: &MetadataResponse, selection: &TopicSelection) -> Self {
        let cluster = Cluster {
            id: response.cluster_id.as_ref().map(ToString::to_string),
            brokers: read_brokers(response),
            controller: Some(response.controller_id.0).filter(|id| *id >= 0),
            ..Cluster::default()
        };
        let mut topics = Topics::from_iter(parse_topics(response));
        let listed_before = known.topics.iter().filter(|(_, topic)| selection.includes_all && topic.is_ok());
        for name in selection.names.iter().chain(listed_before.map(|(name, _)| name)) {
            topics.entry(name.clone()).or_insert_with(|| Err(make_unknown_topic_error(name)));
        }
        let mut update = Self { known, cluster, unconfirmed: Topics::new(), is_stale: false, is_inconclusive: false };
        for (name, topic) in topics {
            if needs_confirmation(known, &name, &topic) {
                update.unconfirmed.insert(name, topic);
            } else {
                update.apply_topic(name, topic);
            }
        }
        update
    }

    /// The brokers that the response lists.
    pub(super) fn list_addresses(&self) -> Vec<Address> {
        self.cluster.list_addresses().cloned().collect()
    }

    /// Whether the snapshot has nothing on `name` that a response could contradict.
    pub(super) fn is_first_lookup(&self, name: &str) -> bool {
        !self.known.identities.contains_key(name)
    }

    /// Confirms that the unconfirmed topic `name` is `topic`.
    pub(super) fn confirm_topic(&mut self, name: Arc<str>, topic: Result<TopicMetadata>) {
        self.unconfirmed.remove(&name);
        let identity = match (self.known.identities.get(&name), &topic) {
            (None, Ok(topic)) => Some(TopicIdentity::new(topic.id)),
            (Some(known), Ok(topic)) if topic.id.is_some() && topic.id == known.topic_id => {
                Some(TopicIdentity { is_deleted: false, ..*known })
            }
            (Some(known), Ok(topic)) => Some(known.make_successor(topic.id)),
            (Some(known), Err(_)) if is_missing(&topic) => Some(TopicIdentity { is_deleted: true, ..*known }),
            (known, Err(_)) => known.copied(),
        };
        self.insert_topic(name, topic, identity);
    }

    /// The new snapshot. Topics that are still unconfirmed stay as they were.
    pub(super) fn finish(mut self) -> Cluster {
        for (name, topic) in std::mem::take(&mut self.unconfirmed) {
            let kept = self.known.topics.get(&name).cloned().unwrap_or(topic);
            let identity = self.known.identities.get(&name).copied();
            self.insert_topic(name, kept, identity);
        }
        if self.is_stale {
            self.cluster.brokers.extend(self.known.brokers.clone());
        }
        self.cluster
    }

    fn apply_topic(&mut self, name: Arc<str>, topic: Result<TopicMetadata>) {
        let mut identity = self.known.identities.get(&name).copied();
        let topic = match (self.known.topics.get(&name), topic) {
            (Some(Ok(known)), Ok(mut topic)) if is_behind(&topic, known) => {
                self.is_stale = true;
                for (index, partition) in known.partitions.iter().enumerate() {
                    match topic.partitions.get_mut(index) {
                        Some(received) if has_lower_epoch(received, partition) => received.clone_from(partition),
                        Some(_) => {}
                        None => topic.partitions.push(partition.clone()),
                    }
                }
                Ok(topic)
            }
            (Some(Ok(known)), Err(error)) if error.is_retriable() => {
                self.is_inconclusive = true;
                Ok(known.clone())
            }
            (_, topic) => topic,
        };
        if let Ok(topic) = &topic {
            let identity = identity.get_or_insert_with(|| TopicIdentity::new(topic.id));
            identity.topic_id = topic.id.or(identity.topic_id);
        }
        self.insert_topic(name, topic, identity);
    }

    fn insert_topic(&mut self, name: Arc<str>, topic: Result<TopicMetadata>, identity: Option<TopicIdentity>) {
        if let Some(identity) = identity {
            self.cluster.identities.insert(name.clone(), identity);
        }
        self.cluster.topics.insert(name, topic);
    }
}

/// Whether `topic` is a change that a stale broker could also report.
pub(crate) fn needs_confirmation(known: &Cluster, name: &str, topic: &Result<TopicMetadata>) -> bool {
    match (known.identities.get(name), topic) {
        (None, _) => is_missing(topic) && !known.topics.contains_key(name),
        (Some(identity), Err(_)) => is_missing(topic) && !identity.is_deleted,
        (Some(identity), Ok(_)) if identity.is_deleted => true,
        (Some(identity), Ok(topic)) => match (identity.topic_id, topic.id) {
            (Some(known_id), Some(id)) => known_id != id,
            // Without ids, a lower epoch or partition count may be a recreated topic.
            _ => matches!(known.topics.get(name), Some(Ok(known_topic)) if is_behind(topic, known_topic)),
        },
    }
}

pub(super) fn is_missing(topic: &Result<TopicMetadata>) -> bool {
    topic.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownTopic)
}

fn is_behind(topic: &TopicMetadata, known: &TopicMetadata) -> bool {
    topic.partitions.len() < known.partitions.len()
        || topic.partitions.iter().zip(&known.partitions).any(|(received, known)| has_lower_epoch(received, known))
}

fn has_lower_epoch(received: &PartitionMetadata, known: &PartitionMetadata) -> bool {
    (0..known.leader_epoch).contains(&received.leader_epoch)
}

fn read_brokers(response: &MetadataResponse) -> BTreeMap<i32, BrokerMetadata> {
    let brokers = response.brokers.iter().filter_map(|broker| {
        let address = Address { host: broker.host.to_string(), port: broker.port.try_into().ok()? };
        let rack = broker.rack.as_ref().map(ToString::to_string);
        Some((broker.node_id.0, BrokerMetadata { id: broker.node_id.0, address, rack }))
    });
    brokers.collect()
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::metadata_response::{MetadataResponsePartition, MetadataResponseTopic};
    use uuid::Uuid;

    use super::*;
    use crate::protocol::to_topic_name;

    /// Applies a response with one topic, whose partitions have `epochs`. An `id` of 0 is none.
    fn start_update<'a>(known: &'a Cluster, id: u8, epochs: &[i32]) -> Update<'a> {
        let partitions = epochs.iter().zip(0..).map(|(epoch, index)| {
            MetadataResponsePartition::default().with_partition_index(index).with_leader_epoch(*epoch)
        });
        let topic = MetadataResponseTopic::default()
            .with_name(Some(to_topic_name("orders")))
            .with_topic_id(Uuid::from_bytes([id; 16]))
            .with_partitions(partitions.collect());
        let selection = TopicSelection { names: ["orders".into()].into(), includes_all: false };
        Update::new(known, &MetadataResponse::default().with_topics(vec![topic]), &selection)
    }

    fn list_epochs(cluster: &Cluster) -> Vec<i32> {
        cluster.get_topic("orders").unwrap().partitions.iter().map(|partition| partition.leader_epoch).collect()
    }

    #[test]
    fn stale_response_lowers_neither_an_epoch_nor_the_partition_count() {
        let known = start_update(&Cluster::default(), 1, &[5, 5, 5]).finish();
        let update = start_update(&known, 1, &[4, 6]);
        assert!(update.is_stale);
        assert_eq!(list_epochs(&update.finish()), [5, 6, 5]);
    }

    #[test]
    fn recreation_is_applied_only_when_confirmed() {
        for (old_id, new_id) in [(1, 2), (0, 0)] {
            let known = start_update(&Cluster::default(), old_id, &[5, 5]).finish();
            assert_eq!(start_update(&known, new_id, &[0]).finish(), known);

            let mut update = start_update(&known, new_id, &[0]);
            let (name, topic) = update.unconfirmed.pop_first().unwrap();
            update.confirm_topic(name, topic);
            let confirmed = update.finish();
            assert_eq!(list_epochs(&confirmed), [0]);
            assert!(confirmed.identities["orders"].replaces(known.identities["orders"].value));
        }
    }

    #[test]
    fn id_from_a_broker_upgrade_is_no_recreation() {
        let known = start_update(&Cluster::default(), 0, &[5]).finish();
        let upgraded = start_update(&known, 1, &[6]).finish();
        assert_eq!(upgraded.identities["orders"].value, known.identities["orders"].value);
    }
}
