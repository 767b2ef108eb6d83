//! The consumer group protocol (KIP-848), as a state machine that takes the time as an argument.
//!
//! A change of members, subscriptions or topics raises the group epoch. The next heartbeat computes a target
//! assignment for that epoch, and each member converges to its part of it through its own heartbeats.

mod heartbeat;
mod member;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use tokio::time::Instant;

pub(crate) use self::heartbeat::{
    Heartbeat, HeartbeatResult, JOIN_EPOCH, LEAVE_EPOCH, Partitions, STATIC_LEAVE_EPOCH, ServerAssignor,
};
pub(crate) use self::member::Member;
pub(crate) use self::target::TopicsByName;

const MAX_MEMBERS: usize = 10_000;

#[derive(Debug, Clone)]
pub(crate) struct ConsumerGroup {
    pub(crate) group_epoch: i32,
    /// The group epoch for which the members' targets were computed.
    pub(crate) assignment_epoch: i32,
    pub(crate) members: BTreeMap<String, Member>,
    /// The subscribed topics as of the last heartbeat.
    topics: TopicsByName,
    session_timeout: Duration,
    session_deadlines: BTreeMap<String, Instant>,
}

impl ConsumerGroup {
    pub(crate) fn new(session_timeout: Duration) -> Self {
        Self {
            group_epoch: 0,
            assignment_epoch: 0,
            members: BTreeMap::new(),
            topics: TopicsByName::new(),
            session_timeout,
            session_deadlines: BTreeMap::new(),
        }
    }

    /// The state's name in Kafka's responses.
    pub(crate) fn get_state_name(&self) -> &'static str {
        if self.members.is_empty() {
            "Empty"
        } else if self.group_epoch > self.assignment_epoch {
            "Assigning"
        } else if self.is_stable() {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    pub(crate) fn is_stable(&self) -> bool {
        self.members.values().all(|member| member.is_reconciled_to(self.group_epoch))
    }

    /// The assignor that most members request.
    pub(crate) fn get_assignor(&self) -> ServerAssignor {
        let count_votes = |assignor| self.members.values().filter(|member| member.assignor == Some(assignor)).count();
        if count_votes(ServerAssignor::Range) > count_votes(ServerAssignor::Uniform) {
            ServerAssignor::Range
        } else {
            ServerAssignor::Uniform
        }
    }

    /// Whether the two differ in the state that Kafka writes to the offsets topic.
    pub(crate) fn has_other_records_than(&self, other: &Self) -> bool {
        (self.group_epoch, self.assignment_epoch, &self.members)
            != (other.group_epoch, other.assignment_epoch, &other.members)
    }

    /// Removes the members whose session timeout or rebalance timeout has expired by `now`.
    pub(crate) fn expire_members(&mut self, now: Instant) {
        let mut expired = Vec::new();
        for (id, member) in &self.members {
            if self.session_deadlines[id] <= now || member.revocation_deadline.is_some_and(|deadline| deadline <= now) {
                expired.push(id.clone());
            }
        }
        for id in expired {
            self.remove_member(&id);
        }
    }

    /// Restarts every timer, as a coordinator does when it loads the group.
    pub(crate) fn restart_timers(&mut self, now: Instant) {
        for deadline in self.session_deadlines.values_mut() {
            *deadline = now + self.session_timeout;
        }
        for member in self.members.values_mut() {
            if let Some(deadline) = &mut member.revocation_deadline {
                *deadline = now + member.rebalance_timeout;
            }
        }
    }

    /// `all_topics` are the cluster's topics.
    pub(crate) fn handle_heartbeat(
        &mut self,
        heartbeat: &Heartbeat<'_>,
        all_topics: &TopicsByName,
        now: Instant,
    ) -> Result<HeartbeatResult, ResponseError> {
        if heartbeat.member_epoch < JOIN_EPOCH {
            return self.handle_leave(heartbeat);
        }
        if heartbeat.member_epoch == JOIN_EPOCH {
            self.admit_member(heartbeat)?;
        }
        let assignor = self.get_assignor();
        let member = self.get_member(heartbeat)?;
        member.validate_epoch(heartbeat)?;
        let has_new_subscription = member.update_metadata(heartbeat);
        self.session_deadlines.insert(heartbeat.member_id.to_owned(), now + self.session_timeout);

        let has_new_topics = self.update_topics(all_topics);
        if has_new_subscription || has_new_topics || assignor != self.get_assignor() || self.group_epoch == 0 {
            self.group_epoch += 1;
        }
        if self.assignment_epoch < self.group_epoch {
            self.get_assignor().update_targets(&mut self.members, &self.topics);
            self.assignment_epoch = self.group_epoch;
        }
        self.reconcile_member(heartbeat, now)
    }

    fn reconcile_member(&mut self, heartbeat: &Heartbeat<'_>, now: Instant) -> Result<HeartbeatResult, ResponseError> {
        let target_epoch = self.assignment_epoch;
        let mut has_new_assignment = false;
        if !self.get_member(heartbeat)?.is_reconciled_to(target_epoch) {
            let others = self.members.iter().filter(|(id, _)| *id != heartbeat.member_id);
            let unreleased = others.flat_map(|(_, member)| member.list_held()).collect();
            let owned = heartbeat.owned.as_ref();
            has_new_assignment = self.get_member(heartbeat)?.reconcile(target_epoch, owned, &unreleased, now);
        }
        let member = self.get_member(heartbeat)?;
        let is_full = heartbeat.rebalance_timeout.is_some() && heartbeat.topics.is_some() && heartbeat.owned.is_some();
        let assignment = (is_full || has_new_assignment).then(|| member.assigned.clone());
        Ok(HeartbeatResult { member_epoch: member.epoch, assignment })
    }

    /// Returns whether a subscribed topic was created, deleted or given more partitions.
    fn update_topics(&mut self, all_topics: &TopicsByName) -> bool {
        let names: BTreeSet<_> = self.members.values().flat_map(|member| &member.topics).collect();
        let topics = names.into_iter().filter_map(|name| Some((name.clone(), *all_topics.get(name)?))).collect();
        let previous = std::mem::replace(&mut self.topics, topics);
        previous != self.topics
    }

    /// Adds a joining member, or gives it the assignment of the static member that it replaces.
    fn admit_member(&mut self, heartbeat: &Heartbeat<'_>) -> Result<(), ResponseError> {
        let member = match heartbeat.instance_id.and_then(|instance_id| self.find_static_member(instance_id)) {
            Some(id) if self.members[&id].epoch == STATIC_LEAVE_EPOCH => {
                self.session_deadlines.remove(&id);
                self.members.remove(&id).ok_or(ResponseError::UnknownMemberId)?.into_successor()
            }
            Some(id) if id != heartbeat.member_id => return Err(ResponseError::UnreleasedInstanceId),
            _ if self.members.contains_key(heartbeat.member_id) => return Ok(()),
            _ if self.members.len() >= MAX_MEMBERS => return Err(ResponseError::GroupMaxSizeReached),
            _ => Member::new(heartbeat.instance_id),
        };
        self.members.insert(heartbeat.member_id.to_owned(), member);
        Ok(())
    }

    fn handle_leave(&mut self, heartbeat: &Heartbeat<'_>) -> Result<HeartbeatResult, ResponseError> {
        let member = self.get_member(heartbeat)?;
        if heartbeat.member_epoch == STATIC_LEAVE_EPOCH {
            member.leave_temporarily();
        } else {
            self.remove_member(heartbeat.member_id);
        }
        Ok(HeartbeatResult { member_epoch: heartbeat.member_epoch, assignment: None })
    }

    fn remove_member(&mut self, member_id: &str) {
        self.members.remove(member_id);
        self.session_deadlines.remove(member_id);
        self.group_epoch += 1;
    }

    fn find_static_member(&self, instance_id: &str) -> Option<String> {
        let (id, _) = self.members.iter().find(|(_, member)| member.instance_id.as_deref() == Some(instance_id))?;
        Some(id.clone())
    }

    fn get_member(&mut self, heartbeat: &Heartbeat<'_>) -> Result<&mut Member, ResponseError> {
        if let Some(instance_id) = heartbeat.instance_id
            && self.find_static_member(instance_id).ok_or(ResponseError::UnknownMemberId)? != heartbeat.member_id
        {
            return Err(ResponseError::FencedInstanceId);
        }
        self.members.get_mut(heartbeat.member_id).ok_or(ResponseError::UnknownMemberId)
    }

    /// Validates the sender of an OffsetCommit request. As in Kafka 4.0, the epoch must be the member's current one,
    /// ownership of the partitions is not checked, and the session is not renewed.
    pub(crate) fn validate_commit(&self, member_id: &str, epoch: i32, version: i16) -> Result<(), ResponseError> {
        if epoch < 0 && self.members.is_empty() {
            return Ok(());
        }
        if version < 9 && self.members.contains_key(member_id) {
            return Err(ResponseError::UnsupportedVersion);
        }
        self.validate_member_epoch(member_id, epoch)
    }

    pub(crate) fn validate_member_epoch(&self, member_id: &str, epoch: i32) -> Result<(), ResponseError> {
        let member = self.members.get(member_id).ok_or(ResponseError::UnknownMemberId)?;
        if member.epoch == epoch { Ok(()) } else { Err(ResponseError::StaleMemberEpoch) }
    }
}
