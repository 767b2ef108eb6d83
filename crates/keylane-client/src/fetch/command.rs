//! The commands that a consumer sends to its fetcher, and the cursor ids that they create.

use std::hash::Hash;
use std::sync::atomic::{AtomicU64, Ordering};

use keylane_core::TopicPartition;
use keylane_core::position::Position;

/// Identifies one start of a partition. Later cursors have higher ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CursorId(u64);

/// An instruction for a [`Fetcher`](super::Fetcher). The commands of one partition must be sent in the order in which
/// they were created.
#[derive(Debug)]
#[must_use = "a command has no effect until it is passed to `Fetcher::send`"]
pub struct FetchCommand(pub(super) Command);

#[derive(Debug)]
pub(super) enum Command {
    Start(TopicPartition, CursorId, Position, Option<[u8; 16]>),
    Stop(TopicPartition),
}

impl FetchCommand {
    /// Replaces the cursor of `partition` with a new one at `position`, and returns the new cursor's id. If the topic with
    /// `topic_identity` has been recreated, the cursor moves to the beginning of the new topic.
    pub(crate) fn start(
        partition: &TopicPartition,
        position: Position,
        topic_identity: Option<[u8; 16]>,
    ) -> (Self, CursorId) {
        static NEXT_CURSOR_ID: AtomicU64 = AtomicU64::new(0);
        let cursor = CursorId(NEXT_CURSOR_ID.fetch_add(1, Ordering::Relaxed));
        (Self(Command::Start(partition.clone(), cursor, position, topic_identity)), cursor)
    }

    /// Removes the cursor of `partition`.
    pub(crate) fn stop(partition: &TopicPartition) -> Self {
        Self(Command::Stop(partition.clone()))
    }
}
