//! The I/O that a change to the state requires. The state only collects effects, and `Shared::update` performs them.

use std::ops::Range;
use std::sync::Arc;
use std::task::Waker;

use keylane_client::internal::{AssignmentId, FetchCommand};
use keylane_core::TopicPartition;
use keylane_core::scheduler::{LaneHandle, PartitionHandle, ReadKind};

use crate::error::Error;
use crate::record::{PartitionContext, RawRecord};
use crate::table::Sequence;

pub(super) enum Effect {
    Fetch(ReadKind, FetchCommand),
    /// Cancel the partition's `draining` token.
    SignalDraining(Arc<PartitionContext>),
    /// Cancel the partition's `closing` token.
    SignalClosing(Arc<PartitionContext>),
    SpawnWorker(usize),
    WakeWorker(Waker),
    /// Move the worker that was just woken to a queue from which other threads can steal it.
    ShareWokenWorker,
    /// The dispatch timer has an earlier deadline.
    ResetTimer,
    CommitNow,
    /// Stop the app with this error.
    Halt(Error),
    Control(Box<ControlRequest>),
}

impl From<ControlRequest> for Effect {
    fn from(request: ControlRequest) -> Self {
        Self::Control(Box::new(request))
    }
}

/// Work for a new task on the control thread.
pub(super) enum ControlRequest {
    WriteDeadLetters(DeadLetterRequest),
    /// The log has other records than those that were read at and above `offset`.
    Rewind {
        handle: PartitionHandle,
        offset: i64,
    },
    CopyToTable(PartitionHandle),
    LoadPage {
        handle: PartitionHandle,
        kind: ReadKind,
        sequences: Range<Sequence>,
    },
    /// Another instance has fenced this one in the table, while the group still assigns the partition to this one.
    RestartFenced(TopicPartition, AssignmentKey),
}

/// Identifies one assignment of one of the listener's group members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct AssignmentKey {
    pub member_index: usize,
    pub id: AssignmentId,
}

/// The first records of a lane, which stay in flight until their dead letters are acknowledged.
pub(super) struct DeadLetterRequest {
    pub lane: LaneHandle,
    pub records: Vec<RawRecord>,
    /// The error's type name and text, for the headers.
    pub cause: &'static str,
    pub message: Arc<str>,
}
