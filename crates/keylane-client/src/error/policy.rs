//! The one table that maps an error to a recovery action. Callers perform the action, and keep no list of their own.

use kafka_protocol::ResponseError;

use super::kind::ErrorKind;

/// How to recover from an error. Every action but `Fail` repeats the operation after a backoff.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecoveryAction {
    /// Send the request to the same broker again.
    Retry,
    /// Refresh the metadata, then retry. A connection that failed has closed itself, so the retry reconnects.
    Refresh,
    /// Drop the connection to the group's coordinator, find the coordinator again, and reconnect.
    FindCoordinator,
    /// The member's generation or epoch is out of date: rejoin the group.
    Rejoin,
    /// Retrying cannot help: return the error.
    Fail,
}

/// The operation during which the error occurred.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// A single call whose caller waits for the result: a lookup or an admin request.
    Request,
    /// Fetching a partition, or validating its position.
    Fetch,
    /// Writing a batch, or getting a producer id.
    Produce,
    /// Joining a group, or sending heartbeats.
    Membership,
    /// Committing offsets.
    Commit,
    /// Finding where a newly assigned partition resumes.
    StartPartition,
}

/// Whether the operation has succeeded with these credentials before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// It has not, so an authentication or authorization failure is a configuration error.
    #[default]
    Starting,
    /// It has, so such a failure is retried like an outage: credentials rotate, and ACLs are replaced.
    Running,
}

impl RecoveryAction {
    /// Whether the same request may succeed after a backoff, with no change of group membership.
    pub fn is_retry(self) -> bool {
        matches!(self, Self::Retry | Self::Refresh | Self::FindCoordinator)
    }
}

/// The action for an error of `kind` in `operation`. `default_action` is its action for a single request.
pub(super) fn get_operation_action(
    kind: ErrorKind,
    default_action: RecoveryAction,
    operation: Operation,
    phase: Phase,
) -> RecoveryAction {
    use Operation::*;
    match (kind, operation) {
        // The metadata keeps a topic's authorization error until it is refreshed.
        (ErrorKind::Auth, _) if phase == Phase::Running => RecoveryAction::Refresh,
        (ErrorKind::Auth | ErrorKind::Settings | ErrorKind::Unsupported | ErrorKind::NoOffset, _) => {
            RecoveryAction::Fail
        }
        // A deleted topic must not delay other commits, nor may its offsets apply to a recreated topic.
        (ErrorKind::UnknownTopic, Commit) => RecoveryAction::Fail,
        (ErrorKind::UnknownTopic, Fetch | Membership | StartPartition) => RecoveryAction::Refresh,
        (ErrorKind::Broker(code), Membership) if is_membership_rejected(code) => RecoveryAction::Fail,
        // Failing would stop the whole app, so these two retry every error that is not listed above.
        (_, Membership | StartPartition) if default_action == RecoveryAction::Fail => RecoveryAction::Retry,
        _ => default_action,
    }
}

pub(super) fn get_kind_action(kind: ErrorKind) -> RecoveryAction {
    use ErrorKind::*;
    match kind {
        Unreachable | Disconnected | TimedOut | WrongBroker | WrongCluster | NoLeader | NotReady
        | IncompleteResponse | UnknownTopic => RecoveryAction::Refresh,
        TokenUnavailable | Storage => RecoveryAction::Retry,
        Settings | Auth | Unsupported | Protocol | Corrupt | NotOwner | MetadataTooLarge | TooLarge | NoOffset
        | Closed => RecoveryAction::Fail,
        Broker(code) => get_code_action(code),
    }
}

pub(super) fn get_code_action(code: i16) -> RecoveryAction {
    use ResponseError::*;
    match ResponseError::try_from_code(code) {
        Some(
            UnknownTopicOrPartition
            | UnknownTopicId
            | InconsistentTopicId
            | LeaderNotAvailable
            | NotLeaderOrFollower
            | BrokerNotAvailable
            | ReplicaNotAvailable
            | NetworkException
            | KafkaStorageError
            | FencedLeaderEpoch
            | OffsetNotAvailable
            | ListenerNotFound
            | NotController
            | RebootstrapRequired,
        ) => RecoveryAction::Refresh,
        Some(CoordinatorNotAvailable | NotCoordinator) => RecoveryAction::FindCoordinator,
        Some(
            RebalanceInProgress | IllegalGeneration | UnknownMemberId | MemberIdRequired | FencedMemberEpoch
            | StaleMemberEpoch,
        ) => RecoveryAction::Rejoin,
        // Kafka classifies corruption as retriable, but a retry returns the same bytes.
        Some(CorruptMessage) | None => RecoveryAction::Fail,
        Some(UnknownServerError) => RecoveryAction::Retry,
        Some(other) if other.is_retriable() => RecoveryAction::Retry,
        Some(_) => RecoveryAction::Fail,
    }
}

/// Whether the coordinator rejects the member's settings or identity, so that rejoining cannot help.
fn is_membership_rejected(code: i16) -> bool {
    use ResponseError::*;
    matches!(
        ResponseError::try_from_code(code),
        Some(
            FencedInstanceId
                | InconsistentGroupProtocol
                | InvalidSessionTimeout
                | UnsupportedAssignor
                | GroupMaxSizeReached
                | InvalidGroupId
                | InvalidRequest
        )
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Error;

    const OPERATIONS: [Operation; 6] = [
        Operation::Request,
        Operation::Fetch,
        Operation::Produce,
        Operation::Membership,
        Operation::Commit,
        Operation::StartPartition,
    ];

    fn make_error(code: ResponseError) -> Error {
        Error::from_code(code.code(), "test")
    }

    #[test]
    fn auth_errors_fail_at_startup_and_are_retried_once_running() {
        let errors = [
            make_error(ResponseError::TopicAuthorizationFailed),
            make_error(ResponseError::GroupAuthorizationFailed),
            make_error(ResponseError::ClusterAuthorizationFailed),
            Error::new(ErrorKind::Auth, "login refused"),
        ];
        for error in errors {
            for operation in OPERATIONS {
                assert_eq!(
                    error.get_action(operation, Phase::Starting),
                    RecoveryAction::Fail,
                    "{error} in {operation:?}"
                );
                assert!(error.get_action(operation, Phase::Running).is_retry(), "{error} in {operation:?}");
            }
        }
    }

    #[test]
    fn action_depends_on_the_operation() {
        use ResponseError::*;
        for (code, operation, expected) in [
            (UnknownTopicOrPartition, Operation::Fetch, RecoveryAction::Refresh),
            (UnknownTopicOrPartition, Operation::Commit, RecoveryAction::Fail),
            (NotCoordinator, Operation::Commit, RecoveryAction::FindCoordinator),
            (UnknownMemberId, Operation::Commit, RecoveryAction::Rejoin),
            (FencedInstanceId, Operation::Membership, RecoveryAction::Fail),
            (InvalidCommitOffsetSize, Operation::Commit, RecoveryAction::Fail),
            (InvalidCommitOffsetSize, Operation::StartPartition, RecoveryAction::Retry),
            (CorruptMessage, Operation::Fetch, RecoveryAction::Fail),
        ] {
            assert_eq!(make_error(code).get_action(operation, Phase::Running), expected, "{code} in {operation:?}");
        }
    }
}
