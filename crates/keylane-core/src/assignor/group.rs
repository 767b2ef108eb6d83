//! The input of the assignors: the members and their subscribed topics.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::TopicPartition;

/// One member's subscription, from its JoinGroup request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Subscriber {
    /// The id that the coordinator assigned.
    pub member_id: String,
    /// Its `group.instance.id`, if it is a static member.
    pub instance_id: Option<String>,
    /// The subscribed topics.
    pub topics: Vec<Arc<str>>,
    /// The partitions that it owns (cooperative) or last owned (eager). Only the sticky assignors read this.
    pub owned: Vec<TopicPartition>,
    /// The generation of `owned`. If two members report one partition, the higher generation wins.
    pub generation: i32,
}

/// A partition, with its topic as an index into `Group::topics`.
pub(super) type IndexedPartition = (usize, i32);

/// The assignors' input with names replaced by indexes.
pub(super) struct Group<'a> {
    /// Sorted as in Java, so that a change of leader moves no partition. Each has its index in the caller's list.
    pub(super) members: Vec<(usize, &'a Subscriber)>,
    pub(super) topics: Vec<Topic<'a>>,
    pub(super) topic_indexes: HashMap<&'a str, usize>,
}

pub(super) struct Topic<'a> {
    pub(super) name: &'a Arc<str>,
    pub(super) partitions: i32,
    /// Indexes into `Group::members`, ascending.
    pub(super) subscribers: Vec<usize>,
}

impl<'a> Group<'a> {
    pub(super) fn new(members: &'a [Subscriber], topics: &'a BTreeMap<Arc<str>, i32>) -> Self {
        let mut members: Vec<_> = members.iter().enumerate().collect();
        // Static members sort by instance id, which outlives the member id.
        members.sort_by_key(|&(_, member)| (member.instance_id.is_none(), &member.instance_id, &member.member_id));
        let topic_indexes: HashMap<_, _> = topics.keys().enumerate().map(|(index, name)| (&**name, index)).collect();
        let mut topics: Vec<_> =
            topics.iter().map(|(name, &count)| Topic { name, partitions: count.max(0), subscribers: vec![] }).collect();
        for (index, (_, member)) in members.iter().enumerate() {
            for &topic in member.topics.iter().filter_map(|name| topic_indexes.get(&**name)) {
                if topics[topic].subscribers.last() != Some(&index) {
                    topics[topic].subscribers.push(index);
                }
            }
        }
        Self { members, topics, topic_indexes }
    }

    /// The topics that have a subscriber, with their indexes.
    pub(super) fn list_subscribed_topics(&self) -> impl Iterator<Item = (usize, &Topic<'a>)> {
        self.topics.iter().enumerate().filter(|(_, topic)| !topic.subscribers.is_empty())
    }
}
