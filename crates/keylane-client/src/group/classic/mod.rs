//! The I/O of the classic group protocol: heartbeats on one connection, and JoinGroup and SyncGroup on another.
//! `ClassicMembership` makes the decisions.

mod codec;
mod repeat;
mod round;

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{HeartbeatRequest, LeaveGroupRequest};
use keylane_core::membership::{ClassicMembership, HeartbeatOutcome, HeartbeatResult, HeartbeatToken, RebalanceAction};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

#[cfg(fuzzing)]
pub use self::codec::check_any_member_data;
pub(crate) use self::codec::decode_assignment;
use self::codec::{JoinState, OwnedPartitions};
use self::round::{JoinParameters, Round, RoundProgress, SyncResult};
use super::coordinator_connection::{CoordinatorConnection, get_response_error};
use super::heartbeat::{InFlight, get_heartbeat_timeout, run_heartbeat, sleep_until_optional};
use super::lifecycle::Protocol;
use super::member_state::{ExitReason, Interruption, MemberState};
use super::subscription::{TopicSnapshot, Topics};
use crate::backoff::Backoff;
use crate::cluster::Cluster;
use crate::protocol::to_str_bytes;
use crate::{Error, ErrorKind, Result};

/// The coordinator immediately reassigns a static member's partitions to any process that joins with its instance id. A
/// static member therefore pauses when no heartbeat is confirmed for two intervals plus this margin, and a process that
/// may have replaced another waits as long before it starts.
const TAKEOVER_MARGIN: Duration = Duration::from_secs(1);

struct CompletedHeartbeat {
    token: HeartbeatToken,
    sent_at: Instant,
    result: Result<()>,
}

enum Event {
    Heartbeat(CompletedHeartbeat),
    Round(Result<RoundProgress>),
    Fenced(Error),
}

pub(super) struct ClassicProtocol {
    membership: ClassicMembership,
    /// For Heartbeat and LeaveGroup requests.
    connection: CoordinatorConnection,
    heartbeat: InFlight<CompletedHeartbeat>,
    next_heartbeat_at: Instant,
    round: InFlight<Result<RoundProgress>>,
    backoff: Backoff,
    /// The delay before the next join.
    delay: Duration,
    /// The last assignment; `None` before the first.
    previous: Option<OwnedPartitions>,
    subscribed: Topics,
    topic_snapshot: Option<TopicSnapshot>,
    /// The metadata that `subscribed` and `topic_snapshot` were last compared with.
    compared_cluster: Option<Arc<Cluster>>,
}

impl ClassicProtocol {
    pub(super) fn new(state: &MemberState) -> Self {
        let is_cooperative = state.settings.assignors.iter().all(|assignor| assignor.is_cooperative());
        Self {
            membership: ClassicMembership::new(is_cooperative, state.settings.instance_id.is_some()),
            connection: state.offsets.connection().create_sibling(),
            heartbeat: InFlight::idle(),
            next_heartbeat_at: Instant::now(),
            round: InFlight::idle(),
            backoff: state.client.create_backoff(),
            delay: Duration::ZERO,
            previous: None,
            subscribed: Topics::new(),
            topic_snapshot: None,
            compared_cluster: None,
        }
    }

    /// Starts the requests that are due.
    fn start_due_requests(&mut self, state: &mut MemberState) -> Option<ExitReason> {
        if state.is_stopping {
            self.membership.begin_shutdown();
        }
        if self.membership.is_stable() {
            self.detect_topic_changes(state);
            // A partition that was reassigned to this member while it was draining is acquired as soon as it is
            // released.
            state.acquire_assigned(false);
        }
        match self.membership.poll_action(&state.ownership) {
            RebalanceAction::Wait => {}
            RebalanceAction::RevokeAll => state.set_target_assignment([]),
            RebalanceAction::Leave => return Some(ExitReason::Drained),
            RebalanceAction::Join(partitions) => {
                debug!(owned_count = partitions.len(), "joining");
                let join_state = JoinState {
                    owned: OwnedPartitions { partitions, generation: self.membership.generation() },
                    previous: self
                        .previous
                        .clone()
                        .unwrap_or(OwnedPartitions { partitions: Vec::new(), generation: -1 }),
                    is_declining: self.membership.declines_partitions(),
                };
                let parameters = JoinParameters {
                    member_id: self.membership.member_id().to_owned(),
                    join_state,
                    is_first_round: self.previous.is_none(),
                };
                let (round, delay) = (Round::new(state), std::mem::take(&mut self.delay));
                self.round.start(async move {
                    sleep(delay).await;
                    round.join(parameters).await
                });
            }
        }
        if let Some(token) = self.membership.get_heartbeat_token().filter(|_| self.heartbeat.is_idle()) {
            self.schedule_heartbeat(state, token);
        }
        None
    }

    fn detect_topic_changes(&mut self, state: &MemberState) {
        let cluster = state.client.get_cluster();
        if self.compared_cluster.as_ref().is_some_and(|compared_cluster| Arc::ptr_eq(compared_cluster, &cluster)) {
            return;
        }
        let matches_changed = !state.is_stopping && state.topic_matcher.resolve_topics(&cluster) != self.subscribed;
        if matches_changed
            || self.topic_snapshot.as_ref().is_some_and(|topic_snapshot| topic_snapshot.has_changed(&cluster))
        {
            info!("the group's topics or partitions have changed; rebalancing");
            self.membership.request_rejoin();
        }
        self.compared_cluster = Some(cluster);
    }

    fn schedule_heartbeat(&mut self, state: &MemberState, token: HeartbeatToken) {
        let request = HeartbeatRequest::default()
            .with_group_id(self.connection.get_group_id())
            .with_generation_id(self.membership.generation())
            .with_member_id(to_str_bytes(self.membership.member_id()))
            .with_group_instance_id(state.settings.instance_id.as_deref().map(to_str_bytes));
        let (connection, timeout, due) =
            (self.connection.clone(), get_heartbeat_timeout(&state.session), self.next_heartbeat_at);
        self.heartbeat.start(async move {
            sleep_until(due).await;
            let sent_at = Instant::now();
            let exchange =
                async { connection.check_error_code(connection.send(&request).await?.error_code, "heartbeating in") };
            CompletedHeartbeat { token, sent_at, result: run_heartbeat(&connection, timeout, exchange).await }
        });
    }

    fn handle_heartbeat(
        &mut self,
        state: &mut MemberState,
        CompletedHeartbeat { token, sent_at, result }: CompletedHeartbeat,
    ) -> Result<()> {
        self.next_heartbeat_at = sent_at + state.settings.heartbeat_interval;
        let heartbeat_result = match &result {
            Ok(()) => HeartbeatResult::Success,
            Err(error) => match get_response_error(error) {
                Some(ResponseError::RebalanceInProgress) => HeartbeatResult::RebalanceInProgress,
                Some(ResponseError::IllegalGeneration) => HeartbeatResult::IllegalGeneration,
                Some(ResponseError::UnknownMemberId) => HeartbeatResult::UnknownMemberId,
                _ => {
                    // A join that waits on an unresponsive coordinator would otherwise last until its own long timeout.
                    if error.kind() == ErrorKind::TimedOut && self.round.cancel() {
                        self.membership.retry_join();
                    }
                    return state.handle_error(error);
                }
            },
        };
        match self.membership.handle_heartbeat(token, heartbeat_result) {
            HeartbeatOutcome::Confirmed { is_group_stable: true } => {
                state.confirm_heartbeat(sent_at);
                state.session.record_stable_time(sent_at.into_std());
            }
            HeartbeatOutcome::Confirmed { is_group_stable: false } => state.confirm_until_eviction(sent_at),
            HeartbeatOutcome::Stale => {}
            HeartbeatOutcome::Evicted => self.handle_eviction(state),
        }
        Ok(())
    }

    fn handle_round_progress(&mut self, state: &mut MemberState, progress: Result<RoundProgress>) -> Result<()> {
        match progress {
            Ok(RoundProgress::MemberIdRequired(member_id)) => self.membership.handle_member_id_required(&member_id),
            Ok(RoundProgress::Joined(round, joined)) => {
                if !self.membership.handle_join_success(
                    &joined.member_id,
                    joined.generation_id,
                    !joined.leader.is_empty(),
                ) {
                    state.lose_partitions("this member missed a generation");
                }
                state.set_identity(self.membership.member_id(), self.membership.generation());
                self.heartbeat.cancel();
                self.round.start(round.sync(joined));
            }
            Ok(RoundProgress::Synced(synced)) => self.handle_sync(state, synced),
            Err(error) => match get_response_error(&error) {
                Some(ResponseError::RebalanceInProgress) => self.membership.retry_join(),
                Some(ResponseError::IllegalGeneration) => {
                    self.membership.reset_generation();
                    self.handle_eviction(state);
                }
                Some(ResponseError::UnknownMemberId) => {
                    self.membership.reset_member_id();
                    self.handle_eviction(state);
                }
                _ => {
                    state.handle_error(&error)?;
                    self.membership.retry_join();
                    self.delay = self.backoff.next_delay();
                }
            },
        }
        Ok(())
    }

    fn handle_sync(&mut self, state: &mut MemberState, synced: SyncResult) {
        let generation = self.membership.generation();
        debug!(generation, member_id = self.membership.member_id(), "joined");
        self.membership.handle_sync_success();
        // A heartbeat from before the sync could not report the next rebalance, so it is replaced.
        self.heartbeat.cancel();
        self.backoff.reset();
        state.confirm_heartbeat(synced.sent_at);
        state.session.record_stable_time(synced.sent_at.into_std());
        state.watches_topics = synced.topic_snapshot.is_some() || state.topic_matcher.is_pattern();
        self.subscribed = synced.subscribed;
        self.topic_snapshot = synced.topic_snapshot;
        self.compared_cluster = None;
        self.previous = Some(OwnedPartitions { partitions: synced.assignment.clone(), generation });
        if synced.is_stale {
            info!("the assignment does not match the group's topics; rebalancing");
            self.membership.request_rejoin();
        }
        if !self.membership.retains_all_partitions() {
            state.set_target_assignment(synced.assignment);
            state.acquire_assigned(true);
        }
    }

    fn handle_fencing_error(&mut self, state: &mut MemberState, error: &Error) -> Result<()> {
        match get_response_error(error) {
            Some(ResponseError::FencedInstanceId) => return state.handle_error(error),
            // The commit raced with the member's own join, whose response decides.
            Some(ResponseError::IllegalGeneration) if self.membership.is_generation_uncertain() => return Ok(()),
            Some(ResponseError::UnknownMemberId) => self.membership.reset_member_id(),
            _ => self.membership.reset_generation(),
        }
        self.handle_eviction(state);
        Ok(())
    }

    fn handle_eviction(&mut self, state: &mut MemberState) {
        state.lose_partitions("the coordinator removed this member from the group");
        self.cancel_requests();
    }

    fn cancel_requests(&mut self) {
        self.round.cancel();
        self.heartbeat.cancel();
        self.connection.disconnect();
    }
}

impl Protocol for ClassicProtocol {
    async fn run(&mut self, state: &mut MemberState) -> Result<ExitReason> {
        if state.settings.instance_id.is_some() {
            state.session.set_pause_timeout(Some(2 * state.settings.heartbeat_interval + TAKEOVER_MARGIN));
        }
        loop {
            if let Some(exit) = self.start_due_requests(state) {
                return Ok(exit);
            }
            let early_revoke_at = state
                .session
                .get_early_revoke_time()
                .filter(|_| !self.membership.is_stable() && state.ownership.has_target());
            let event = tokio::select! {
                biased;
                interruption = state.wait_for_event() => match interruption {
                    Some(Interruption::Exit(exit)) => return Ok(exit),
                    Some(Interruption::Fenced(error)) => Some(Event::Fenced(error)),
                    None => None,
                },
                () = sleep_until_optional(early_revoke_at) => None,
                progress = self.round.wait_for_result() => Some(Event::Round(progress)),
                heartbeat = self.heartbeat.wait_for_result() => Some(Event::Heartbeat(heartbeat)),
            };
            if state.check_lease_expiry() {
                self.membership.reset_generation();
                self.cancel_requests();
                continue;
            }
            if early_revoke_at.is_some_and(|early_revoke_at| early_revoke_at <= Instant::now().into_std()) {
                warn!("the rebalance is close to max.poll.interval.ms; draining in case this member is evicted");
                state.set_target_assignment([]);
            }
            match event {
                Some(Event::Heartbeat(heartbeat)) => self.handle_heartbeat(state, heartbeat)?,
                Some(Event::Round(progress)) => self.handle_round_progress(state, progress)?,
                Some(Event::Fenced(error)) => self.handle_fencing_error(state, &error)?,
                None => {}
            }
        }
    }

    async fn leave_group(&mut self, state: &mut MemberState) -> Result<()> {
        // A member that has joined may be elected leader. The group would then wait a session timeout for its
        // assignment, and reject every commit meanwhile. A first join that replaces a static member starts no rebalance.
        let blocks_rebalance = self.round.cancel() && self.previous.is_some();
        self.heartbeat.cancel();
        if (state.settings.instance_id.is_some() && !blocks_rebalance) || self.membership.member_id().is_empty() {
            return Ok(());
        }
        let member = MemberIdentity::default()
            .with_member_id(to_str_bytes(self.membership.member_id()))
            .with_group_instance_id(state.settings.instance_id.as_deref().map(to_str_bytes));
        let request =
            LeaveGroupRequest::default().with_group_id(self.connection.get_group_id()).with_members(vec![member]);
        let response = self.connection.send(&request).await?;
        self.connection.check_error_code(response.error_code, "leaving")?;
        for member in &response.members {
            self.connection.check_error_code(member.error_code, "leaving")?;
        }
        Ok(())
    }
}
