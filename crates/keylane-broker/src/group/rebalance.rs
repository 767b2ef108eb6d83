//! A group's rebalances and timers: when a generation ends, and the members and protocol of the next one.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::time::Instant;

use super::{Group, GroupState, JoinResult, Member};

impl Group {
    pub(crate) fn get_next_deadline(&self) -> Option<Instant> {
        let session_expiries = self.members.values().filter_map(Member::get_expiry);
        session_expiries
            .chain(self.pending_member_ids.values().copied())
            .chain(self.phase_deadline)
            .chain(self.initial_delay_deadline)
            .min()
    }

    /// Fires every deadline up to `now`, each at its own time.
    pub(crate) fn advance(&mut self, now: Instant) {
        if let Some(group) = &mut self.consumer_group {
            group.expire_members(now);
        }
        while let Some(fired_at) = self.get_next_deadline().filter(|&fired_at| fired_at <= now) {
            self.pending_member_ids.retain(|_, expiry| *expiry > fired_at);
            self.initial_delay_deadline.take_if(|until| *until <= fired_at);
            if self.remove_members(fired_at, |_, member| member.get_expiry().is_some_and(|expiry| expiry <= fired_at)) {
                self.prepare_rebalance(fired_at);
            } else if self.phase_deadline.take_if(|deadline| *deadline <= fired_at).is_none() {
                self.try_complete_join(fired_at);
            } else if self.state == GroupState::PreparingRebalance {
                self.complete_join(fired_at);
            } else if self.remove_members(fired_at, |_, member| member.is_sync_expected) {
                self.prepare_rebalance(fired_at);
            }
        }
    }

    /// Removes the members that satisfy `should_remove`, and returns whether there were any.
    pub(super) fn remove_members(&mut self, now: Instant, should_remove: impl Fn(&str, &Member) -> bool) -> bool {
        let previous_count = self.members.len();
        for (_, mut member) in self.members.extract_if(.., |id, member| should_remove(id, member)) {
            member.fail_pending_requests(ResponseError::UnknownMemberId, now);
        }
        self.members.len() < previous_count
    }

    /// The maximum of the members' rebalance timeouts. It is at least 1 ms, so that a rescheduled deadline always
    /// advances.
    pub(super) fn get_rebalance_timeout(&self) -> Duration {
        self.members
            .values()
            .map(|member| member.join_metadata.rebalance_timeout)
            .fold(Duration::from_millis(1), Ord::max)
    }

    /// Starts a rebalance unless one is in progress, and completes its join phase if every member has joined.
    pub(super) fn prepare_rebalance(&mut self, now: Instant) {
        if self.state != GroupState::PreparingRebalance {
            self.state = GroupState::PreparingRebalance;
            self.phase_deadline = Some(now + self.get_rebalance_timeout());
            for member in self.members.values_mut() {
                member.respond_to_sync(Err(ResponseError::RebalanceInProgress), now);
            }
        }
        self.try_complete_join(now);
    }

    pub(super) fn try_complete_join(&mut self, now: Instant) {
        let have_all_joined =
            self.pending_member_ids.is_empty() && self.members.values().all(|member| member.pending_join.is_some());
        if self.state == GroupState::PreparingRebalance && have_all_joined && self.initial_delay_deadline.is_none() {
            self.complete_join(now);
        }
    }

    fn complete_join(&mut self, now: Instant) {
        self.initial_delay_deadline = None;
        self.remove_members(now, |_, member| {
            member.pending_join.is_none() && member.join_metadata.instance_id.is_none()
        });
        if self.members.is_empty() {
            self.generation += 1;
            self.state = GroupState::Empty;
            self.phase_deadline = None;
            self.protocol.clear();
            self.leader.clear();
            return;
        }
        self.phase_deadline = Some(now + self.get_rebalance_timeout());
        let joined_ids: Vec<_> =
            self.members.iter().filter(|(_, member)| member.pending_join.is_some()).map(|(id, _)| id.clone()).collect();
        // If only static members that have not rejoined are left, none can be the leader, so the join phase restarts.
        let Some(first) = joined_ids.first() else { return };
        if !joined_ids.contains(&self.leader) {
            self.leader.clone_from(first);
        }
        self.generation += 1;
        self.state = GroupState::CompletingRebalance;
        self.protocol = self.select_protocol();
        let results: Vec<_> = self.members.keys().map(|id| self.make_join_result(id)).collect();
        for (member, result) in self.members.values_mut().zip(results) {
            member.respond_to_join(Ok(result), now);
            member.assignment = Bytes::new();
            member.is_new = false;
            member.is_sync_expected = true;
        }
    }

    pub(super) fn is_supported_by_all(&self, protocol: &str) -> bool {
        self.members.values().all(|member| member.join_metadata.get_protocol_metadata(protocol).is_some())
    }

    /// Each member votes for its first protocol that all members support. Kafka breaks a tie arbitrarily; here the
    /// greatest name wins.
    pub(super) fn select_protocol(&self) -> String {
        let Some(first_member) = self.members.values().next() else { return String::new() };
        let candidates: Vec<_> = first_member
            .join_metadata
            .protocols
            .iter()
            .map(|(name, _)| name)
            .filter(|name| self.is_supported_by_all(name))
            .collect();
        let votes_cast: Vec<_> = (self.members.values())
            .filter_map(|member| {
                member.join_metadata.protocols.iter().map(|(name, _)| name).find(|name| candidates.contains(name))
            })
            .collect();
        let count_votes = |name| votes_cast.iter().filter(|&&voted| voted == name).count();
        candidates.iter().copied().max_by_key(|&name| (count_votes(name), name)).cloned().unwrap_or_default()
    }

    /// Returns the JoinGroup response of the current generation for `member_id`.
    pub(super) fn make_join_result(&self, member_id: &str) -> JoinResult {
        let describe = |(id, member): (&String, &Member)| {
            let metadata = member.join_metadata.get_protocol_metadata(&self.protocol).cloned().unwrap_or_default();
            (id.clone(), member.join_metadata.instance_id.clone(), metadata)
        };
        JoinResult {
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: if member_id == self.leader { self.members.iter().map(describe).collect() } else { Vec::new() },
            skip_assignment: false,
        }
    }
}
