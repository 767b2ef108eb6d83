//! The interface through which the state reads a partition and records its progress, whichever the backend.

use std::time::Instant;

use keylane_client::Position;
use keylane_client::internal::{FetchEvent, QueuedInput};
use keylane_core::progress::ProgressMap;
use keylane_core::scheduler::{PartitionHandle, ReadKind, ReadRequest};

use super::kafka::KafkaSource;
use super::table::{Page, RowCheckpoint, TableSource};
use crate::runtime::effect::Effect;
use crate::table::{Offset, Sequence};

pub(crate) struct PartitionSource {
    backend: SourceBackend,
    /// By read: whether a worker is decoding its input. No other input of that read is served meanwhile.
    is_decoding: [bool; 2],
}

pub(super) enum SourceBackend {
    Kafka(KafkaSource),
    Table(TableSource),
}

/// Input for a worker to decode.
pub(crate) enum SourceInput {
    /// Record batches or a retention gap, starting at this offset.
    Kafka(Offset, QueuedInput),
    Table(Page),
}

/// The progress that one commit stores. It is a copy, so a cancelled commit loses nothing.
pub(crate) enum Checkpoint {
    /// The map, with the epoch of the record before its committed offset.
    Kafka(ProgressMap, Option<i32>),
    Table(RowCheckpoint),
}

impl Checkpoint {
    /// The scheduler's lowest unfinished position.
    pub(crate) fn get_position(&self) -> i64 {
        match self {
            Self::Kafka(map, _) => map.committed,
            Self::Table(rows) => rows.first_unfinished.0,
        }
    }
}

impl PartitionSource {
    pub(super) fn new(backend: SourceBackend) -> Self {
        Self { backend, is_decoding: [false; 2] }
    }

    pub(crate) fn as_kafka(&self) -> Option<&KafkaSource> {
        if let SourceBackend::Kafka(source) = &self.backend { Some(source) } else { None }
    }

    pub(crate) fn as_kafka_mut(&mut self) -> Option<&mut KafkaSource> {
        if let SourceBackend::Kafka(source) = &mut self.backend { Some(source) } else { None }
    }

    pub(crate) fn as_table_mut(&mut self) -> Option<&mut TableSource> {
        if let SourceBackend::Table(source) = &mut self.backend { Some(source) } else { None }
    }

    pub(crate) fn is_decoding(&self, kind: ReadKind) -> bool {
        self.is_decoding[kind]
    }

    /// The position after the last record, if it is known.
    pub(crate) fn get_end_position(&self) -> Option<i64> {
        match &self.backend {
            SourceBackend::Kafka(source) => source.end_offset,
            SourceBackend::Table(source) => Some(source.end_sequence.0),
        }
    }

    /// Begins to fetch. `position` is where the scheduler resumes.
    pub(crate) fn start(&mut self, position: Position, effects: &mut Vec<Effect>) {
        match &mut self.backend {
            SourceBackend::Kafka(source) => source.start_reader(ReadKind::Main, position, effects),
            SourceBackend::Table(source) => source.start_copying(effects),
        }
    }

    /// Stops fetching for good. Input that has arrived is still served.
    pub(crate) fn stop(&mut self, effects: &mut Vec<Effect>) {
        match &mut self.backend {
            SourceBackend::Kafka(source) => source.stop(effects),
            SourceBackend::Table(source) => source.stop(effects),
        }
    }

    /// Queues what a fetcher has read. Returns whether the read may have new input.
    pub(crate) fn receive_fetch(
        &mut self,
        handle: PartitionHandle,
        kind: ReadKind,
        event: FetchEvent,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> bool {
        match &mut self.backend {
            SourceBackend::Kafka(source) => source.receive_fetch(handle, kind, event, now, effects),
            SourceBackend::Table(source) => {
                source.receive_fetch(handle, event, now, effects);
                false
            }
        }
    }

    /// Returns the input for `request`, or begins to load it. `leader_epoch` is that of the record before it.
    pub(crate) fn take_input(
        &mut self,
        request: ReadRequest,
        leader_epoch: Option<i32>,
        effects: &mut Vec<Effect>,
    ) -> Option<SourceInput> {
        if self.is_decoding[request.kind] {
            return None;
        }
        let input = match &mut self.backend {
            SourceBackend::Kafka(source) => {
                let (offset, input) =
                    source.take_input(request.kind, Position { offset: request.offset, leader_epoch }, effects)?;
                SourceInput::Kafka(offset, input)
            }
            SourceBackend::Table(source) => SourceInput::Table(source.take_page(
                request.partition,
                request.kind,
                Sequence(request.offset),
                effects,
            )?),
        };
        self.is_decoding[request.kind] = true;
        Some(input)
    }

    /// Takes back what a worker has not decoded of `input`.
    pub(crate) fn return_input(&mut self, kind: ReadKind, input: SourceInput) {
        self.is_decoding[kind] = false;
        if let (SourceBackend::Kafka(source), SourceInput::Kafka(_, input)) = (&mut self.backend, input) {
            source.readers[kind].push_front(input);
        }
    }

    /// Stops a read that the scheduler does not need, or whose input has waited for too long. Returns whether it did.
    pub(crate) fn discard_unused_input(
        &mut self,
        kind: ReadKind,
        is_needed: bool,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> bool {
        if self.is_decoding[kind] {
            return false;
        }
        match &mut self.backend {
            SourceBackend::Kafka(source) => source.discard_unused_input(kind, is_needed, now, effects),
            SourceBackend::Table(source) => !is_needed && source.discard_page(kind),
        }
    }

    /// Whether a commit is needed although the scheduler has no progress.
    pub(crate) fn has_own_progress(&self) -> bool {
        match &self.backend {
            SourceBackend::Kafka(_) => false,
            SourceBackend::Table(source) => source.has_unsaved_progress(),
        }
    }

    /// Converts the scheduler's snapshot to what a commit stores.
    pub(crate) fn build_checkpoint(&self, map: ProgressMap, commit_epoch: Option<i32>) -> Checkpoint {
        match &self.backend {
            SourceBackend::Kafka(source) => match source.diverged_at {
                Some(Offset(offset)) => {
                    Checkpoint::Kafka(ProgressMap { leader_epoch: None, ..map.truncate_at(offset) }, None)
                }
                None => Checkpoint::Kafka(map, commit_epoch),
            },
            SourceBackend::Table(source) => Checkpoint::Table(source.build_checkpoint(Sequence(map.committed))),
        }
    }

    pub(crate) fn mark_committed(&mut self, checkpoint: &Checkpoint) {
        if let (SourceBackend::Table(source), Checkpoint::Table(rows)) = (&mut self.backend, checkpoint) {
            source.committed_position = rows.position;
        }
    }
}
