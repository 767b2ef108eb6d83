//! One member of a KIP-848 group, and the reconciliation of its assignment: revoke first, then assign.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::heartbeat::{Heartbeat, JOIN_EPOCH, PartitionId, Partitions, STATIC_LEAVE_EPOCH, ServerAssignor};

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Member {
    pub(crate) epoch: i32,
    previous_epoch: i32,
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) topics: BTreeSet<String>,
    pub(super) assignor: Option<ServerAssignor>,
    pub(super) rebalance_timeout: Duration,
    pub(crate) target: Partitions,
    pub(crate) assigned: Partitions,
    /// Partitions that no other member gets until this one stops reporting them as owned.
    pending_revocation: Partitions,
    /// Set while `pending_revocation` is not empty.
    pub(super) revocation_deadline: Option<Instant>,
}

impl Member {
    pub(super) fn new(instance_id: Option<&str>) -> Self {
        Self { instance_id: instance_id.map(str::to_owned), ..Self::default() }
    }

    /// The member that takes over the instance id and the assignment after a temporary leave.
    pub(super) fn into_successor(self) -> Self {
        Self { epoch: JOIN_EPOCH, previous_epoch: JOIN_EPOCH, ..self }
    }

    pub(super) fn leave_temporarily(&mut self) {
        self.epoch = STATIC_LEAVE_EPOCH;
        self.clear_revocation();
    }

    pub(super) fn list_held(&self) -> impl Iterator<Item = PartitionId> {
        self.assigned.iter().chain(&self.pending_revocation).copied()
    }

    pub(super) fn is_reconciled_to(&self, target_epoch: i32) -> bool {
        self.epoch == target_epoch && self.pending_revocation.is_empty() && self.assigned == self.target
    }

    /// The previous epoch is accepted from a member that owns nothing but its assignment, since the response that
    /// carried the current epoch may have been lost.
    pub(super) fn validate_epoch(&self, heartbeat: &Heartbeat<'_>) -> Result<(), ResponseError> {
        let epoch = heartbeat.member_epoch;
        let owns_subset = heartbeat.owned.as_ref().is_some_and(|owned| owned.is_subset(&self.assigned));
        let missed_response = epoch < self.epoch && epoch == self.previous_epoch && owns_subset;
        if epoch == JOIN_EPOCH || epoch == self.epoch || missed_response {
            Ok(())
        } else {
            Err(ResponseError::FencedMemberEpoch)
        }
    }

    /// Returns whether the subscription changed.
    pub(super) fn update_metadata(&mut self, heartbeat: &Heartbeat<'_>) -> bool {
        heartbeat.client_id.clone_into(&mut self.client_id);
        self.rebalance_timeout = heartbeat.rebalance_timeout.unwrap_or(self.rebalance_timeout);
        self.assignor = heartbeat.assignor.or(self.assignor);
        match &heartbeat.topics {
            Some(topics) if *topics != self.topics => {
                self.topics.clone_from(topics);
                true
            }
            _ => false,
        }
    }

    /// Moves one step towards the target, and returns whether `assigned` changed. `owned` is what the member reports,
    /// and `unreleased` is what other members hold.
    pub(super) fn reconcile(
        &mut self,
        target_epoch: i32,
        owned: Option<&Partitions>,
        unreleased: &Partitions,
        now: Instant,
    ) -> bool {
        let may_own_any = |partitions: &Partitions| {
            !partitions.is_empty() && owned.is_none_or(|owned| !owned.is_disjoint(partitions))
        };
        if may_own_any(&self.pending_revocation) {
            return false;
        }
        let mut assigned = &self.assigned & &self.target;
        let revoked = &self.assigned - &self.target;
        self.previous_epoch = self.epoch;
        if may_own_any(&revoked) {
            // The member keeps its epoch, so that it can commit the revoked partitions.
            self.pending_revocation = revoked;
            self.revocation_deadline = Some(now + self.rebalance_timeout);
        } else {
            self.clear_revocation();
            self.epoch = target_epoch;
            assigned.extend(self.target.difference(unreleased));
        }
        let previous = std::mem::replace(&mut self.assigned, assigned);
        previous != self.assigned
    }

    fn clear_revocation(&mut self) {
        self.pending_revocation.clear();
        self.revocation_deadline = None;
    }
}
