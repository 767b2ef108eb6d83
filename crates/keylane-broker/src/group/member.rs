//! One member of a classic group: its metadata, its pending requests and its session.

use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// How long a member that has never been in a generation may wait in JoinGroup.
const NEW_MEMBER_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub(crate) type ResponseSender<T> = oneshot::Sender<Result<T, ResponseError>>;

/// The fields of a member's JoinGroup request.
#[derive(Debug, Clone)]
pub(crate) struct MemberMetadata {
    pub(crate) instance_id: Option<String>,
    pub(crate) client_id: String,
    pub(crate) session_timeout: Duration,
    pub(crate) rebalance_timeout: Duration,
    pub(crate) protocol_type: String,
    /// Protocol names with their metadata, in order of preference.
    pub(crate) protocols: Vec<(String, Bytes)>,
}

impl MemberMetadata {
    pub(crate) fn get_protocol_metadata(&self, protocol: &str) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }
}

/// The contents of a successful JoinGroup response.
#[derive(Debug)]
pub(crate) struct JoinResult {
    pub(crate) generation: i32,
    pub(crate) protocol: String,
    pub(crate) leader: String,
    /// Member id, instance id and metadata. Only the leader gets them.
    pub(crate) members: Vec<(String, Option<String>, Bytes)>,
    pub(crate) skip_assignment: bool,
}

#[derive(Debug)]
pub(crate) struct Member {
    pub(crate) join_metadata: MemberMetadata,
    pub(crate) assignment: Bytes,
    pub(super) pending_join: Option<ResponseSender<JoinResult>>,
    pub(super) pending_sync: Option<ResponseSender<Bytes>>,
    pub(super) is_new: bool,
    pub(super) is_sync_expected: bool,
    pub(super) last_heartbeat_at: Instant,
}

/// The copy has no pending requests: each has one response channel, which stays with the original.
impl Clone for Member {
    fn clone(&self) -> Self {
        let (join_metadata, assignment) = (self.join_metadata.clone(), self.assignment.clone());
        Self { join_metadata, assignment, pending_join: None, pending_sync: None, ..*self }
    }
}

impl Member {
    pub(super) fn new(join_metadata: MemberMetadata, now: Instant) -> Self {
        let assignment = Bytes::new();
        Self {
            join_metadata,
            assignment,
            pending_join: None,
            pending_sync: None,
            is_new: true,
            is_sync_expected: false,
            last_heartbeat_at: now,
        }
    }

    /// When the session expires. A member with a pending request needs no heartbeats.
    pub(super) fn get_expiry(&self) -> Option<Instant> {
        match (&self.pending_join, &self.pending_sync) {
            (None, None) => Some(self.last_heartbeat_at + self.join_metadata.session_timeout),
            _ => self.is_new.then(|| self.last_heartbeat_at + NEW_MEMBER_TIMEOUT),
        }
    }

    pub(super) fn respond_to_join(&mut self, result: Result<JoinResult, ResponseError>, now: Instant) {
        if let Some(sender) = self.pending_join.take() {
            send_response(sender, result);
            self.last_heartbeat_at = now;
        }
    }

    pub(super) fn respond_to_sync(&mut self, result: Result<Bytes, ResponseError>, now: Instant) {
        if let Some(sender) = self.pending_sync.take() {
            send_response(sender, result);
            self.last_heartbeat_at = now;
        }
    }

    pub(super) fn fail_pending_requests(&mut self, error: ResponseError, now: Instant) {
        self.respond_to_join(Err(error), now);
        self.respond_to_sync(Err(error), now);
    }
}

/// Ignores a closed channel: as in Kafka, a disconnected member stays in the group until its session expires.
pub(super) fn send_response<T>(sender: ResponseSender<T>, result: Result<T, ResponseError>) {
    let _ = sender.send(result);
}
