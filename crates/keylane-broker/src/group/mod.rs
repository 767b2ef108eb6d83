//! The classic group protocol, as a state machine that takes the time as an argument.
//!
//! No task runs a group's timers. Every access first calls [`Group::advance`], which fires the expired deadlines in
//! order, each at its own time. A pending request sleeps until [`Group::get_next_deadline`].

mod join;
mod member;
mod rebalance;

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::time::Instant;

use crate::consumer_group::ConsumerGroup;

pub(crate) use join::JoinKind;
pub(crate) use member::{JoinResult, Member, MemberMetadata, ResponseSender};

/// The state of a group in the classic protocol.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupState {
    /// It has no members.
    Empty,
    /// It waits for its members to join again.
    PreparingRebalance,
    /// The generation has been raised, and it waits for the leader's assignment.
    CompletingRebalance,
    /// Every member has an assignment.
    Stable,
}

impl GroupState {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Empty => "Empty",
            Self::PreparingRebalance => "PreparingRebalance",
            Self::CompletingRebalance => "CompletingRebalance",
            Self::Stable => "Stable",
        }
    }
}

/// The member id, instance id and generation in a request.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MemberIdentity<'a> {
    pub(crate) member_id: &'a str,
    pub(crate) instance_id: Option<&'a str>,
    pub(crate) generation: i32,
}

#[derive(Debug, Clone)]
pub(crate) struct Group {
    pub(crate) coordinator: i32,
    /// Set while the group uses KIP-848. The classic state below is then empty.
    pub(crate) consumer_group: Option<ConsumerGroup>,
    pub(crate) state: GroupState,
    pub(crate) generation: i32,
    pub(crate) protocol_type: String,
    pub(crate) protocol: String,
    pub(crate) leader: String,
    pub(crate) members: BTreeMap<String, Member>,
    /// Member ids that were sent with MEMBER_ID_REQUIRED and have not joined yet, each with its expiry.
    pending_member_ids: BTreeMap<String, Instant>,
    /// When the members that have not joined (PreparingRebalance) or not synced (afterwards) are removed.
    phase_deadline: Option<Instant>,
    initial_delay: Duration,
    /// The end of `initial_delay`, during which a previously empty group waits for more members.
    initial_delay_deadline: Option<Instant>,
}

impl Group {
    pub(crate) fn new(coordinator: i32, initial_delay: Duration) -> Self {
        Self {
            coordinator,
            consumer_group: None,
            state: GroupState::Empty,
            generation: 0,
            protocol_type: String::new(),
            protocol: String::new(),
            leader: String::new(),
            members: BTreeMap::new(),
            pending_member_ids: BTreeMap::new(),
            phase_deadline: None,
            initial_delay,
            initial_delay_deadline: None,
        }
    }

    /// Moves the group to `coordinator`, which restarts every timer as if it had just loaded the group.
    pub(crate) fn move_to(&mut self, coordinator: i32, now: Instant) {
        self.coordinator = coordinator;
        if let Some(group) = &mut self.consumer_group {
            group.restart_timers(now);
        }
        self.pending_member_ids.clear();
        self.initial_delay_deadline = None;
        self.phase_deadline = self.phase_deadline.map(|_| now + self.get_rebalance_timeout());
        for member in self.members.values_mut() {
            member.fail_pending_requests(ResponseError::NotCoordinator, now);
            member.last_heartbeat_at = now;
        }
    }

    /// The group's KIP-848 state, which is created if needed. `None` while it has classic members: online migration
    /// is not supported, as with `group.consumer.migration.policy=disabled`.
    pub(crate) fn convert_to_consumer_group(&mut self, session_timeout: Duration) -> Option<&mut ConsumerGroup> {
        if self.state != GroupState::Empty {
            return None;
        }
        Some(self.consumer_group.get_or_insert_with(|| ConsumerGroup::new(session_timeout)))
    }

    pub(crate) fn has_consumer_members(&self) -> bool {
        self.consumer_group.as_ref().is_some_and(|group| !group.members.is_empty())
    }

    fn find_static_member(&self, instance_id: &str) -> Option<&String> {
        let mut members = self.members.iter();
        members.find(|(_, member)| member.join_metadata.instance_id.as_deref() == Some(instance_id)).map(|(id, _)| id)
    }

    fn get_member(&mut self, member_id: &str, instance_id: Option<&str>) -> Result<&mut Member, ResponseError> {
        if let Some(instance_id) = instance_id
            && self.find_static_member(instance_id).ok_or(ResponseError::UnknownMemberId)? != member_id
        {
            return Err(ResponseError::FencedInstanceId);
        }
        self.members.get_mut(member_id).ok_or(ResponseError::UnknownMemberId)
    }

    pub(crate) fn validate_member(&mut self, identity: MemberIdentity<'_>) -> Result<&mut Member, ResponseError> {
        let generation = self.generation;
        let member = self.get_member(identity.member_id, identity.instance_id)?;
        if identity.generation == generation { Ok(member) } else { Err(ResponseError::IllegalGeneration) }
    }

    pub(crate) fn handle_heartbeat(&mut self, identity: MemberIdentity<'_>, now: Instant) -> Result<(), ResponseError> {
        self.validate_member(identity)?.last_heartbeat_at = now;
        if self.state == GroupState::PreparingRebalance { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    /// Validates the sender of an OffsetCommit request. As in Kafka, ownership of the partitions is not checked.
    pub(crate) fn validate_commit(&mut self, identity: MemberIdentity<'_>, now: Instant) -> Result<(), ResponseError> {
        let state = self.state;
        if identity.generation < 0 && state == GroupState::Empty {
            return Ok(());
        }
        let member = self.validate_member(identity)?;
        if state == GroupState::CompletingRebalance {
            return Err(ResponseError::RebalanceInProgress);
        }
        member.last_heartbeat_at = now;
        Ok(())
    }

    /// Handles a SyncGroup request. The response is sent once the leader has provided its `assignments`.
    pub(crate) fn handle_sync(
        &mut self,
        identity: MemberIdentity<'_>,
        mut assignments: BTreeMap<&str, Bytes>,
        sender: ResponseSender<Bytes>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        let state = self.state;
        let member = self.validate_member(identity)?;
        if state == GroupState::PreparingRebalance {
            return Err(ResponseError::RebalanceInProgress);
        }
        member.respond_to_sync(Err(ResponseError::RebalanceInProgress), now);
        member.pending_sync = Some(sender);
        member.is_sync_expected = false;
        if state == GroupState::CompletingRebalance && identity.member_id == self.leader {
            self.state = GroupState::Stable;
            for (id, member) in &mut self.members {
                member.assignment = assignments.remove(id.as_str()).unwrap_or_default();
            }
        }
        if self.state == GroupState::Stable {
            for member in self.members.values_mut() {
                member.respond_to_sync(Ok(member.assignment.clone()), now);
            }
        }
        if !self.members.values().any(|member| member.is_sync_expected) {
            self.phase_deadline = None;
        }
        Ok(())
    }

    /// Removes a member. An administrator may name a static one by its instance id alone.
    pub(crate) fn handle_leave(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        if self.pending_member_ids.remove(member_id).is_some() {
            self.try_complete_join(now);
            return Ok(());
        }
        let by_instance = instance_id.filter(|_| member_id.is_empty()).and_then(|id| self.find_static_member(id));
        let member_id = by_instance.map_or(member_id, String::as_str).to_owned();
        self.get_member(&member_id, instance_id)?;
        self.remove_members(now, |id, _| id == member_id);
        self.prepare_rebalance(now);
        Ok(())
    }
}
