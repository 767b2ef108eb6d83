//! The partition assignors that a group's leader runs.
//!
//! Every assignor is a pure function, and its result does not depend on the order in which members are listed.

mod balance;
mod group;
mod name;
mod sticky;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::group::Subscriber;
use self::group::{Group, IndexedPartition};
pub use self::name::{Assignor, UnknownAssignor};
use crate::TopicPartition;

impl Assignor {
    /// Assigns the partitions of `topics`, which maps names to partition counts. Returns each member's sorted
    /// assignment, in the order of `members`.
    ///
    /// `CooperativeSticky` omits a partition that another member must revoke first. The next rebalance assigns it.
    pub fn assign(self, members: &[Subscriber], topics: &BTreeMap<Arc<str>, i32>) -> Vec<Vec<TopicPartition>> {
        let group = Group::new(members, topics);
        let assignments = match self {
            Self::Range => assign_range(&group),
            Self::RoundRobin => assign_round_robin(&group),
            Self::Sticky | Self::CooperativeSticky => sticky::assign(&group, self.is_cooperative()),
        };
        let mut named_assignments = vec![Vec::new(); members.len()];
        for (mut assignment, &(input_index, _)) in assignments.into_iter().zip(&group.members) {
            assignment.sort_unstable();
            named_assignments[input_index] = assignment
                .into_iter()
                .map(|(topic, partition)| TopicPartition::new(group.topics[topic].name.clone(), partition))
                .collect();
        }
        named_assignments
    }
}

fn assign_range(group: &Group<'_>) -> Vec<Vec<IndexedPartition>> {
    let mut assignments = vec![Vec::new(); group.members.len()];
    for (index, topic) in group.list_subscribed_topics() {
        let mut partitions = (0..topic.partitions).map(|partition| (index, partition));
        let (min_count, remainder) =
            (partitions.len() / topic.subscribers.len(), partitions.len() % topic.subscribers.len());
        for (rank, &member) in topic.subscribers.iter().enumerate() {
            assignments[member].extend(partitions.by_ref().take(min_count + usize::from(rank < remainder)));
        }
    }
    assignments
}

fn assign_round_robin(group: &Group<'_>) -> Vec<Vec<IndexedPartition>> {
    let mut assignments = vec![Vec::new(); group.members.len()];
    let mut next_member = 0;
    for (index, topic) in group.list_subscribed_topics() {
        let first = topic.subscribers.partition_point(|&member| member < next_member);
        for (partition, &member) in (0..topic.partitions).zip(topic.subscribers.iter().cycle().skip(first)) {
            assignments[member].push((index, partition));
            next_member = member + 1;
        }
    }
    assignments
}
