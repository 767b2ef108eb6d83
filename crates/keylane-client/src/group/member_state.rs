//! Member state shared by the classic and KIP-848 protocols: assignment, session lease and event channels.
//!
//! A change of ownership is published to the committer before its event is sent, so a commit made in response to an
//! event is always checked against that event's state or a later one.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use keylane_core::TopicPartition;
use keylane_core::membership::{DrainId, GroupTimeouts, Ownership, Session};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{debug, info, warn};

use super::coordinator::CoordinatorEvent;
use super::failure::explain_failure;
use super::heartbeat::{InFlight, sleep_until_optional};
use super::member_snapshot::MemberSnapshot;
use super::outage_log::OutageLog;
use super::subscription::TopicMatcher;
use super::{GroupEvent, Offsets, RevocationGuard, Subscription, format_partitions};
use crate::cluster::Cluster;
use crate::error::{Operation, Phase, RecoveryAction};
use crate::{Client, Error, GroupSettings, Result};

/// The metadata refresh interval of a member that must detect new topics and partitions.
const TOPIC_WATCH_INTERVAL: Duration = Duration::from_secs(3);
/// How often other brokers are queried about the coordinator, unless the lease is shorter than four times this.
const COORDINATOR_CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Why a member's protocol loop ends.
pub(super) enum ExitReason {
    /// `Member::leave` was called, and waits for the result.
    LeaveRequested(oneshot::Sender<Result<()>>),
    /// It is stopping and owns no partitions, so it leaves before it is asked to.
    Drained,
    /// Every handle was dropped.
    HandlesDropped,
}

/// An event that the protocol must act on.
pub(super) enum Interruption {
    Exit(ExitReason),
    /// A commit under the member's current identity got this fencing error.
    Fenced(Error),
}

pub(super) enum Command {
    Stop,
    Leave(oneshot::Sender<Result<()>>),
}

pub(super) struct MemberState {
    pub(super) client: Client,
    pub(super) settings: Arc<GroupSettings>,
    pub(super) topic_matcher: Arc<TopicMatcher>,
    pub(super) offsets: Offsets,
    pub(super) ownership: Ownership,
    pub(super) session: Session,
    pub(super) is_stopping: bool,
    /// Whether to refresh the metadata every `TOPIC_WATCH_INTERVAL`.
    pub(super) watches_topics: bool,
    next_topic_refresh_at: Instant,
    cluster: watch::Receiver<Arc<Cluster>>,
    snapshot: watch::Sender<MemberSnapshot>,
    commands: mpsc::UnboundedReceiver<Command>,
    events: mpsc::UnboundedSender<GroupEvent>,
    release_sender: mpsc::UnboundedSender<DrainId>,
    release_receiver: mpsc::UnboundedReceiver<DrainId>,
    /// The last logged reason for having no partitions.
    idle_reason: Option<String>,
    coordinator_events: mpsc::UnboundedReceiver<CoordinatorEvent>,
    coordinator_check: InFlight<()>,
    /// `Running` once the member has joined.
    phase: Phase,
    /// Whether a rebalance may have been waiting for the member at the last confirmation.
    is_rebalancing: bool,
    outage_log: OutageLog,
}

impl MemberState {
    pub(super) fn new(
        offsets: Offsets,
        settings: GroupSettings,
        subscription: Subscription,
        commands: mpsc::UnboundedReceiver<Command>,
        events: mpsc::UnboundedSender<GroupEvent>,
        snapshot: watch::Sender<MemberSnapshot>,
    ) -> Result<Self> {
        validate_settings(&settings)?;
        let client = offsets.connection().client.clone();
        let (release_sender, release_receiver) = mpsc::unbounded_channel();
        Ok(Self {
            topic_matcher: Arc::new(TopicMatcher::new(subscription, settings.exclude_internal_topics)?),
            coordinator_events: offsets.connection().coordinator.subscribe(),
            coordinator_check: InFlight::idle(),
            offsets,
            ownership: Ownership::default(),
            session: Session::new(GroupTimeouts {
                session: settings.session_timeout,
                rebalance: settings.max_poll_interval,
                heartbeat: settings.heartbeat_interval,
            }),
            is_stopping: false,
            watches_topics: false,
            next_topic_refresh_at: Instant::now(),
            cluster: client.watch_cluster(),
            client,
            settings: Arc::new(settings),
            snapshot,
            commands,
            events,
            release_sender,
            release_receiver,
            idle_reason: None,
            phase: Phase::Starting,
            is_rebalancing: false,
            outage_log: OutageLog::default(),
        })
    }

    /// Waits for and handles one event other than a response to the protocol's requests. Cancel-safe.
    pub(super) async fn wait_for_event(&mut self) -> Option<Interruption> {
        self.schedule_coordinator_check();
        let limit = self.ownership.get_next_hard_deadline();
        tokio::select! {
            biased;
            command = self.commands.recv() => match command {
                None => return Some(Interruption::Exit(ExitReason::HandlesDropped)),
                Some(Command::Leave(reply)) => return Some(Interruption::Exit(ExitReason::LeaveRequested(reply))),
                Some(Command::Stop) => {
                    debug!("stopping: taking no new partitions");
                    self.is_stopping = true;
                }
            },
            Some(event) = self.coordinator_events.recv() => return self.handle_coordinator_event(event),
            () = self.coordinator_check.wait_for_result() => {
                if let Some(limit) = self.offsets.connection().coordinator.get_unreachable_trust_limit() {
                    self.session.revoke_confirmations_after(limit.into_std());
                    self.publish_lease();
                }
            }
            Some(drain) = self.release_receiver.recv() => {
                let partitions = self.release_drain(drain);
                if !partitions.is_empty() {
                    debug!("released {}", format_partitions(&partitions));
                }
            }
            () = sleep_until_optional(self.session.get_expiry()) => {}
            () = sleep_until_optional(limit.map(|(at, _)| at)) => {
                let partitions = limit.map(|(_, drain)| self.release_drain(drain)).unwrap_or_default();
                self.report_lost(partitions, "the drain exceeded max.poll.interval.ms");
            }
            Ok(()) = self.cluster.changed() => self.offsets.start_resolver().record_topic_changes(&self.client.get_cluster()),
            () = sleep_until(self.next_topic_refresh_at), if self.watches_topics => {
                self.client.request_refresh();
                self.next_topic_refresh_at = Instant::now() + TOPIC_WATCH_INTERVAL.min(self.client.settings().metadata_max_age);
            }
        }
        None
    }

    fn schedule_coordinator_check(&mut self) {
        if self.coordinator_check.is_idle() {
            let coordinator = self.offsets.connection().coordinator.clone();
            let interval = COORDINATOR_CHECK_INTERVAL.min(self.session.get_lease_duration() / 4);
            self.coordinator_check.start(async move {
                sleep(interval).await;
                coordinator.verify_location().await;
            });
        }
    }

    fn handle_coordinator_event(&mut self, event: CoordinatorEvent) -> Option<Interruption> {
        match event {
            CoordinatorEvent::Moved { verified_at } => {
                self.session.revoke_confirmations_after(verified_at.into_std());
                self.publish_lease();
                None
            }
            CoordinatorEvent::Fenced { member_id, generation, error } => {
                let is_current = self.snapshot.borrow().has_identity(&member_id, generation);
                (is_current && self.session.get_expiry().is_some()).then_some(Interruption::Fenced(error))
            }
        }
    }

    /// After the member has ended, waits for the call of `Member::leave`.
    pub(super) async fn wait_for_leave_request(&mut self) -> Option<oneshot::Sender<Result<()>>> {
        loop {
            if let Command::Leave(reply) = self.commands.recv().await? {
                return Some(reply);
            }
        }
    }

    /// Sets the member id and generation with which commits are sent.
    pub(super) fn set_identity(&self, member_id: &str, generation: i32) {
        self.snapshot.send_if_modified(|snapshot| snapshot.set_identity(member_id, generation));
    }

    /// Renews the lease, because the coordinator accepted a request sent at `sent_at`. Call `check_lease_expiry` first,
    /// so that an expired lease is not renewed.
    pub(super) fn confirm_heartbeat(&mut self, sent_at: Instant) {
        self.renew_lease(sent_at, false);
    }

    /// As `confirm_heartbeat`, during a rebalance, which evicts a member that has not rejoined even if its heartbeats succeed.
    pub(super) fn confirm_until_eviction(&mut self, sent_at: Instant) {
        self.renew_lease(sent_at, !self.ownership.is_empty());
    }

    fn renew_lease(&mut self, sent_at: Instant, is_rebalancing: bool) {
        self.session.confirm(sent_at.into_std());
        if let Some(limit) = self.offsets.connection().coordinator.get_trust_limit() {
            self.session.revoke_confirmations_after(limit.into_std());
        }
        self.is_rebalancing = is_rebalancing;
        self.phase = Phase::Running;
        self.publish_lease();
        self.outage_log.log_recovery("the coordinator is responding again");
    }

    /// If the lease has expired, reports all partitions as lost and returns true.
    pub(super) fn check_lease_expiry(&mut self) -> bool {
        let has_expired = self.session.get_expiry().is_some_and(|expiry| expiry <= Instant::now().into_std());
        if has_expired {
            self.offsets.connection().coordinator.handle_lease_expiry();
            self.lose_partitions(format_args!(
                "no heartbeat was confirmed for {:?}",
                self.session.get_lease_duration()
            ));
        }
        has_expired
    }

    /// Sets the target assignment, and revokes the owned partitions that are not in it.
    pub(super) fn set_target_assignment(&mut self, target: impl IntoIterator<Item = TopicPartition>) {
        self.ownership.set_target(target);
        let window = self.session.get_drain_window(Instant::now().into_std());
        if let Some((drain, partitions)) = self.ownership.revoke_unassigned(window.hard_deadline) {
            info!("revoking {}", format_partitions(&partitions));
            let guard = RevocationGuard { drain, release_sender: self.release_sender.clone() };
            self.send_event(GroupEvent::Revoke { partitions, deadline: window.deadline.into(), guard });
        }
    }

    /// Acquires the target partitions that the member does not own yet. With `is_rebalance_complete`, it sends
    /// `Assigned` even if there are none.
    pub(super) fn acquire_assigned(&mut self, is_rebalance_complete: bool) {
        if self.is_stopping {
            return;
        }
        let (assignment, partitions) = self.ownership.acquire_assigned();
        if !partitions.is_empty() {
            self.publish_ownership();
            info!("assigned {}", format_partitions(&partitions));
        }
        if is_rebalance_complete || !partitions.is_empty() {
            self.send_event(GroupEvent::Assigned { partitions, assignment });
            self.log_idle_reason();
        }
    }

    /// Reports all partitions as lost, because other members may own them.
    pub(super) fn lose_partitions(&mut self, reason: impl Display) {
        let partitions = self.clear_ownership();
        self.report_lost(partitions, reason);
    }

    /// Releases all partitions without an event, before the member leaves.
    pub(super) fn release_all_partitions(&mut self) {
        let partitions = self.clear_ownership();
        debug!(partitions = format_partitions(&partitions), "gave up the partitions");
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.lose_partitions(&error);
        self.send_event(GroupEvent::Failed(error));
    }

    /// Returns `error` if the member must stop. Otherwise it logs the error, and the caller retries.
    pub(super) fn handle_error(&mut self, error: &Error) -> Result<()> {
        match error.get_action(Operation::Membership, self.phase) {
            RecoveryAction::Fail => return Err(explain_failure(error, &self.settings)),
            RecoveryAction::Refresh => self.client.request_refresh(),
            RecoveryAction::Retry | RecoveryAction::FindCoordinator | RecoveryAction::Rejoin => {}
        }
        // A new cluster has no coordinator until a group first requests one, which needs no warning.
        if self.session.get_expiry().is_none() && error.code().is_some() && error.is_retriable() {
            debug!("{error}; trying again");
        } else {
            self.outage_log.log_error(error);
        }
        Ok(())
    }

    fn release_drain(&mut self, drain: DrainId) -> Vec<TopicPartition> {
        let partitions = self.ownership.release(drain);
        self.publish_ownership();
        partitions
    }

    fn clear_ownership(&mut self) -> Vec<TopicPartition> {
        self.session.end();
        self.publish_lease();
        let partitions = self.ownership.clear();
        self.publish_ownership();
        partitions
    }

    fn report_lost(&self, partitions: Vec<TopicPartition>, reason: impl Display) {
        if !partitions.is_empty() {
            warn!("lost {}: {reason}", format_partitions(&partitions));
            self.send_event(GroupEvent::Lost(partitions));
        }
    }

    fn log_idle_reason(&mut self) {
        let reason =
            self.ownership.is_empty().then(|| self.topic_matcher.explain_no_partitions(&self.client.get_cluster()));
        if let Some(reason) = reason.as_ref().filter(|_| reason != self.idle_reason) {
            info!("this member has no partitions: {reason}");
        }
        self.idle_reason = reason;
    }

    fn publish_lease(&self) {
        self.snapshot.borrow().lease.set_deadlines(self.session.get_deadlines(self.is_rebalancing));
    }

    fn publish_ownership(&self) {
        let owned = self.ownership.iter().map(|(partition, assignment)| (partition.clone(), assignment)).collect();
        self.snapshot.send_modify(|snapshot| snapshot.owned = owned);
    }

    fn send_event(&self, event: GroupEvent) {
        // If the receiver is gone, the event is dropped, which releases a revocation immediately.
        let _ = self.events.send(event);
    }
}

impl Drop for MemberState {
    fn drop(&mut self) {
        self.clear_ownership();
    }
}

fn validate_settings(settings: &GroupSettings) -> Result<()> {
    let message = if settings.id.is_empty() {
        "cannot join a group: group.id is not set"
    } else if settings.assignors.is_empty() {
        "partition.assignment.strategy is empty: specify an assignor, such as cooperative-sticky"
    } else if settings.heartbeat_interval.is_zero() || settings.heartbeat_interval >= settings.session_timeout {
        "heartbeat.interval.ms must be above 0 and below session.timeout.ms: a third of it or less is usual"
    } else {
        return Ok(());
    };
    Err(Error::invalid_settings(message))
}
