//! The server-side assignors, which compute each member's target assignment.

use std::collections::BTreeMap;
use std::sync::Arc;

use keylane_core::TopicPartition;
use keylane_core::assignor::{Assignor, Subscriber};
use uuid::Uuid;

use super::heartbeat::ServerAssignor;
use super::member::Member;

/// The id and partition count of each topic, by name.
pub(crate) type TopicsByName = BTreeMap<String, (Uuid, i32)>;

impl ServerAssignor {
    /// `uniform` is balanced and sticky like Kafka's, but may choose other partitions to move.
    pub(super) fn update_targets(self, members: &mut BTreeMap<String, Member>, topics: &TopicsByName) {
        let names: BTreeMap<Uuid, Arc<str>> =
            topics.iter().map(|(name, (id, _))| (*id, name.as_str().into())).collect();
        let partition_counts = topics.values().map(|(id, count)| (names[id].clone(), *count)).collect();
        let mut subscribers = Vec::new();
        for (member_id, member) in &*members {
            let previous_target = member.target.iter();
            subscribers.push(Subscriber {
                member_id: member_id.clone(),
                instance_id: member.instance_id.clone(),
                topics: member.topics.iter().map(|name| name.as_str().into()).collect(),
                owned: previous_target
                    .filter_map(|(id, index)| Some(TopicPartition::new(names.get(id)?.clone(), *index)))
                    .collect(),
                generation: 0,
            });
        }
        let assignor = match self {
            Self::Uniform => Assignor::Sticky,
            Self::Range => Assignor::Range,
        };
        for (member, target) in members.values_mut().zip(assignor.assign(&subscribers, &partition_counts)) {
            member.target = target.iter().map(|partition| (topics[&*partition.topic].0, partition.partition)).collect();
        }
    }
}
