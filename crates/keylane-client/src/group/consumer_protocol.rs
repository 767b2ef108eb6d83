//! The `consumer` group protocol (KIP-848), in which the coordinator computes assignments and all state travels in
//! heartbeats.
//!
//! The member releases a partition by omitting it from its heartbeat. It acquires partitions only between heartbeats,
//! so a heartbeat in flight never omits an owned partition.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::consumer_group_heartbeat_response::Assignment;
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use keylane_core::TopicPartition;
use tokio::time::{Instant, sleep_until};
use tracing::{debug, info};
use uuid::Uuid;

use super::coordinator_connection::{CoordinatorConnection, get_response_error};
use super::failure::explain_failure;
use super::group_indexes_by_topic;
use super::heartbeat::{InFlight, get_heartbeat_timeout, run_heartbeat};
use super::lifecycle::Protocol;
use super::member_state::{ExitReason, Interruption, MemberState};
use super::session_timeout::{DEFAULT_SESSION_TIMEOUT, SessionTimeout};
use super::subscription::Topics;
use crate::backoff::Backoff;
use crate::protocol::{to_millis, to_str_bytes, to_topic_name};
use crate::{Error, ErrorKind, Result};

const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;
const STATIC_LEAVE_EPOCH: i32 = -2;

/// The state that a full heartbeat reports to the coordinator.
#[derive(Clone, PartialEq)]
struct HeartbeatReport {
    topics: Topics,
    owned: Vec<TopicPartition>,
}

enum Event {
    /// The topics' metadata and commit histories are loaded, so the member can subscribe to them.
    Prepared(Result<Topics>),
    Heartbeat(HeartbeatReport, Instant, Result<ConsumerGroupHeartbeatResponse>),
    Fenced(Error),
}

pub(super) struct ConsumerProtocol {
    connection: CoordinatorConnection,
    member_id: String,
    epoch: i32,
    preparation: InFlight<Event>,
    heartbeat: InFlight<Event>,
    next_heartbeat_at: Instant,
    backoff: Backoff,
    /// `None` until the first preparation has ended.
    topics: Option<Topics>,
    /// The last report that the coordinator acknowledged. `None` after any error, so that the next heartbeat is a full
    /// one.
    reported: Option<HeartbeatReport>,
    /// Whether the last heartbeat failed, so that the next must wait for its backoff.
    has_failed: bool,
    /// An assignment that was only partly applied, because the metadata lacks one of its topic ids.
    unresolved: Option<Assignment>,
    topic_ids: BTreeMap<Arc<str>, Uuid>,
    /// Since when another member has been holding this member's instance id.
    instance_taken_since: Option<Instant>,
    session_timeout: SessionTimeout,
}

impl ConsumerProtocol {
    pub(super) fn new(state: &MemberState) -> Self {
        Self {
            connection: state.offsets.connection().create_sibling(),
            member_id: Uuid::from_u64_pair(state.client.next_random(), state.client.next_random()).to_string(),
            epoch: JOIN_EPOCH,
            preparation: InFlight::idle(),
            heartbeat: InFlight::idle(),
            next_heartbeat_at: Instant::now(),
            backoff: state.client.create_backoff(),
            topics: None,
            reported: None,
            has_failed: false,
            unresolved: None,
            topic_ids: BTreeMap::new(),
            instance_taken_since: None,
            session_timeout: SessionTimeout::new(state.offsets.connection().clone()),
        }
    }

    /// Starts the requests that are due.
    fn start_due_requests(&mut self, state: &MemberState) {
        if self.preparation.is_idle()
            && self.topics.as_ref() != Some(&state.topic_matcher.resolve_topics(&state.client.get_cluster()))
        {
            self.start_preparation(state, Duration::ZERO);
        }
        let Some(topics) = self.topics.clone().filter(|_| self.heartbeat.is_idle()) else { return };
        let report =
            HeartbeatReport { topics, owned: state.ownership.iter().map(|(partition, _)| partition.clone()).collect() };
        let has_changed = self.reported.as_ref() != Some(&report);
        if Instant::now() < self.next_heartbeat_at && (self.has_failed || !has_changed) {
            return;
        }
        let request =
            if has_changed { self.build_full_request(state, &report) } else { self.build_request(state, self.epoch) };
        let (connection, timeout) = (self.connection.clone(), get_heartbeat_timeout(&state.session));
        self.heartbeat.start(async move {
            let sent_at = Instant::now();
            Event::Heartbeat(
                report,
                sent_at,
                run_heartbeat(&connection, timeout, send_heartbeat(&connection, request)).await,
            )
        });
    }

    fn start_preparation(&mut self, state: &MemberState, delay: Duration) {
        let (client, topic_matcher, offsets) =
            (state.client.clone(), state.topic_matcher.clone(), state.offsets.clone());
        let topics = async move {
            tokio::time::sleep(delay).await;
            topic_matcher.load_metadata(&client).await?;
            let topics = topic_matcher.resolve_topics(&client.get_cluster());
            offsets.start_resolver().prepare_subscription(&topics).await.map(|()| topics)
        };
        self.preparation.start(async { Event::Prepared(topics.await) });
    }

    fn build_request(&self, state: &MemberState, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.connection.get_group_id())
            .with_member_id(to_str_bytes(&self.member_id))
            .with_member_epoch(epoch)
            .with_instance_id(state.settings.instance_id.as_deref().map(to_str_bytes))
    }

    fn build_full_request(&self, state: &MemberState, report: &HeartbeatReport) -> ConsumerGroupHeartbeatRequest {
        let owned = group_indexes_by_topic(&report.owned).filter_map(|(name, indexes)| {
            Some(TopicPartitions::default().with_topic_id(*self.topic_ids.get(name)?).with_partitions(indexes))
        });
        self.build_request(state, self.epoch)
            .with_rack_id(state.client.settings().fetch.rack.as_deref().map(to_str_bytes))
            .with_rebalance_timeout_ms(to_millis(state.settings.max_poll_interval))
            .with_server_assignor(state.settings.remote_assignor.as_deref().map(to_str_bytes))
            .with_subscribed_topic_names(Some(report.topics.iter().map(|name| to_topic_name(name)).collect()))
            .with_topic_partitions(Some(owned.collect()))
    }

    fn handle_heartbeat_response(
        &mut self,
        state: &mut MemberState,
        sent_at: Instant,
        response: ConsumerGroupHeartbeatResponse,
    ) {
        let is_rebalance_complete = response.member_epoch != self.epoch;
        if is_rebalance_complete {
            debug!(epoch = response.member_epoch, member_id = self.member_id, "joined");
        }
        self.epoch = response.member_epoch;
        self.has_failed = false;
        self.instance_taken_since = None;
        self.backoff.reset();
        // Only a heartbeat response delivers a released partition, so a configured interval below the broker's is used.
        let broker_interval = Duration::from_millis(response.heartbeat_interval_ms.max(1) as u64);
        self.session_timeout.configure_session(&mut state.session, broker_interval);
        let interval =
            broker_interval.min(state.settings.heartbeat_interval).min(state.session.get_pause_timeout() / 3);
        self.next_heartbeat_at = sent_at + interval;
        state.set_identity(&self.member_id, self.epoch);
        state.confirm_heartbeat(sent_at);
        if let Some(assignment) = response.assignment.or(self.unresolved.take()) {
            let target = self.resolve_assignment(state, assignment);
            state.set_target_assignment(target);
        }
        state.acquire_assigned(is_rebalance_complete);
        // Recorded last: a revocation in this response may date from an earlier response that was lost.
        state.session.record_stable_time(sent_at.into_std());
    }

    /// Maps the assignment's topic ids to names. Partitions of a topic that the metadata lacks are left for a later
    /// heartbeat.
    fn resolve_assignment(&mut self, state: &MemberState, assignment: Assignment) -> Vec<TopicPartition> {
        let (cluster, mut target, mut is_complete) = (state.client.get_cluster(), Vec::new(), true);
        for topic in &assignment.topic_partitions {
            let known = || self.topic_ids.iter().find(|(_, id)| **id == topic.topic_id).map(|(name, _)| name);
            match cluster.get_topic_by_id(topic.topic_id.into_bytes()).map(|topic| &topic.name).or_else(known).cloned()
            {
                Some(name) => {
                    target.extend(topic.partitions.iter().map(|&index| TopicPartition::new(name.clone(), index)));
                    self.topic_ids.insert(name, topic.topic_id);
                }
                None => is_complete = false,
            }
        }
        self.unresolved = (!is_complete).then_some(assignment);
        if !is_complete {
            state.client.request_refresh();
        }
        target
    }

    fn handle_heartbeat_error(&mut self, state: &mut MemberState, error: &Error) -> Result<()> {
        self.reported = None;
        self.has_failed = true;
        self.next_heartbeat_at = Instant::now() + self.backoff.next_delay();
        match get_response_error(error) {
            Some(
                ResponseError::FencedMemberEpoch | ResponseError::UnknownMemberId | ResponseError::IllegalGeneration,
            ) => self.reset_membership(state),
            // A restarted coordinator keeps its groups, so this group was deleted after the member's session had
            // expired.
            Some(ResponseError::GroupIdNotFound) if self.epoch != JOIN_EPOCH => self.reset_membership(state),
            // The group has classic members, and the broker cannot migrate it.
            Some(ResponseError::GroupIdNotFound) => return Err(explain_failure(error, &state.settings)),
            Some(ResponseError::UnreleasedInstanceId) => return self.wait_for_instance_id(state),
            _ => return state.handle_error(error),
        }
        Ok(())
    }

    /// A crashed predecessor releases the instance id when its session expires. One that holds it for longer is alive,
    /// which is an error.
    fn wait_for_instance_id(&mut self, state: &MemberState) -> Result<()> {
        let instance = state.settings.instance_id.as_deref().unwrap_or_default();
        let since = *self.instance_taken_since.get_or_insert_with(|| {
            info!("another member holds group.instance.id={instance}; waiting for its session to end");
            Instant::now()
        });
        if since.elapsed() < self.session_timeout.get_upper_bound() * 3 / 2 {
            return Ok(());
        }
        let group = &state.settings.id;
        let message = format!(
            "another process is running in group {group} with group.instance.id={instance}; give each process a unique id"
        );
        Err(Error::invalid_settings(message))
    }

    fn reset_membership(&mut self, state: &mut MemberState) {
        state.lose_partitions("the coordinator removed this member from the group");
        self.epoch = JOIN_EPOCH;
        self.reported = None;
        self.unresolved = None;
        self.heartbeat.cancel();
        self.connection.disconnect();
    }
}

impl Protocol for ConsumerProtocol {
    async fn run(&mut self, state: &mut MemberState) -> Result<ExitReason> {
        state.watches_topics = state.topic_matcher.is_pattern();
        state.session.set_session_timeout(DEFAULT_SESSION_TIMEOUT);
        loop {
            if state.is_stopping && state.ownership.is_empty() {
                return Ok(ExitReason::Drained);
            }
            self.start_due_requests(state);
            let awaits_next_heartbeat = self.heartbeat.is_idle() && self.topics.is_some();
            let event = tokio::select! {
                biased;
                interruption = state.wait_for_event() => match interruption {
                    Some(Interruption::Exit(exit)) => return Ok(exit),
                    Some(Interruption::Fenced(error)) => Some(Event::Fenced(error)),
                    None => None,
                },
                event = self.heartbeat.wait_for_result() => Some(event),
                event = self.preparation.wait_for_result() => Some(event),
                () = self.session_timeout.refresh() => None,
                () = sleep_until(self.next_heartbeat_at), if awaits_next_heartbeat => None,
            };
            if state.check_lease_expiry() {
                self.reset_membership(state);
                continue;
            }
            match event {
                Some(Event::Prepared(Ok(topics))) => self.topics = Some(topics),
                Some(Event::Prepared(Err(error))) => {
                    state.handle_error(&error)?;
                    let delay = self.backoff.next_delay();
                    self.start_preparation(state, delay);
                }
                Some(Event::Heartbeat(report, sent_at, Ok(response))) => {
                    self.reported = Some(report);
                    self.handle_heartbeat_response(state, sent_at, response);
                }
                Some(Event::Heartbeat(_, _, Err(error)) | Event::Fenced(error)) => {
                    self.handle_heartbeat_error(state, &error)?
                }
                None => {}
            }
        }
    }

    async fn leave_group(&mut self, state: &mut MemberState) -> Result<()> {
        let may_have_joined = self.heartbeat.cancel() || self.epoch != JOIN_EPOCH;
        if !may_have_joined {
            return Ok(());
        }
        let epoch = if state.settings.instance_id.is_some() { STATIC_LEAVE_EPOCH } else { LEAVE_EPOCH };
        send_heartbeat(&self.connection, self.build_request(state, epoch)).await.map(drop)
    }
}

async fn send_heartbeat(
    connection: &CoordinatorConnection,
    request: ConsumerGroupHeartbeatRequest,
) -> Result<ConsumerGroupHeartbeatResponse> {
    let result = async {
        let response = connection.send(&request).await?;
        connection.check_error_code(response.error_code, "heartbeating in").map(|()| response)
    };
    result.await.map_err(|error| match error.kind() {
        ErrorKind::Unsupported => error.with_kind(ErrorKind::Settings).with_message(
            "this cluster does not support group.protocol=consumer (KIP-848), which needs Kafka 4.0 or later \
             with the feature enabled; use group.protocol=classic",
        ),
        _ => error,
    })
}
