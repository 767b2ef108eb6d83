//! JoinGroup: which members are accepted, under which id, and whether that starts a rebalance.

use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::member::send_response;
use super::{Group, GroupState, JoinResult, Member, MemberMetadata, ResponseSender};

const MAX_MEMBERS: usize = 10_000;

#[derive(Debug, Clone, Copy)]
pub(crate) enum JoinKind {
    /// The request has no member id, and gets MEMBER_ID_REQUIRED with a new one.
    RequiresMemberId,
    /// The request has no member id, and joins immediately under a new one.
    NewMember { can_skip_assignment: bool },
    /// The request has a member id.
    ExistingMemberId,
}

impl Group {
    /// Handles a JoinGroup request. Unless it returns an error, the response is sent now or when the rebalance
    /// completes.
    pub(crate) fn handle_join(
        &mut self,
        join_kind: JoinKind,
        member_id: &str,
        join_metadata: MemberMetadata,
        sender: ResponseSender<JoinResult>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        if self.has_consumer_members() || !self.is_compatible(&join_metadata) {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        self.consumer_group = None;
        let predecessor = join_metadata.instance_id.as_deref().and_then(|id| self.find_static_member(id)).cloned();
        match (join_kind, predecessor) {
            (JoinKind::ExistingMemberId, None) if self.pending_member_ids.remove(member_id).is_some() => {
                self.add_member(member_id, join_metadata, sender, now);
            }
            (JoinKind::ExistingMemberId, _) => self.rejoin_member(member_id, join_metadata, sender, now)?,
            (JoinKind::NewMember { can_skip_assignment }, Some(old_id)) => {
                self.replace_static_member(&old_id, member_id, join_metadata, can_skip_assignment, sender, now);
            }
            _ if self.members.len() + self.pending_member_ids.len() >= MAX_MEMBERS => {
                return Err(ResponseError::GroupMaxSizeReached);
            }
            (JoinKind::NewMember { .. }, None) => self.add_member(member_id, join_metadata, sender, now),
            (JoinKind::RequiresMemberId, _) => {
                self.pending_member_ids.insert(member_id.to_owned(), now + join_metadata.session_timeout);
                return Err(ResponseError::MemberIdRequired);
            }
        }
        Ok(())
    }

    fn is_compatible(&self, join_metadata: &MemberMetadata) -> bool {
        let has_same_type = self.members.is_empty() || join_metadata.protocol_type == self.protocol_type;
        has_same_type
            && !join_metadata.protocol_type.is_empty()
            && join_metadata.protocols.iter().any(|(name, _)| self.is_supported_by_all(name))
    }

    fn add_member(
        &mut self,
        member_id: &str,
        join_metadata: MemberMetadata,
        sender: ResponseSender<JoinResult>,
        now: Instant,
    ) {
        if self.members.is_empty() {
            self.protocol_type.clone_from(&join_metadata.protocol_type);
            self.leader = member_id.to_owned();
        }
        if !self.initial_delay.is_zero() && (self.state == GroupState::Empty || self.initial_delay_deadline.is_some()) {
            self.initial_delay_deadline = Some(now + self.initial_delay);
        }
        self.members.insert(member_id.to_owned(), Member::new(join_metadata, now));
        self.enqueue_join(member_id, sender, now);
    }

    fn rejoin_member(
        &mut self,
        member_id: &str,
        join_metadata: MemberMetadata,
        sender: ResponseSender<JoinResult>,
        now: Instant,
    ) -> Result<(), ResponseError> {
        let member = self.get_member(member_id, join_metadata.instance_id.as_deref())?;
        let is_unchanged = member.join_metadata.protocols == join_metadata.protocols;
        member.join_metadata = MemberMetadata { instance_id: member.join_metadata.instance_id.take(), ..join_metadata };
        // A retry after a lost response gets the same response. The leader of a stable group may have seen new
        // partitions, so its rejoin starts a rebalance.
        match self.state {
            GroupState::CompletingRebalance if is_unchanged => {
                send_response(sender, Ok(self.make_join_result(member_id)))
            }
            GroupState::Stable if is_unchanged && member_id != self.leader => {
                send_response(sender, Ok(self.make_join_result(member_id)))
            }
            _ => self.enqueue_join(member_id, sender, now),
        }
        Ok(())
    }

    /// A static member has restarted: it takes over its predecessor's assignment, without a rebalance if possible.
    fn replace_static_member(
        &mut self,
        old_id: &str,
        new_id: &str,
        join_metadata: MemberMetadata,
        can_skip_assignment: bool,
        sender: ResponseSender<JoinResult>,
        now: Instant,
    ) {
        let Some(mut old_member) = self.members.remove(old_id) else { return };
        old_member.fail_pending_requests(ResponseError::FencedInstanceId, now);
        self.members.insert(new_id.to_owned(), Member { join_metadata, last_heartbeat_at: now, ..old_member });
        let is_leader = self.leader == old_id;
        if is_leader {
            self.leader = new_id.to_owned();
        }
        if self.state != GroupState::Stable || self.select_protocol() != self.protocol {
            return self.enqueue_join(new_id, sender, now);
        }
        let joined = match (is_leader, can_skip_assignment) {
            (true, true) => JoinResult { skip_assignment: true, ..self.make_join_result(new_id) },
            // A leader before JoinGroup v9 would compute an assignment that is never used, so the response names its
            // old id as the leader.
            (true, false) => JoinResult { leader: old_id.to_owned(), ..self.make_join_result(old_id) },
            (false, _) => self.make_join_result(new_id),
        };
        send_response(sender, Ok(joined));
    }

    fn enqueue_join(&mut self, member_id: &str, sender: ResponseSender<JoinResult>, now: Instant) {
        if let Some(member) = self.members.get_mut(member_id) {
            member.respond_to_join(Err(ResponseError::RebalanceInProgress), now);
            member.pending_join = Some(sender);
        }
        self.prepare_rebalance(now);
    }
}
