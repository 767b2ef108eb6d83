//! The events that a group member sends to its owner.

use keylane_core::TopicPartition;
use keylane_core::membership::{AssignmentId, DrainId};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::Error;

/// A change in a member's assignment.
#[derive(Debug)]
pub enum GroupEvent {
    /// A rebalance has completed. It is never sent once the member has handled `Member::begin_stop`.
    Assigned {
        /// The newly assigned partitions, if any. Retained partitions are not listed again.
        partitions: Vec<TopicPartition>,
        /// The id that commits of these partitions must have.
        assignment: AssignmentId,
    },
    /// Partitions are revoked: drain them, commit, and then drop `guard`.
    Revoke {
        /// The revoked partitions. Their commits are accepted until `guard` is dropped.
        partitions: Vec<TopicPartition>,
        /// When the drain must end. Partitions that are not released shortly after it are lost.
        deadline: Instant,
        /// Releases the partitions when it is dropped.
        guard: RevocationGuard,
    },
    /// Another member may own these partitions already. Stop work immediately; they cannot be committed.
    Lost(Vec<TopicPartition>),
    /// The member has failed permanently. Its partitions have been reported as lost.
    Failed(Error),
}

/// Delays the reassignment of revoked partitions until it is dropped.
#[derive(Debug)]
pub struct RevocationGuard {
    pub(super) drain: DrainId,
    pub(super) release_sender: mpsc::UnboundedSender<DrainId>,
}

impl Drop for RevocationGuard {
    fn drop(&mut self) {
        // A member that has ended owns no partitions.
        let _ = self.release_sender.send(self.drain);
    }
}
