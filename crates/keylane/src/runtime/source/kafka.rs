//! A partition that is read from Kafka.

use std::time::Instant;

use keylane_client::internal::{FetchEvent, Input, PartitionReader, QueuedInput};
use keylane_client::{MoveReason, Position};
use keylane_core::scheduler::{PartitionHandle, ReadKind};
use keylane_core::{LogSize, TopicPartition};

use crate::runtime::effect::{ControlRequest, Effect};
use crate::table::Offset;

pub(crate) struct KafkaSource {
    /// By `ReadKind`.
    pub(super) readers: [PartitionReader; 2],
    /// Whether no reader may start again.
    pub is_stopped: bool,
    /// Where the log was found to have other records than those that were read. Nothing from there on is committed.
    pub diverged_at: Option<Offset>,
    pub end_offset: Option<i64>,
    pub log_size: LogSize,
}

impl KafkaSource {
    pub(super) fn new(partition: &TopicPartition, topic_id: Option<[u8; 16]>) -> Self {
        let readers = ReadKind::ALL.map(|_| PartitionReader::new(partition.clone(), topic_id));
        Self { readers, is_stopped: false, diverged_at: None, end_offset: None, log_size: LogSize::default() }
    }

    pub(crate) fn is_fetching(&self) -> bool {
        self.readers[ReadKind::Main].is_fetching()
    }

    /// Whether the topic that its offsets belong to has been replaced by the one with `current_topic_id`.
    pub(crate) fn is_topic_replaced(&self, current_topic_id: Option<[u8; 16]>) -> bool {
        let topic_ids = self.readers[ReadKind::Main].topic_identity().zip(current_topic_id);
        topic_ids.is_some_and(|(own, current)| own != current)
    }

    pub(crate) fn start_reader(&mut self, kind: ReadKind, mut position: Position, effects: &mut Vec<Effect>) {
        // Only the main read validates its position against the leader's epochs.
        position.leader_epoch.take_if(|_| kind == ReadKind::CatchUp);
        effects.push(Effect::Fetch(kind, self.readers[kind].start(position)));
    }

    pub(super) fn stop(&mut self, effects: &mut Vec<Effect>) {
        self.is_stopped = true;
        for kind in ReadKind::ALL {
            effects.extend(self.readers[kind].stop().map(|command| Effect::Fetch(kind, command)));
        }
    }

    /// Stops for good, and drops the queued input.
    pub(crate) fn abort(&mut self, effects: &mut Vec<Effect>) {
        self.is_stopped = true;
        for kind in ReadKind::ALL {
            self.discard_input(kind, effects);
        }
    }

    fn discard_input(&mut self, kind: ReadKind, effects: &mut Vec<Effect>) {
        effects.extend(self.readers[kind].stop_and_discard().map(|command| Effect::Fetch(kind, command)));
    }

    pub(super) fn receive_fetch(
        &mut self,
        handle: PartitionHandle,
        kind: ReadKind,
        event: FetchEvent,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let reader = &mut self.readers[kind];
        let previous_end_offset = reader.end_offset();
        let effect = match reader.receive(event, now) {
            None => None,
            Some(Input::Data(fetch)) => {
                self.log_size.add_sample(fetch.decoded_offset()..fetch.next_offset(), fetch.remaining_bytes());
                self.end_offset = Some(fetch.end_offset());
                return true;
            }
            Some(Input::Moved { reason: MoveReason::Retention, .. }) => return true,
            Some(Input::Moved { to, reason, .. }) => {
                let offset = if *reason == MoveReason::Recreated { 0 } else { to.offset };
                self.diverged_at = Some(Offset(offset));
                Some(ControlRequest::Rewind { handle, offset }.into())
            }
            Some(Input::Failed(error)) => Some(Effect::Halt(error.clone().into())),
        };
        if reader.end_offset() != previous_end_offset {
            self.end_offset = reader.end_offset();
        }
        if let Some(effect) = effect {
            // This also removes the event from the queue, so workers only get data and retention gaps.
            self.abort(effects);
            effects.push(effect);
        }
        false
    }

    /// Returns the queued input that contains `position`, with its first offset. Restarts the reader if necessary.
    pub(super) fn take_input(
        &mut self,
        kind: ReadKind,
        position: Position,
        effects: &mut Vec<Effect>,
    ) -> Option<(Offset, QueuedInput)> {
        let reader = &mut self.readers[kind];
        let is_buffered = reader.get_buffered_offsets().is_some_and(|offsets| offsets.contains(&position.offset));
        if !is_buffered {
            if !self.is_stopped {
                self.start_reader(kind, position, effects);
            }
            return None;
        }
        reader.skip_to(position.offset);
        Some((Offset(*reader.get_buffered_offsets()?.start()), reader.pop_front()?))
    }

    pub(super) fn discard_unused_input(
        &mut self,
        kind: ReadKind,
        is_needed: bool,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) -> bool {
        let is_expired = self.readers[kind].has_expired_input(now);
        let is_unused = match kind {
            ReadKind::Main => is_expired && !is_needed,
            ReadKind::CatchUp => is_expired || !is_needed,
        };
        let is_discarded = is_unused && self.readers[kind].is_fetching();
        if is_discarded {
            self.discard_input(kind, effects);
        }
        is_discarded
    }
}
