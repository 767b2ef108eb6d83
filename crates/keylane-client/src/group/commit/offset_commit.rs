//! One partition's commit, in its public and its queued form.

use keylane_core::TopicPartition;
use keylane_core::membership::AssignmentId;
use keylane_core::position::Position;

/// One partition's position, to be stored for the group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// The partition.
    pub partition: TopicPartition,
    /// The assignment under which the records were processed.
    pub(crate) assignment: AssignmentId,
    /// The position at which the group resumes.
    pub position: Position,
    /// The commit's metadata string.
    pub metadata: String,
}

impl Commit {
    /// A commit of `position` and `metadata` for `partition`, to pass to [`Offsets::commit`](crate::Offsets::commit).
    pub fn new(partition: TopicPartition, position: Position, metadata: impl Into<String>) -> Self {
        Self { partition, assignment: AssignmentId::NONE, position, metadata: metadata.into() }
    }

    /// The assignment that it was made under.
    #[doc(hidden)]
    pub fn assignment(&self) -> AssignmentId {
        self.assignment
    }

    /// Makes it a member's commit, which is sent only while the partition is still owned under `assignment`.
    #[doc(hidden)]
    pub fn with_assignment(self, assignment: AssignmentId) -> Self {
        Self { assignment, ..self }
    }
}

pub(super) struct QueuedCommit {
    pub(super) commit: Commit,
    /// The topic that had the commit's topic name when the commit was made, if the client knew one.
    pub(super) topic_identity: Option<[u8; 16]>,
}
