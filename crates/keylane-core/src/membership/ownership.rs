//! The partitions that a member owns, their assignment ids, and the drains of those that are being revoked.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::TopicPartition;

/// Identifies one continuous period of ownership. A partition that is revoked and assigned again gets a greater id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AssignmentId(u64);

impl AssignmentId {
    /// The id for partitions that are read without joining a group.
    pub const NONE: Self = Self(0);
}

/// Identifies a set of partitions that are revoked together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DrainId(u64);

#[derive(Debug)]
struct OwnedPartition {
    assignment: AssignmentId,
    drain: Option<DrainId>,
}

/// A member's partitions. A draining partition is still owned: JoinGroup reports it, and its commits are accepted.
#[derive(Debug, Default)]
pub struct Ownership {
    owned: BTreeMap<TopicPartition, OwnedPartition>,
    /// The latest assignment from the group.
    target: BTreeSet<TopicPartition>,
    /// The hard deadline of each drain in progress.
    hard_deadlines: BTreeMap<DrainId, Instant>,
    last_id: u64,
}

impl Ownership {
    /// Every owned partition with its assignment id, sorted.
    pub fn iter(&self) -> impl Iterator<Item = (&TopicPartition, AssignmentId)> {
        self.owned.iter().map(|(partition, state)| (partition, state.assignment))
    }

    /// Whether no partition is owned.
    pub fn is_empty(&self) -> bool {
        self.owned.is_empty()
    }

    /// Whether the target assignment has a partition.
    pub fn has_target(&self) -> bool {
        !self.target.is_empty()
    }

    /// Whether `partition` is neither owned nor in the target assignment.
    pub fn has_released(&self, partition: &TopicPartition) -> bool {
        !self.owned.contains_key(partition) && !self.target.contains(partition)
    }

    /// Sets the target assignment. `revoke_unassigned` and `acquire_assigned` then converge to it.
    pub fn set_target(&mut self, target: impl IntoIterator<Item = TopicPartition>) {
        self.target = target.into_iter().collect();
    }

    /// Starts a drain of the owned partitions that are outside the target and not yet draining. Returns `None` if there
    /// are none.
    pub fn revoke_unassigned(&mut self, hard_deadline: Instant) -> Option<(DrainId, Vec<TopicPartition>)> {
        let drain = DrainId(self.allocate_id());
        let mut partitions = Vec::new();
        for (partition, state) in &mut self.owned {
            if state.drain.is_none() && !self.target.contains(partition) {
                state.drain = Some(drain);
                partitions.push(partition.clone());
            }
        }
        if partitions.is_empty() {
            return None;
        }
        self.hard_deadlines.insert(drain, hard_deadline);
        Some((drain, partitions))
    }

    /// Takes ownership of the target's unowned partitions. One that was reassigned while draining must be released
    /// first.
    pub fn acquire_assigned(&mut self) -> (AssignmentId, Vec<TopicPartition>) {
        let assignment = AssignmentId(self.allocate_id());
        let acquired: Vec<_> =
            self.target.iter().filter(|partition| !self.owned.contains_key(partition)).cloned().collect();
        self.owned
            .extend(acquired.iter().map(|partition| (partition.clone(), OwnedPartition { assignment, drain: None })));
        (assignment, acquired)
    }

    /// Ends `drain` and returns its partitions, or none if it has already ended.
    pub fn release(&mut self, drain: DrainId) -> Vec<TopicPartition> {
        self.hard_deadlines.remove(&drain);
        self.owned.extract_if(.., |_, state| state.drain == Some(drain)).map(|(partition, _)| partition).collect()
    }

    /// The earliest hard deadline of the drains in progress, with its drain.
    pub fn get_next_hard_deadline(&self) -> Option<(Instant, DrainId)> {
        self.hard_deadlines.iter().map(|(&drain, &hard_deadline)| (hard_deadline, drain)).min()
    }

    /// Clears the target and all drains, and returns the partitions that were owned.
    pub fn clear(&mut self) -> Vec<TopicPartition> {
        self.target.clear();
        self.hard_deadlines.clear();
        std::mem::take(&mut self.owned).into_keys().collect()
    }

    fn allocate_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub(in crate::membership) fn make_partitions(indexes: &[i32]) -> Vec<TopicPartition> {
        indexes.iter().map(|&index| TopicPartition::new("t", index)).collect()
    }

    pub(in crate::membership) fn make_ownership(indexes: &[i32]) -> Ownership {
        let mut ownership = Ownership::default();
        ownership.set_target(make_partitions(indexes));
        ownership.acquire_assigned();
        ownership
    }

    #[test]
    fn retained_and_draining_partitions_keep_their_assignment_id() {
        let mut ownership = make_ownership(&[0, 1]);
        let (_, first) = ownership.iter().next().unwrap();
        ownership.set_target(make_partitions(&[0, 2]));
        assert_eq!(ownership.revoke_unassigned(Instant::now()).unwrap().1, make_partitions(&[1]));
        let (second, acquired) = ownership.acquire_assigned();
        assert_eq!(acquired, make_partitions(&[2]));
        assert_eq!(ownership.iter().map(|(_, id)| id).collect::<Vec<_>>(), [first, first, second]);
        assert_eq!(ownership.revoke_unassigned(Instant::now()), None);
    }

    #[test]
    fn partition_reassigned_while_draining_gets_a_new_id_after_release() {
        let mut ownership = make_ownership(&[0]);
        let (_, first) = ownership.iter().next().unwrap();
        ownership.set_target([]);
        let (drain, _) = ownership.revoke_unassigned(Instant::now()).unwrap();
        ownership.set_target(make_partitions(&[0]));
        assert_eq!(ownership.acquire_assigned().1, []);
        assert_eq!(ownership.release(drain), make_partitions(&[0]));
        let (second, acquired) = ownership.acquire_assigned();
        assert!(second > first && acquired == make_partitions(&[0]));
    }

    #[test]
    fn releasing_a_drain_from_before_clear_has_no_effect() {
        let mut ownership = make_ownership(&[0]);
        ownership.set_target([]);
        let (drain, _) = ownership.revoke_unassigned(Instant::now()).unwrap();
        assert_eq!(ownership.clear(), make_partitions(&[0]));
        ownership.set_target(make_partitions(&[0]));
        ownership.acquire_assigned();
        assert_eq!(ownership.get_next_hard_deadline(), None);
        assert_eq!(ownership.release(drain), []);
    }
}
