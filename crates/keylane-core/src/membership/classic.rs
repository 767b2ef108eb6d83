//! A member's state in the classic group protocol: when to join, which partitions to report as owned, and how to
//! interpret a heartbeat response.

use super::Ownership;
use crate::TopicPartition;

const NO_GENERATION: i32 = -1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Stable,
    /// A JoinGroup request is needed, and has not been sent.
    JoinPending,
    /// From the JoinGroup request until the SyncGroup response.
    Joining,
}

/// The member's next action.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RebalanceAction {
    /// No action.
    Wait,
    /// Revoke every partition: an eager member must own none when it joins.
    RevokeAll,
    /// Send JoinGroup with these owned partitions.
    Join(Vec<TopicPartition>),
    /// Send LeaveGroup: the member is shutting down and owns nothing, so joining would only delay the rebalance.
    Leave,
}

/// The error code of a Heartbeat response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeartbeatResult {
    /// No error.
    Success,
    /// REBALANCE_IN_PROGRESS.
    RebalanceInProgress,
    /// ILLEGAL_GENERATION.
    IllegalGeneration,
    /// UNKNOWN_MEMBER_ID.
    UnknownMemberId,
}

/// The effect of a Heartbeat response on the member's ownership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeartbeatOutcome {
    /// The session was renewed.
    Confirmed {
        /// Whether no rebalance was waiting for this member when the heartbeat was sent.
        is_group_stable: bool,
    },
    /// The heartbeat raced with the member's own join, so the response must be ignored.
    Stale,
    /// The coordinator removed this member from the group.
    Evicted,
}

/// The member's state when a heartbeat was sent. Pass it to [`ClassicMembership::handle_heartbeat`] with the response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeartbeatToken {
    join_count: u64,
    phase: Phase,
}

/// The join and sync state machine of a classic group member.
#[derive(Debug)]
pub struct ClassicMembership {
    is_cooperative: bool,
    is_static: bool,
    is_shutting_down: bool,
    member_id: String,
    generation: i32,
    phase: Phase,
    join_count: u64,
    /// Whether the coordinator may have raised the generation for a join that has not completed here.
    is_generation_uncertain: bool,
    /// The owned partitions in the last JoinGroup request. The leader assigns them to no other member until a later
    /// request omits them.
    reported_partitions: Vec<TopicPartition>,
}

impl ClassicMembership {
    /// Returns a member that has not joined. Set `is_cooperative` only if all its assignors are cooperative: the member
    /// learns the selected assignor too late to revoke its partitions for an eager one.
    pub fn new(is_cooperative: bool, is_static: bool) -> Self {
        Self {
            is_cooperative,
            is_static,
            is_shutting_down: false,
            member_id: String::new(),
            generation: NO_GENERATION,
            phase: Phase::JoinPending,
            join_count: 0,
            is_generation_uncertain: false,
            reported_partitions: Vec::new(),
        }
    }

    /// The id that the coordinator assigned, or an empty string.
    pub fn member_id(&self) -> &str {
        &self.member_id
    }

    /// The last generation joined, or -1.
    pub fn generation(&self) -> i32 {
        self.generation
    }

    /// Whether the last join and sync completed, and no rejoin is pending.
    pub fn is_stable(&self) -> bool {
        self.phase == Phase::Stable
    }

    /// Returns the next action. After `RebalanceAction::Join`, end the attempt with `handle_sync_success`, `retry_join`
    /// or `reset_generation`.
    pub fn poll_action(&mut self, ownership: &Ownership) -> RebalanceAction {
        if self.reported_partitions.iter().any(|partition| ownership.has_released(partition)) {
            self.request_rejoin();
        }
        if self.phase != Phase::JoinPending {
            RebalanceAction::Wait
        } else if self.is_shutting_down && !self.is_static && ownership.is_empty() {
            RebalanceAction::Leave
        } else if self.is_cooperative || ownership.is_empty() {
            self.phase = Phase::Joining;
            self.join_count += 1;
            self.is_generation_uncertain = true;
            self.reported_partitions = ownership.iter().map(|(partition, _)| partition.clone()).collect();
            RebalanceAction::Join(self.reported_partitions.clone())
        } else {
            RebalanceAction::RevokeAll
        }
    }

    /// Requests a rejoin, unless one is pending or in progress.
    pub fn request_rejoin(&mut self) {
        if self.phase == Phase::Stable {
            self.phase = Phase::JoinPending;
        }
    }

    /// Records that the member is shutting down.
    pub fn begin_shutdown(&mut self) {
        self.is_shutting_down = true;
    }

    /// Whether to request an empty assignment from the leader, because the member is shutting down.
    ///
    /// A static member never does: the coordinator would give its successor that empty assignment.
    pub fn declines_partitions(&self) -> bool {
        self.is_shutting_down && !self.is_static
    }

    /// Whether to keep every owned partition regardless of the assignment. The shutdown already drains them all, and a
    /// cooperative leader does not reassign a partition that is still reported as owned.
    pub fn retains_all_partitions(&self) -> bool {
        self.is_shutting_down && self.is_cooperative
    }

    /// Handles MEMBER_ID_REQUIRED: stores `member_id` and schedules another join.
    pub fn handle_member_id_required(&mut self, member_id: &str) {
        member_id.clone_into(&mut self.member_id);
        self.retry_join();
    }

    /// Handles a successful JoinGroup response. Returns whether the member still owns its partitions.
    ///
    /// A generation can complete without a static member, using its previous subscription; a dynamic member is evicted
    /// instead. A group without a leader is being migrated to KIP-848. There `generation` is the member epoch, which
    /// may skip values, and the coordinator evicts a static member too.
    pub fn handle_join_success(&mut self, member_id: &str, generation: i32, has_leader: bool) -> bool {
        let missed_generation = self.is_static && has_leader && generation > self.generation.saturating_add(1);
        let keeps_partitions = self.member_id == member_id && !missed_generation;
        member_id.clone_into(&mut self.member_id);
        self.generation = generation;
        keeps_partitions
    }

    /// Handles a successful SyncGroup response.
    pub fn handle_sync_success(&mut self) {
        self.phase = Phase::Stable;
        self.is_generation_uncertain = false;
    }

    /// Schedules another join after a failure that does not affect ownership.
    pub fn retry_join(&mut self) {
        self.phase = Phase::JoinPending;
    }

    /// Handles the loss of all partitions. The member id is kept, so that the next rebalance does not wait for an
    /// abandoned id.
    pub fn reset_generation(&mut self) {
        self.generation = NO_GENERATION;
        self.phase = Phase::JoinPending;
        self.join_count += 1;
    }

    /// Handles UNKNOWN_MEMBER_ID: clears the member id and the generation.
    pub fn reset_member_id(&mut self) {
        self.member_id.clear();
        self.reset_generation();
    }

    /// Returns the token for a heartbeat sent now, or `None` if the member has no generation.
    pub fn get_heartbeat_token(&self) -> Option<HeartbeatToken> {
        (self.generation != NO_GENERATION).then_some(HeartbeatToken { join_count: self.join_count, phase: self.phase })
    }

    /// Whether a join may have raised the generation, so that ILLEGAL_GENERATION is no proof of an eviction.
    pub fn is_generation_uncertain(&self) -> bool {
        self.is_generation_uncertain
    }

    /// Handles the `result` of the heartbeat that was sent with `token`.
    pub fn handle_heartbeat(&mut self, token: HeartbeatToken, result: HeartbeatResult) -> HeartbeatOutcome {
        let is_current =
            token.join_count == self.join_count && token.phase != Phase::Joining && !self.is_generation_uncertain;
        match result {
            HeartbeatResult::Success => HeartbeatOutcome::Confirmed { is_group_stable: is_current },
            HeartbeatResult::RebalanceInProgress => {
                if is_current {
                    self.request_rejoin();
                }
                HeartbeatOutcome::Confirmed { is_group_stable: false }
            }
            HeartbeatResult::IllegalGeneration if !is_current => HeartbeatOutcome::Stale,
            HeartbeatResult::IllegalGeneration => {
                self.reset_generation();
                HeartbeatOutcome::Evicted
            }
            HeartbeatResult::UnknownMemberId => {
                self.reset_member_id();
                HeartbeatOutcome::Evicted
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::super::ownership::tests::{make_ownership, make_partitions};
    use super::*;

    fn make_stable_member(is_cooperative: bool, is_static: bool) -> ClassicMembership {
        let mut member = ClassicMembership::new(is_cooperative, is_static);
        assert_eq!(member.poll_action(&Ownership::default()), RebalanceAction::Join(vec![]));
        member.handle_join_success("me", 1, true);
        member.handle_sync_success();
        member
    }

    #[test]
    fn eager_member_revokes_all_partitions_before_joining() {
        let mut member = make_stable_member(false, false);
        assert_eq!(
            member.handle_heartbeat(member.get_heartbeat_token().unwrap(), HeartbeatResult::RebalanceInProgress),
            HeartbeatOutcome::Confirmed { is_group_stable: false }
        );
        assert_eq!(member.poll_action(&make_ownership(&[0])), RebalanceAction::RevokeAll);
        assert_eq!(member.poll_action(&make_ownership(&[])), RebalanceAction::Join(vec![]));
    }

    #[test]
    fn cooperative_member_reports_a_draining_partition_and_rejoins_after_release() {
        let (mut member, mut ownership) = (make_stable_member(true, false), make_ownership(&[0, 1]));
        ownership.set_target(make_partitions(&[0]));
        let (drain, _) = ownership.revoke_unassigned(Instant::now()).unwrap();
        member.request_rejoin();
        assert_eq!(member.poll_action(&ownership), RebalanceAction::Join(make_partitions(&[0, 1])));
        ownership.release(drain);
        assert_eq!(member.poll_action(&ownership), RebalanceAction::Wait);
        member.handle_join_success("me", 2, true);
        member.handle_sync_success();
        assert_eq!(member.poll_action(&ownership), RebalanceAction::Join(make_partitions(&[0])));
    }

    #[test]
    fn heartbeat_that_races_with_a_join_causes_no_eviction_or_rejoin() {
        let (mut member, ownership) = (make_stable_member(true, false), make_ownership(&[0]));
        let before = member.get_heartbeat_token().unwrap();
        member.request_rejoin();
        member.poll_action(&ownership);
        let during = member.get_heartbeat_token().unwrap();
        member.handle_join_success("me", 2, true);
        member.handle_sync_success();
        for token in [before, during] {
            assert_eq!(member.handle_heartbeat(token, HeartbeatResult::IllegalGeneration), HeartbeatOutcome::Stale);
            member.handle_heartbeat(token, HeartbeatResult::RebalanceInProgress);
            assert_eq!(member.poll_action(&ownership), RebalanceAction::Wait);
        }
        assert_eq!(
            member.handle_heartbeat(member.get_heartbeat_token().unwrap(), HeartbeatResult::IllegalGeneration),
            HeartbeatOutcome::Evicted
        );
    }

    #[test]
    fn lost_join_response_does_not_lose_the_partitions() {
        let (mut member, ownership) = (make_stable_member(true, false), make_ownership(&[0]));
        member.request_rejoin();
        member.poll_action(&ownership);
        member.retry_join();
        assert_eq!(
            member.handle_heartbeat(member.get_heartbeat_token().unwrap(), HeartbeatResult::IllegalGeneration),
            HeartbeatOutcome::Stale
        );
        assert!(member.handle_join_success("me", 3, true));
    }

    #[test]
    fn static_member_that_missed_a_generation_loses_its_partitions() {
        assert!(make_stable_member(true, true).handle_join_success("me", 2, true));
        assert!(!make_stable_member(true, true).handle_join_success("me", 3, true));
    }

    #[test]
    fn static_member_keeps_partitions_when_epoch_skips_in_a_leaderless_group() {
        assert!(make_stable_member(true, true).handle_join_success("me", 5, false));
        assert!(!make_stable_member(true, true).handle_join_success("other", 5, false));
    }

    #[test]
    fn drained_member_leaves_during_shutdown_unless_it_is_static() {
        for (is_static, expected_action) in [(false, RebalanceAction::Leave), (true, RebalanceAction::Join(vec![]))] {
            let mut member = make_stable_member(false, is_static);
            member.begin_shutdown();
            member.request_rejoin();
            assert_eq!(member.poll_action(&make_ownership(&[])), expected_action);
        }
    }
}
