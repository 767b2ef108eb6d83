//! The requests of one rebalance round: JoinGroup, the leader's assignment, and SyncGroup.
//!
//! Each round has a new connection. Dropping it cancels a pending join, and no join is sent on a connection that broke
//! while it was idle.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{DescribeGroupsRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest};
use keylane_core::TopicPartition;
use keylane_core::assignor::{Assignor, Subscriber};
use tokio::time::{Instant, sleep_until};
use tracing::{debug, warn};

use super::codec::{self, JoinState};
use super::repeat::{Repetition, send_until_response};
use crate::group::Offsets;
use crate::group::coordinator_connection::CoordinatorConnection;
use crate::group::member_state::MemberState;
use crate::group::subscription::{TopicMatcher, TopicSnapshot, Topics};
use crate::protocol::{to_millis, to_str_bytes};
use crate::{Error, ErrorKind, GroupSettings, Result};

const PROTOCOL_TYPE: &str = "consumer";

/// The result of one step of a round.
pub(super) enum RoundProgress {
    /// The coordinator requires another JoinGroup with this member id.
    MemberIdRequired(String),
    Joined(Box<Round>, Box<JoinGroupResponse>),
    Synced(SyncResult),
}

pub(super) struct SyncResult {
    pub(super) assignment: Vec<TopicPartition>,
    pub(super) subscribed: Topics,
    /// When SyncGroup was sent.
    pub(super) sent_at: Instant,
    /// Set if this member must detect changes in the topics of the whole group, as the leader does.
    pub(super) topic_snapshot: Option<TopicSnapshot>,
    /// Whether the assignment is known to be out of date already.
    pub(super) is_stale: bool,
}

/// The parameters of one JoinGroup request.
pub(super) struct JoinParameters {
    pub(super) member_id: String,
    pub(super) join_state: JoinState,
    /// Whether the member has yet to complete a round.
    pub(super) is_first_round: bool,
}

pub(super) struct Round {
    connection: CoordinatorConnection,
    settings: Arc<GroupSettings>,
    topic_matcher: Arc<TopicMatcher>,
    offsets: Offsets,
    subscribed: Topics,
    topic_snapshot: Option<TopicSnapshot>,
    is_stale: bool,
    /// For how long a process with the same instance id may still start work after this member has replaced it.
    takeover_delay: Duration,
    /// The round does not end before this.
    earliest_end: Instant,
}

impl Round {
    pub(super) fn new(state: &MemberState) -> Box<Self> {
        Box::new(Self {
            connection: state.offsets.connection().create_sibling(),
            settings: state.settings.clone(),
            topic_matcher: state.topic_matcher.clone(),
            offsets: state.offsets.clone(),
            subscribed: Topics::new(),
            topic_snapshot: None,
            is_stale: false,
            takeover_delay: state.session.get_pause_timeout(),
            earliest_end: Instant::now(),
        })
    }

    pub(super) async fn join(mut self: Box<Self>, parameters: JoinParameters) -> Result<RoundProgress> {
        self.load_subscription(parameters.is_first_round).await?;
        let rack = self.connection.client.settings().fetch.rack.as_deref();
        let encode_protocol = |&assignor: &Assignor| {
            let metadata = codec::encode_subscription(assignor, &self.subscribed, &parameters.join_state, rack)?;
            Ok(JoinGroupRequestProtocol::default()
                .with_name(to_str_bytes(assignor.protocol_name()))
                .with_metadata(metadata))
        };
        let request = JoinGroupRequest::default()
            .with_group_id(self.connection.get_group_id())
            .with_session_timeout_ms(to_millis(self.settings.session_timeout))
            .with_rebalance_timeout_ms(to_millis(self.settings.max_poll_interval))
            .with_member_id(to_str_bytes(&parameters.member_id))
            .with_group_instance_id(self.settings.instance_id.as_deref().map(to_str_bytes))
            .with_protocol_type(to_str_bytes(PROTOCOL_TYPE))
            .with_protocols(self.settings.assignors.iter().map(encode_protocol).collect::<Result<_>>()?);
        let replaces_member = self.settings.instance_id.is_some() && parameters.member_id.is_empty();
        let repetition = if replaces_member { Repetition::AfterMaxTimeout } else { Repetition::Drained };
        let response = send_until_response(&mut self.connection, &request, repetition).await?;
        if response.error_code == ResponseError::MemberIdRequired.code() {
            return Ok(RoundProgress::MemberIdRequired(response.member_id.to_string()));
        }
        self.connection.check_error_code(response.error_code, "joining")?;
        if replaces_member {
            self.earliest_end = Instant::now() + self.takeover_delay;
        }
        Ok(RoundProgress::Joined(self, Box::new(response)))
    }

    /// A failed round also waits for `earliest_end`, since the next one could assign the predecessor's partitions to
    /// other members.
    pub(super) async fn sync(self: Box<Self>, joined: Box<JoinGroupResponse>) -> Result<RoundProgress> {
        let earliest_end = self.earliest_end;
        let result = self.exchange_assignments(joined).await;
        if Instant::now() < earliest_end {
            sleep_until(earliest_end).await;
        }
        result
    }

    async fn exchange_assignments(mut self: Box<Self>, joined: Box<JoinGroupResponse>) -> Result<RoundProgress> {
        let is_leader = joined.leader == joined.member_id && !joined.skip_assignment;
        let assignments = if is_leader { self.assign(&joined).await? } else { Vec::new() };
        let request = SyncGroupRequest::default()
            .with_group_id(self.connection.get_group_id())
            .with_generation_id(joined.generation_id)
            .with_member_id(joined.member_id)
            .with_group_instance_id(self.settings.instance_id.as_deref().map(to_str_bytes))
            .with_protocol_type(Some(to_str_bytes(PROTOCOL_TYPE)))
            .with_protocol_name(joined.protocol_name)
            .with_assignments(assignments);
        let sent_at = Instant::now();
        let response = send_until_response(&mut self.connection, &request, Repetition::Drained).await?;
        self.connection.check_error_code(response.error_code, "syncing with")?;
        let mut assignment = codec::decode_assignment(response.assignment)?;
        let count = assignment.len();
        assignment.retain(|partition| self.subscribed.contains(&partition.topic));
        let is_stale = self.is_stale || assignment.len() < count;
        Ok(RoundProgress::Synced(SyncResult {
            assignment,
            subscribed: self.subscribed,
            sent_at,
            topic_snapshot: self.topic_snapshot,
            is_stale,
        }))
    }

    async fn load_subscription(&mut self, is_first_round: bool) -> Result<()> {
        if is_first_round {
            self.topic_matcher.load_metadata(&self.connection.client).await?;
        }
        self.subscribed = self.topic_matcher.resolve_topics(&self.connection.client.get_cluster());
        self.offsets.start_resolver().prepare_subscription(&self.subscribed).await?;
        if is_first_round && self.settings.instance_id.is_some() {
            self.check_inherited_assignment().await?;
        }
        Ok(())
    }

    /// A restarted static member inherits its assignment without a rebalance, so no leader checks it. Partitions may
    /// have been added meanwhile, a cooperative handover may be incomplete, or its subscription may have changed. It
    /// may also be the leader without being told, so it watches the group's topics as a leader does.
    async fn check_inherited_assignment(&mut self) -> Result<()> {
        let request = DescribeGroupsRequest::default().with_groups(vec![self.connection.get_group_id()]);
        let response = self.connection.send(&request).await?;
        // A group that cannot be described, or is not stable, is about to rebalance anyway.
        let Some(group) = response.groups.into_iter().find(|group| group.group_state.as_str() == "Stable") else {
            return Ok(());
        };
        let (mut group_topics, mut assigned, mut inherited) = (Topics::new(), Vec::new(), None);
        for member in group.members {
            let subscriber = codec::decode_subscription(Assignor::Range, &member.member_metadata).unwrap_or_default();
            if member.group_instance_id.as_deref() == self.settings.instance_id.as_deref() {
                inherited = Some(Topics::from_iter(subscriber.topics.clone()));
            }
            group_topics.extend(subscriber.topics);
            assigned.extend(codec::decode_assignment(member.member_assignment).unwrap_or_default());
        }
        if let Some(inherited) = inherited {
            let topic_snapshot =
                TopicSnapshot::new(&group_topics, &*self.connection.client.load_topics(&group_topics).await?)
                    .pin_topics(&self.connection.client);
            let partitions = topic_snapshot.get_partition_counts().values().sum::<i32>() as usize;
            self.is_stale = inherited != self.subscribed || assigned.len() != partitions;
            self.topic_snapshot = Some(topic_snapshot);
        }
        Ok(())
    }

    async fn assign(&mut self, joined: &JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>> {
        let name = joined.protocol_name.as_deref().unwrap_or_default();
        let assignor: Assignor = name
            .parse()
            .map_err(|error| Error::new(ErrorKind::Protocol, format!("the coordinator chose an {error}")))?;
        let mut members = Vec::new();
        for member in &joined.members {
            let subscriber = codec::decode_subscription(assignor, &member.metadata).unwrap_or_else(|| {
                warn!("member {} gets no partitions: its subscription is malformed", member.member_id);
                Subscriber::default()
            });
            let instance_id = member.group_instance_id.as_deref().map(str::to_owned);
            members.push(Subscriber { member_id: member.member_id.to_string(), instance_id, ..subscriber });
        }
        let group_topics: Topics = members.iter().flat_map(|member| member.topics.iter().cloned()).collect();
        let cluster = self.connection.client.load_topics(&group_topics).await?;
        for error in group_topics.iter().filter_map(|topic| cluster.get_topic(topic).err()) {
            warn!("{error}; the group continues without this topic until that changes");
        }
        let topic_snapshot = TopicSnapshot::new(&group_topics, &cluster).pin_topics(&self.connection.client);
        let assigned = assignor.assign(&members, &topic_snapshot.get_partition_counts());
        debug!(%assignor, members = members.len(), "computed the assignment as the leader");
        self.topic_snapshot = Some(topic_snapshot);
        self.is_stale = false;
        let encode_member_assignment = |(member, partitions): (&Subscriber, Vec<_>)| {
            let assignment = SyncGroupRequestAssignment::default().with_member_id(to_str_bytes(&member.member_id));
            Ok(assignment.with_assignment(codec::encode_assignment(&partitions)?))
        };
        members.iter().zip(assigned).map(encode_member_assignment).collect()
    }
}
