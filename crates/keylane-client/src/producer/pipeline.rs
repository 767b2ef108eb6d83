//! One partition's sealed batches: their sequence numbers, the in-flight limit, and the handling of each result. It
//! does no I/O.
//!
//! After any failure, the pipeline waits for its other in-flight batches, and then sends one batch at a time until one
//! is written. A stamp changes only when the broker reports that the oldest batch is out of sequence, which proves that
//! none of the remaining batches is in the log. Brokers store a producer's epoch per partition, and so does this.

use std::collections::VecDeque;
use std::time::Duration;

use kafka_protocol::ResponseError;
use keylane_wire::ProducerInfo;
use tokio::time::Instant;

use super::batch::{Batch, advance_sequence};
use super::retry::get_recovery_action;
use crate::backoff::Backoff;
use crate::error::Phase;
use crate::{Error, TopicPartition};

/// Brokers cache the sequences of this many batches per producer, so no more can be retried safely.
const MAX_IN_FLIGHT_BATCHES: usize = 5;

/// A broker that has expired an idle producer's state accepts any sequence, so a second batch could overtake a failed
/// first one. After a write, the state is assumed to be retained for this long.
const PRODUCER_STATE_RETENTION: Duration = Duration::from_secs(10);

/// The result of one attempt to write a batch.
#[derive(Clone)]
pub(super) enum ProduceResult {
    Written { base_offset: i64 },
    Failed { error: Error, has_log_start_offset: bool },
}

/// What the sender must do with a batch after an attempt.
pub(super) enum BatchOutcome {
    Written(Batch, i64),
    Failed(Batch, Error),
    /// It stays in the pipeline, and is resent.
    Retry,
    /// It stays in the pipeline as two batches.
    Split,
}

pub(super) struct Pipeline {
    pub(super) partition: TopicPartition,
    /// The stamp of the next new batch; `None` until there is a producer id.
    next_stamp: Option<ProducerInfo>,
    /// The producer id that this partition can no longer use.
    pub(super) exhausted_id: Option<i64>,
    /// Batches to resend, oldest first.
    retry_queue: VecDeque<Batch>,
    /// Batches that have failed while others are still in flight.
    returned: Vec<Batch>,
    in_flight_count: usize,
    /// The broker that the in-flight batches were sent to.
    node: i32,
    /// Whether a batch has failed, and the other in-flight batches have not all completed.
    is_draining: bool,
    must_reset_sequence: bool,
    written_at: Option<Instant>,
    backoff: Backoff,
    pub(super) backoff_until: Option<Instant>,
    pub(super) last_error: Option<Error>,
    /// Since when the metadata has said, without interruption, that the partition does not exist.
    pub(super) missing_since: Option<Instant>,
    /// When `unavailable_timeout` last expired.
    unavailable_expired_at: Option<Instant>,
}

impl Pipeline {
    pub(super) fn new(partition: TopicPartition, backoff: Backoff) -> Self {
        Self {
            partition,
            next_stamp: None,
            exhausted_id: None,
            retry_queue: VecDeque::new(),
            returned: Vec::new(),
            in_flight_count: 0,
            node: -1,
            is_draining: false,
            must_reset_sequence: false,
            written_at: None,
            backoff,
            backoff_until: None,
            last_error: None,
            missing_since: None,
            unavailable_expired_at: None,
        }
    }

    pub(super) fn in_flight_count(&self) -> usize {
        self.in_flight_count
    }

    pub(super) fn has_batches(&self) -> bool {
        self.in_flight_count > 0 || !self.retry_queue.is_empty()
    }

    /// Whether the unsent batch created at `created_at` must fail, given that the leader is unavailable. All unsent
    /// batches fail together, so that none overtakes a record that its caller sends again.
    pub(super) fn check_unavailable_timeout(&mut self, created_at: Instant, timeout: Duration, now: Instant) -> bool {
        if self.has_batches() {
            return false;
        }
        if now >= created_at + timeout {
            self.unavailable_expired_at = Some(now);
        }
        self.unavailable_expired_at.is_some_and(|expired_at| created_at <= expired_at)
    }

    pub(super) fn peek_retry(&self) -> Option<&Batch> {
        self.retry_queue.front()
    }

    pub(super) fn take_retry(&mut self) -> Option<Batch> {
        self.retry_queue.pop_front()
    }

    pub(super) fn has_producer_id(&self) -> bool {
        self.next_stamp.is_some()
    }

    /// Assigns sequence numbers from `first` on to the remaining batches and all later ones.
    pub(super) fn assign_sequences(&mut self, first: ProducerInfo) {
        let mut stamp = first;
        for batch in &mut self.retry_queue {
            batch.set_stamp(stamp);
            stamp = advance_sequence(stamp, batch.record_count);
        }
        self.next_stamp = Some(stamp);
    }

    /// Allocates the sequence numbers of a new batch.
    pub(super) fn allocate_sequences(&mut self, record_count: i32) -> ProducerInfo {
        let stamp = self.next_stamp.unwrap_or(ProducerInfo::NONE);
        self.next_stamp = Some(advance_sequence(stamp, record_count));
        stamp
    }

    pub(super) fn may_send(&self, node: i32, now: Instant) -> bool {
        let has_broker_state = self.next_stamp != Some(ProducerInfo::NONE)
            && self.written_at.is_some_and(|at| now < at + PRODUCER_STATE_RETENTION);
        let has_capacity = self.in_flight_count == 0
            || (has_broker_state
                && !self.is_draining
                && self.node == node
                && self.in_flight_count < MAX_IN_FLIGHT_BATCHES);
        has_capacity && self.backoff_until.is_none_or(|until| until <= now)
    }

    pub(super) fn record_send(&mut self, node: i32) {
        self.in_flight_count += 1;
        self.node = node;
    }

    /// Handles a batch's result. It must be called in the order in which the batches were sent.
    pub(super) fn handle_result(
        &mut self,
        batch: Batch,
        result: ProduceResult,
        phase: Phase,
        now: Instant,
    ) -> BatchOutcome {
        self.in_flight_count -= 1;
        let outcome = match result {
            ProduceResult::Written { base_offset } => {
                if !self.is_draining {
                    self.written_at = Some(now);
                    self.last_error = None;
                    self.backoff.reset();
                }
                BatchOutcome::Written(batch, base_offset)
            }
            ProduceResult::Failed { error, has_log_start_offset } => {
                self.handle_error(batch, error, has_log_start_offset, phase, now)
            }
        };
        if self.in_flight_count == 0 && self.is_draining {
            self.is_draining = false;
            for batch in self.returned.drain(..).rev() {
                self.retry_queue.push_front(batch);
            }
            if self.must_reset_sequence {
                self.must_reset_sequence = false;
                self.bump_epoch();
            }
        }
        outcome
    }

    fn handle_error(
        &mut self,
        batch: Batch,
        error: Error,
        has_log_start_offset: bool,
        phase: Phase,
        now: Instant,
    ) -> BatchOutcome {
        use ResponseError::*;
        let is_oldest = !self.is_draining;
        self.is_draining = true;
        self.written_at = None;
        let mut must_back_off = is_oldest;
        match error.code().and_then(ResponseError::try_from_code) {
            Some(UnknownProducerId) if !has_log_start_offset => {}
            Some(OutOfOrderSequenceNumber | UnknownProducerId) => {
                self.must_reset_sequence |= is_oldest;
                // A sequence gap is expected after a rejected batch, but a rejected sequence 0 must not be retried in a
                // busy loop.
                must_back_off &= batch.stamp.sequence == 0;
            }
            Some(InvalidProducerEpoch | ProducerFenced) if is_oldest => {
                self.must_reset_sequence = true;
                self.exhausted_id = Some(batch.stamp.id);
            }
            Some(InvalidProducerEpoch | ProducerFenced) => {}
            // One invalid record fails its whole batch. Repeated splitting isolates it, so that it fails alone.
            Some(MessageTooLarge | RecordListTooLarge | InvalidRecord | InvalidTimestamp | CorruptMessage) => {
                return match batch.split() {
                    Ok(halves) => {
                        self.returned.extend(halves);
                        BatchOutcome::Split
                    }
                    Err(batch) => BatchOutcome::Failed(*batch, error),
                };
            }
            _ if get_recovery_action(&error, phase).is_retry() => {}
            _ => return BatchOutcome::Failed(batch, error),
        }
        if must_back_off {
            self.backoff_until = Some(now + self.backoff.next_delay());
        }
        if is_oldest {
            self.last_error = Some(error);
        }
        self.returned.push(batch);
        BatchOutcome::Retry
    }

    fn bump_epoch(&mut self) {
        let Some(stamp) = self.next_stamp.take() else { return };
        match stamp.epoch.checked_add(1) {
            Some(epoch) if self.exhausted_id != Some(stamp.id) => {
                self.assign_sequences(ProducerInfo { id: stamp.id, epoch, sequence: 0 })
            }
            _ => self.exhausted_id = Some(stamp.id),
        }
    }
}

#[cfg(test)]
mod tests {
    use keylane_wire::BatchBuilder;

    use super::*;
    use crate::producer::batch::OpenBatch;

    fn create_pipeline(epoch: i16, sequence: i32) -> Pipeline {
        let mut pipeline = Pipeline::new(TopicPartition::new("t", 0), Backoff::new(Duration::ZERO, Duration::ZERO, 0));
        pipeline.assign_sequences(ProducerInfo { id: 7, epoch, sequence });
        pipeline
    }

    fn send_new_batch(pipeline: &mut Pipeline) -> Batch {
        let mut builder = BatchBuilder::new();
        builder.append(0, None, None, &[]);
        let open = OpenBatch { builder, promise: Default::default(), serial: 0, created_at: Instant::now() };
        pipeline.record_send(1);
        open.seal(pipeline.allocate_sequences(1))
    }

    /// The epochs and sequences with which two in-flight batches are resent after `errors`.
    fn get_resent_sequences(errors: [ResponseError; 2]) -> [(i16, i32); 2] {
        let mut pipeline = create_pipeline(0, 10);
        for (batch, error) in [send_new_batch(&mut pipeline), send_new_batch(&mut pipeline)].into_iter().zip(errors) {
            let result =
                ProduceResult::Failed { error: Error::from_code(error.code(), "refused"), has_log_start_offset: true };
            pipeline.handle_result(batch, result, Phase::Running, Instant::now());
        }
        [(); 2].map(|()| pipeline.take_retry().unwrap().stamp).map(|stamp| (stamp.epoch, stamp.sequence))
    }

    #[test]
    fn epoch_is_bumped_only_when_the_oldest_batch_is_out_of_order() {
        use ResponseError::{OutOfOrderSequenceNumber, RequestTimedOut};
        assert_eq!(get_resent_sequences([RequestTimedOut, OutOfOrderSequenceNumber]), [(0, 10), (0, 11)]);
        assert_eq!(get_resent_sequences([OutOfOrderSequenceNumber; 2]), [(1, 0), (1, 1)]);
    }

    #[test]
    fn sequences_wrap_to_zero() {
        let mut pipeline = create_pipeline(0, i32::MAX - 1);
        assert_eq!([3, 1].map(|record_count| pipeline.allocate_sequences(record_count).sequence), [i32::MAX - 1, 1]);
    }

    #[test]
    fn last_epoch_exhausts_the_producer_id() {
        let mut pipeline = create_pipeline(i16::MAX - 1, 9);
        pipeline.bump_epoch();
        assert_eq!(pipeline.allocate_sequences(1), ProducerInfo { id: 7, epoch: i16::MAX, sequence: 0 });
        pipeline.bump_epoch();
        assert_eq!((pipeline.has_producer_id(), pipeline.exhausted_id), (false, Some(7)));
    }
}
