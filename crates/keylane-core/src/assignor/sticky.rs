//! The sticky assignors: they resolve each partition's current owner, then balance the assignment.

use std::cmp::Ordering;

use super::balance::Balancer;
use super::group::{Group, IndexedPartition};

/// The member that reports a partition as owned with the highest generation.
#[derive(Clone, Copy)]
enum Owner {
    None,
    Unique {
        member: usize,
        generation: i32,
    },
    /// Several members report the partition with the same generation, so none is treated as its owner.
    Conflicting {
        generation: i32,
    },
}

impl Owner {
    fn with_report(self, member: usize, generation: i32) -> Self {
        match self {
            Self::None => Self::Unique { member, generation },
            Self::Unique { member: first, .. } if first == member => self,
            Self::Unique { generation: highest, .. } | Self::Conflicting { generation: highest } => {
                match generation.cmp(&highest) {
                    Ordering::Greater => Self::Unique { member, generation },
                    Ordering::Equal => Self::Conflicting { generation },
                    Ordering::Less => self,
                }
            }
        }
    }

    /// Whether `member` may be assigned the partition without another member revoking it first.
    fn is_assignable_to(self, member: usize) -> bool {
        match self {
            Self::None => true,
            Self::Unique { member: owner, .. } => owner == member,
            Self::Conflicting { .. } => false,
        }
    }
}

pub(super) fn assign(group: &Group<'_>, is_cooperative: bool) -> Vec<Vec<IndexedPartition>> {
    let owners = find_owners(group);
    let mut balancer = Balancer::new(group);
    let mut unowned = Vec::new();
    for (index, topic) in group.list_subscribed_topics() {
        let mut partitions = Vec::new();
        for (partition, owner) in (0..).zip(&owners[index]) {
            match *owner {
                Owner::Unique { member, .. } if topic.subscribers.binary_search(&member).is_ok() => {
                    balancer.retain_partition(member, (index, partition));
                }
                _ => partitions.push(partition),
            }
        }
        unowned.push((index, partitions));
    }
    // Topics with few subscribers are the most constrained, so they are assigned first.
    unowned.sort_by_key(|&(topic, _)| group.topics[topic].subscribers.len());
    for (topic, partitions) in unowned {
        balancer.assign_unowned(topic, partitions);
    }
    let mut assignments = balancer.into_balanced();
    if is_cooperative {
        for (member, assignment) in assignments.iter_mut().enumerate() {
            assignment.retain(|&(topic, partition)| owners[topic][partition as usize].is_assignable_to(member));
        }
    }
    assignments
}

/// Returns each partition's owner, by topic. A member that has unsubscribed is still an owner: it may be draining.
fn find_owners(group: &Group<'_>) -> Vec<Vec<Owner>> {
    let mut owners: Vec<_> = group.topics.iter().map(|topic| vec![Owner::None; topic.partitions as usize]).collect();
    for (index, (_, member)) in group.members.iter().enumerate() {
        for owned in &member.owned {
            if let Some(&topic) = group.topic_indexes.get(&*owned.topic)
                && let Ok(partition) = usize::try_from(owned.partition)
                && let Some(owner) = owners[topic].get_mut(partition)
            {
                *owner = owner.with_report(index, member.generation);
            }
        }
    }
    owners
}
