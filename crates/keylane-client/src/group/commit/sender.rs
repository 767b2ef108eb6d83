//! One attempt to send commits: the ownership check, the OffsetCommit requests, and the meaning of their results.
//!
//! The broker does not check ownership, and lets offsets move backwards. So ownership is checked here, before every
//! request, in the same snapshot that gives the generation.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use keylane_core::TopicPartition;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::Commit;
use super::offset_commit::QueuedCommit;
use super::pending::{AttemptResult, CommitKey, get_key};
use super::topic_check::TopicCheck;
use crate::error::{Operation, Phase, RecoveryAction};
use crate::group::coordinator::CoordinatorEvent;
use crate::group::coordinator_connection::{CoordinatorConnection, get_response_error};
use crate::group::group_by_topic;
use crate::group::history::Histories;
use crate::group::member_snapshot::MemberSnapshot;
use crate::group::outage_log::OutageLog;
use crate::protocol::{to_str_bytes, to_topic_name};
use crate::{Error, ErrorKind, Result};

/// A request becomes one batch in the offsets topic, whose limit is 1 MiB by default.
const MAX_REQUEST_BYTES: usize = 256 * 1024;
/// The size of a commit in that batch, apart from its group, topic and metadata, rounded up.
const RECORD_OVERHEAD_BYTES: usize = 80;
/// No string in Kafka's protocol may be longer.
const MAX_STRING_BYTES: usize = i16::MAX as usize;

type ErrorCodes = BTreeMap<TopicPartition, i16>;

pub(super) struct CommitSender {
    connection: CoordinatorConnection,
    /// `None` outside a group.
    snapshot: Option<watch::Receiver<MemberSnapshot>>,
    histories: Histories,
    /// `Running` once a commit has succeeded.
    phase: Phase,
    outage_log: OutageLog,
    topic_check: TopicCheck,
}

impl CommitSender {
    pub(super) fn new(
        connection: CoordinatorConnection,
        snapshot: Option<watch::Receiver<MemberSnapshot>>,
        histories: Histories,
    ) -> Self {
        Self {
            connection,
            snapshot,
            histories,
            phase: Phase::Starting,
            outage_log: OutageLog::default(),
            topic_check: TopicCheck::default(),
        }
    }

    /// Completes when the member's identity or partitions have changed since the last attempt.
    pub(super) async fn wait_for_member_change(&mut self) {
        if let Some(snapshot) = &mut self.snapshot
            && snapshot.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }

    /// Sends each of `commits` at most once, and returns an outcome for each.
    pub(super) async fn send_commits(
        &mut self,
        commits: &[&QueuedCommit],
        deadline: Instant,
    ) -> Vec<(CommitKey, AttemptResult)> {
        let mut outcomes = Vec::with_capacity(commits.len());
        let mut unsent = commits;
        // After a request has failed as a whole, the rest would only fail in the same way.
        let mut request_error =
            run_until(&self.connection, deadline, self.topic_check.load_topics(&self.connection, commits)).await.err();
        while !unsent.is_empty() {
            let part = unsent.split_off(..self.count_fitting(unsent)).unwrap_or_default();
            let (request, valid) = self.build_request(part, &mut outcomes);
            if valid.is_empty() {
                continue;
            }
            let response = match request_error.take() {
                Some(error) => Err(error),
                None => self.send_request(&request, deadline).await,
            };
            for commit in valid {
                let result = match &response {
                    Ok(codes) => self.check_code(commit, codes),
                    Err(error) => Err(error.clone()),
                };
                let outcome = match result {
                    Ok(()) => self.handle_success(commit),
                    Err(error) => self.handle_error(&request, &commit.partition, error),
                };
                outcomes.push((get_key(commit), outcome));
            }
            request_error = response.err();
        }
        outcomes
    }

    /// How many of `commits` go into the next request: at least one.
    fn count_fitting(&self, commits: &[&QueuedCommit]) -> usize {
        let mut bytes = 0;
        let fits = |queued: &&&QueuedCommit| {
            let commit = &queued.commit;
            bytes += RECORD_OVERHEAD_BYTES
                + self.connection.group.len()
                + commit.partition.topic.len()
                + commit.metadata.len();
            bytes <= MAX_REQUEST_BYTES
        };
        commits.iter().take_while(fits).count().max(1)
    }

    /// Returns a request and the commits in it. Those that must not be sent get an entry in `outcomes` instead.
    fn build_request<'a>(
        &mut self,
        commits: &[&'a QueuedCommit],
        outcomes: &mut Vec<(CommitKey, AttemptResult)>,
    ) -> (OffsetCommitRequest, Vec<&'a Commit>) {
        let snapshot = self.snapshot.as_mut().map(watch::Receiver::borrow_and_update);
        let now = Instant::now();
        let mut valid = Vec::new();
        for queued in commits {
            let commit = &queued.commit;
            let (kind, reason) = if snapshot
                .as_ref()
                .is_some_and(|snapshot| !snapshot.may_commit(&commit.partition, commit.assignment, now))
            {
                (ErrorKind::NotOwner, "the assignment that it belongs to has ended")
            } else if commit.metadata.len() > MAX_STRING_BYTES {
                (ErrorKind::MetadataTooLarge, "its metadata is longer than Kafka's protocol allows")
            } else {
                match self.topic_check.check_commit(&self.connection, queued) {
                    Ok(()) => valid.push(commit),
                    Err(error) => {
                        let error = error.with_partition(&commit.partition);
                        let is_retried = error.get_action(Operation::Commit, self.phase).is_retry();
                        let outcome =
                            if is_retried { AttemptResult::Retry(error) } else { AttemptResult::Final(Err(error)) };
                        outcomes.push((get_key(commit), outcome));
                    }
                }
                continue;
            };
            let partition = &commit.partition;
            let message =
                format!("the commit of {partition} in group {} was not sent: {reason}", self.connection.group);
            outcomes.push((
                get_key(commit),
                AttemptResult::Final(Err(Error::new(kind, message).with_partition(partition))),
            ));
        }
        let mut request = OffsetCommitRequest::default()
            .with_group_id(self.connection.get_group_id())
            .with_topics(encode_topics(&valid));
        if let Some(snapshot) = snapshot {
            request.member_id = to_str_bytes(&snapshot.member_id);
            request.group_instance_id = snapshot.instance_id.as_deref().map(to_str_bytes);
            request.generation_id_or_member_epoch = snapshot.generation;
        }
        (request, valid)
    }

    async fn send_request(&self, request: &OffsetCommitRequest, deadline: Instant) -> Result<ErrorCodes> {
        let response = run_until(&self.connection, deadline, self.connection.send(request)).await?;
        let mut codes = BTreeMap::new();
        for topic in response.topics {
            let name: Arc<str> = topic.name.as_str().into();
            for entry in topic.partitions {
                codes.insert(TopicPartition::new(name.clone(), entry.partition_index), entry.error_code);
            }
        }
        Ok(codes)
    }

    fn check_code(&self, Commit { partition, .. }: &Commit, codes: &ErrorCodes) -> Result<()> {
        let group = &self.connection.group;
        let Some(&code) = codes.get(partition) else {
            let message = format!("the OffsetCommit response for group {group} has no entry for {partition}");
            return Err(Error::new(ErrorKind::IncompleteResponse, message));
        };
        if self.snapshot.is_none() && code == ResponseError::UnknownMemberId.code() {
            let message =
                format!("cannot commit {partition} from outside group {group} while it has members: stop them first");
            return Err(Error::new(ErrorKind::NotOwner, message));
        }
        self.connection.check_error_code(code, format_args!("committing {partition} in"))
    }

    fn is_in_metadata(&self, partition: &TopicPartition) -> bool {
        let cluster = self.connection.client.get_cluster();
        cluster.get_topic(&partition.topic).is_ok_and(|topic| topic.partition(partition.partition).is_ok())
    }

    fn handle_success(&mut self, commit: &Commit) -> AttemptResult {
        self.phase = Phase::Running;
        self.connection.coordinator.record_write(true);
        if let Some(history) = self.histories.lock().get_mut(&commit.partition.topic) {
            history.record_commit(commit.partition.partition);
        }
        AttemptResult::Final(Ok(()))
    }

    fn handle_error(
        &mut self,
        request: &OffsetCommitRequest,
        partition: &TopicPartition,
        error: Error,
    ) -> AttemptResult {
        let error = error.with_partition(partition);
        if error.kind() == ErrorKind::UnknownTopic && self.is_in_metadata(partition) {
            // Either the coordinator's metadata or the client's is stale. If the topic is gone, a refresh shows that.
            self.connection.client.request_refresh();
            return AttemptResult::Retry(error);
        }
        if get_response_error(&error) == Some(ResponseError::CoordinatorNotAvailable)
            || error.kind() == ErrorKind::TimedOut
        {
            self.connection.coordinator.record_write(false);
        }
        let is_member = self.snapshot.is_some();
        let is_fenced = is_member && is_fencing_error(&error);
        if is_fenced {
            self.connection.coordinator.emit_event(CoordinatorEvent::Fenced {
                member_id: request.member_id.to_string(),
                generation: request.generation_id_or_member_epoch,
                error: error.clone(),
            });
        }
        // A member's join has proved its credentials and its ACL on the group, but not its ACL on a topic.
        let has_been_authorized =
            is_member && get_response_error(&error) != Some(ResponseError::TopicAuthorizationFailed);
        let action = error.get_action(Operation::Commit, if has_been_authorized { Phase::Running } else { self.phase });
        // After a rejoin or a fencing error, the member's next snapshot decides whether the commit is still valid.
        let is_retried = action.is_retry() || is_fenced || (is_member && action == RecoveryAction::Rejoin);
        if !is_retried {
            return AttemptResult::Final(Err(error));
        }
        if error.kind() == ErrorKind::Auth {
            self.outage_log.log_error(&error);
        }
        AttemptResult::Retry(error)
    }
}

/// Awaits `request`, which uses `connection`, until `deadline`.
async fn run_until<T>(
    connection: &CoordinatorConnection,
    deadline: Instant,
    request: impl Future<Output = Result<T>>,
) -> Result<T> {
    let Ok(result) = timeout_at(deadline, request).await else {
        connection.disconnect();
        let message = format!("committing in group {} exceeded default.api.timeout.ms", connection.group);
        return Err(Error::new(ErrorKind::TimedOut, message));
    };
    result
}

/// Whether the coordinator does not count the sender as a member. STALE_MEMBER_EPOCH only means that a heartbeat has
/// raised the epoch in the meantime.
fn is_fencing_error(error: &Error) -> bool {
    use ResponseError::*;
    matches!(
        get_response_error(error),
        Some(UnknownMemberId | IllegalGeneration | FencedMemberEpoch | FencedInstanceId | GroupIdNotFound)
    )
}

fn encode_topics(commits: &[&Commit]) -> Vec<OffsetCommitRequestTopic> {
    let partitions = commits.iter().map(|commit| {
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(commit.partition.partition)
            .with_committed_offset(commit.position.offset)
            .with_committed_leader_epoch(commit.position.leader_epoch.unwrap_or(-1))
            .with_committed_metadata(Some(to_str_bytes(&commit.metadata)));
        (&commit.partition, partition)
    });
    group_by_topic(partitions)
        .map(|(name, list)| OffsetCommitRequestTopic::default().with_name(to_topic_name(name)).with_partitions(list))
        .collect()
}
