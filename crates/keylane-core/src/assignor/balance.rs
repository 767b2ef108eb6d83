//! Balances the members' partition counts while moving few partitions away from their owners.
//!
//! An assignment is as balanced as the subscriptions allow when no path of transfers leads from a member to one with at
//! least two partitions fewer. This module applies such augmenting paths, always from the most loaded member, until
//! none is left.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};

use super::group::{Group, IndexedPartition};

/// Partition indexes by topic index. No list is empty.
type PartitionsByTopic = BTreeMap<usize, Vec<i32>>;

#[derive(Clone, Default)]
struct MemberAssignment {
    /// Partitions that the member already owned. Moving one requires a revocation.
    retained: PartitionsByTopic,
    /// Partitions that are new to the member, and can move at no cost.
    newly_assigned: PartitionsByTopic,
}

/// Which partitions may move.
#[derive(Clone, Copy, PartialEq)]
enum Movable {
    NewlyAssigned,
    All,
}

/// One edge of a path: a partition of `topic` moves from the member `from` to the member `to`.
#[derive(Clone, Copy)]
struct Transfer {
    from: usize,
    to: usize,
    topic: usize,
}

/// An assignment under construction.
pub(super) struct Balancer<'a> {
    group: &'a Group<'a>,
    assignments: Vec<MemberAssignment>,
    loads: Vec<usize>,
    /// Searches start at this topic and wrap around, so that a member that receives several partitions gets a mix of
    /// topics.
    next_topic: usize,
}

impl<'a> Balancer<'a> {
    pub(super) fn new(group: &'a Group<'a>) -> Self {
        let member_count = group.members.len();
        Self {
            group,
            assignments: vec![MemberAssignment::default(); member_count],
            loads: vec![0; member_count],
            next_topic: 0,
        }
    }

    /// Assigns a partition to its current owner `member`. Balancing may still move it.
    pub(super) fn retain_partition(&mut self, member: usize, (topic, partition): IndexedPartition) {
        self.assignments[member].retained.entry(topic).or_default().push(partition);
        self.loads[member] += 1;
    }

    /// Assigns each of `partitions` to the least loaded subscriber of `topic`.
    pub(super) fn assign_unowned(&mut self, topic: usize, partitions: Vec<i32>) {
        let subscribers = &self.group.topics[topic].subscribers;
        let mut least_loaded: BinaryHeap<_> =
            subscribers.iter().map(|&member| Reverse((self.loads[member], member))).collect();
        for partition in partitions {
            let Some(mut top) = least_loaded.peek_mut() else { return };
            let Reverse((load, member)) = &mut *top;
            *load += 1;
            self.assign_partition(*member, (topic, partition));
        }
    }

    /// Balances the loads and returns each member's partitions.
    pub(super) fn into_balanced(mut self) -> Vec<Vec<IndexedPartition>> {
        // If balance is possible without moving a retained partition, the first pass finds it. The second rebalance of
        // the cooperative protocol therefore never revokes a partition.
        self.balance_loads(Movable::NewlyAssigned);
        self.balance_loads(Movable::All);
        let to_indexed =
            |(topic, partitions): (usize, Vec<i32>)| partitions.into_iter().map(move |partition| (topic, partition));
        self.assignments
            .into_iter()
            .map(|assignment| {
                assignment.retained.into_iter().chain(assignment.newly_assigned).flat_map(to_indexed).collect()
            })
            .collect()
    }

    fn balance_loads(&mut self, movable: Movable) {
        let mut members_by_load: BTreeSet<_> = self.loads.iter().copied().zip(0..).collect();
        let mut exhausted_topics = BTreeSet::new();
        while let Some((_, donor)) = members_by_load.pop_last() {
            let Some(path) = self.find_path(donor, movable, &mut exhausted_topics) else { continue };
            let receiver = path[0].to;
            members_by_load.remove(&(self.loads[receiver], receiver));
            for transfer in path {
                self.apply_transfer(transfer);
            }
            members_by_load.extend([donor, receiver].map(|member| (self.loads[member], member)));
        }
    }

    /// Returns the shortest path from `donor` to a member with at least two partitions fewer, last edge first.
    ///
    /// The topics of a failed search are added to `exhausted_topics`: later donors have no higher load, so they would
    /// fail too.
    fn find_path(
        &self,
        donor: usize,
        movable: Movable,
        exhausted_topics: &mut BTreeSet<usize>,
    ) -> Option<Vec<Transfer>> {
        let mut reached_by = BTreeMap::new();
        let mut visited_topics = BTreeSet::new();
        // Members and topics with no direct receiver. The search is breadth-first, so it expands them in order.
        let mut pending_edges = VecDeque::new();
        let mut frontier = vec![donor];
        loop {
            for from in frontier.drain(..) {
                for topic in self.list_movable_topics(from, movable) {
                    if exhausted_topics.contains(&topic) || !visited_topics.insert(topic) {
                        continue;
                    }
                    let subscribers = self.group.topics[topic].subscribers.iter().copied();
                    let to = subscribers.min_by_key(|&member| self.loads[member])?;
                    if self.loads[to] + 2 <= self.loads[donor] {
                        let earlier = |transfer: &Transfer| reached_by.get(&transfer.from).copied();
                        return Some(std::iter::successors(Some(Transfer { from, to, topic }), earlier).collect());
                    }
                    pending_edges.push_back((from, topic));
                }
            }
            let Some((from, topic)) = pending_edges.pop_front() else { break };
            for &to in self.group.topics[topic].subscribers.iter().filter(|&&to| to != donor) {
                reached_by.entry(to).or_insert_with(|| {
                    frontier.push(to);
                    Transfer { from, to, topic }
                });
            }
        }
        exhausted_topics.extend(visited_topics);
        None
    }

    /// Returns the topics in which `member` has a movable partition, newly assigned ones first.
    fn list_movable_topics(&self, member: usize, movable: Movable) -> impl Iterator<Item = usize> {
        let assignment = &self.assignments[member];
        std::iter::once(&assignment.newly_assigned)
            .chain((movable == Movable::All).then_some(&assignment.retained))
            .flat_map(|by_topic| by_topic.range(self.next_topic..).chain(by_topic.range(..self.next_topic)))
            .map(|(&topic, _)| topic)
    }

    fn apply_transfer(&mut self, Transfer { from, to, topic }: Transfer) {
        let assignment = &mut self.assignments[from];
        let partition = pop_partition(&mut assignment.newly_assigned, topic)
            .or_else(|| pop_partition(&mut assignment.retained, topic));
        self.loads[from] -= 1;
        self.assign_partition(to, (topic, partition.expect("`from` has a partition of each topic in its transfers")));
        self.next_topic = topic + 1;
    }

    fn assign_partition(&mut self, member: usize, (topic, partition): IndexedPartition) {
        self.assignments[member].newly_assigned.entry(topic).or_default().push(partition);
        self.loads[member] += 1;
    }
}

fn pop_partition(by_topic: &mut PartitionsByTopic, topic: usize) -> Option<i32> {
    let partitions = by_topic.get_mut(&topic)?;
    let partition = partitions.pop();
    if partitions.is_empty() {
        by_topic.remove(&topic);
    }
    partition
}
