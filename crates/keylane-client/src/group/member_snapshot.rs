//! The state that a member's task publishes for its committer.

use std::collections::BTreeMap;

use keylane_core::TopicPartition;
use keylane_core::membership::AssignmentId;
use tokio::time::Instant;

use super::Lease;
use crate::GroupSettings;

/// A member's identity and partitions.
pub(super) struct MemberSnapshot {
    pub(super) member_id: String,
    pub(super) instance_id: Option<String>,
    /// The generation, or under KIP-848 the member epoch.
    pub(super) generation: i32,
    pub(super) owned: BTreeMap<TopicPartition, AssignmentId>,
    pub(super) lease: Lease,
}

impl MemberSnapshot {
    pub(super) fn new(settings: &GroupSettings) -> Self {
        let instance_id = settings.instance_id.clone();
        Self { member_id: String::new(), instance_id, generation: -1, owned: BTreeMap::new(), lease: Lease::new() }
    }

    pub(super) fn has_identity(&self, member_id: &str, generation: i32) -> bool {
        self.member_id == member_id && self.generation == generation
    }

    /// Returns whether anything changed.
    pub(super) fn set_identity(&mut self, member_id: &str, generation: i32) -> bool {
        let has_changed = !self.has_identity(member_id, generation);
        member_id.clone_into(&mut self.member_id);
        self.generation = generation;
        has_changed
    }

    pub(super) fn may_commit(&self, partition: &TopicPartition, assignment: AssignmentId, now: Instant) -> bool {
        self.owned.get(partition) == Some(&assignment) && self.lease.has_ownership(now)
    }
}
