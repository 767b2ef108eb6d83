//! Applies one fetch response: it splits the data between the cursors, and handles the errors.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchResponse;
use kafka_protocol::messages::fetch_response::PartitionData;
use keylane_core::TopicPartition;
use keylane_core::position::{EpochEnd, Position};
use keylane_wire::{Batch, WireError, batches, read_batch_size};
use tokio::time::Instant;

use super::aborted::AbortedTransactions;
use super::broker_state::{BrokerFetchState, ConnectionStatus, InFlightFetch};
use super::budget::{FetchBudget, ResponseCharge};
use super::command::CursorId;
use super::completed_fetch::{CompletedFetch, LogRange};
use super::cursor::ValidationReason;
use super::cursor_table::CursorTable;
use super::event::FetchEventKind;
use super::plan::to_byte_count;
use crate::{Client, Error, ErrorKind, FetchSettings, Isolation, Result};

/// A leader that was replaced while isolated from its controller returns empty responses, as an idle one does. Only
/// metadata from another broker shows the difference.
const MAX_IDLE_METADATA_AGE: Duration = Duration::from_millis(1500);

/// Borrows the state that a response from broker `node` updates.
pub(super) struct ResponseHandler<'a> {
    pub(super) client: &'a Client,
    pub(super) settings: &'a FetchSettings,
    pub(super) node: i32,
    pub(super) broker: &'a mut BrokerFetchState,
    pub(super) cursors: &'a mut CursorTable,
    pub(super) budget: &'a mut FetchBudget,
    pub(super) now: Instant,
}

impl ResponseHandler<'_> {
    /// Returns an error if the request failed as a whole.
    pub(super) fn handle_response(&mut self, response: FetchResponse, frame_bytes: usize) -> Result<()> {
        let ConnectionStatus::Fetching(connection, in_flight) = std::mem::take(&mut self.broker.status) else {
            return Ok(());
        };
        self.broker.status = ConnectionStatus::Idle(connection);
        if response.error_code != 0 {
            // A broker may evict a session at any time, and the next request is then a full one. Only the failure of a
            // full request is an error.
            let was_incremental = std::mem::take(&mut self.broker.session).is_incremental();
            if was_incremental {
                return Ok(());
            }
            return Err(Error::from_code(response.error_code, format!("fetch from broker {}", self.node)));
        }
        self.broker.session.handle_response(response.session_id);
        let charge = self.budget.begin_response(frame_bytes, self.now);
        let previous_sequence = self.cursors.last_sequence();
        for topic in response.responses {
            let name = match self.broker.session.get_topic_name(topic.topic_id) {
                Some(name) if topic.topic.is_empty() => name.clone(),
                _ => topic.topic.as_str().into(),
            };
            for data in topic.partitions {
                let partition = TopicPartition { topic: name.clone(), partition: data.partition_index };
                if let Some(id) = self.cursors.find_id(&partition)
                    && let Some(requested_bytes) = self.get_requested_bytes(id)
                {
                    self.handle_partition(id, data, requested_bytes, charge);
                }
            }
        }
        let has_data = self.cursors.last_sequence() > previous_sequence;
        if !has_data && self.client.metadata().get_age() >= MAX_IDLE_METADATA_AGE {
            self.client.request_refresh();
        }
        // A throttled response is empty regardless of batch sizes. The connection delays the next request.
        if response.throttle_time_ms == 0 {
            self.raise_batch_estimates(&in_flight, previous_sequence, frame_bytes);
        }
        Ok(())
    }

    /// The size limit with which the cursor `id` was requested, unless its position or broker has changed since.
    fn get_requested_bytes(&self, id: CursorId) -> Option<usize> {
        let (cached, cursor) = (self.broker.session.get_partition(id)?, self.cursors.get(id)?);
        (cached.is_current(cursor) && cursor.get_node() == Some(self.node)).then_some(cached.max_bytes)
    }

    /// Only the first partition with data gets a batch that exceeds its limit. Any other that got nothing, although the
    /// response had capacity, has a larger batch than estimated.
    fn raise_batch_estimates(&mut self, in_flight: &InFlightFetch, previous_sequence: u64, frame_bytes: usize) {
        for &id in &in_flight.behind {
            if let Some(requested_bytes) = self.get_requested_bytes(id)
                && frame_bytes + requested_bytes <= in_flight.max_bytes
                && let Some(cursor) = self.cursors.get_mut(id)
                && cursor.served_sequence <= previous_sequence
            {
                let estimate = (requested_bytes * 2).min(to_byte_count(self.settings.max_partition_bytes));
                cursor.batch_bytes = cursor.batch_bytes.max(estimate);
            }
        }
    }

    fn handle_partition(&mut self, id: CursorId, data: PartitionData, requested_bytes: usize, charge: ResponseCharge) {
        let Self { node, now, .. } = *self;
        if data.error_code != 0 {
            return self.handle_partition_error(id, data.error_code);
        }
        let Some(cursor) = self.cursors.record_success(id) else { return };
        let is_read_committed = self.settings.isolation == Isolation::ReadCommitted;
        let uses_stable_offset = is_read_committed && data.last_stable_offset >= 0;
        let end_offset = if uses_stable_offset { data.last_stable_offset } else { data.high_watermark };
        let log_range = LogRange { log_start_offset: data.log_start_offset.max(0), end_offset };
        let records = data.records.unwrap_or_default();
        let summary = match BatchSummary::read_headers(&records, cursor.position) {
            Ok(summary) => summary,
            Err(error) => {
                let error = cursor.decoder.make_decode_error(cursor.position.offset, &error);
                return self.cursors.fail_cursor(id, error);
            }
        };
        if summary.next_batch_bytes > 0 {
            cursor.batch_bytes = summary.next_batch_bytes;
        }
        let replica = data.preferred_read_replica.0;
        if replica >= 0 && replica != node {
            cursor.set_preferred_replica(Some((replica, now + self.client.settings().metadata_max_age)));
            return self.cursors.schedule_scan(now);
        }
        let has_range_changed = end_offset >= 0 && cursor.log_range != Some(log_range);
        if has_range_changed {
            cursor.log_range = Some(log_range);
        }
        let Some(last_batch) = summary.last_batch.filter(|batch| batch.next_offset() > cursor.position.offset) else {
            if !records.is_empty() && !self.budget.has_acquired(charge) {
                // An immediate retry would return the same bytes in a busy loop.
                let message = format!("broker {node} sent no complete batch beyond offset {}", cursor.position.offset);
                let error = Error::new(ErrorKind::IncompleteResponse, message).with_broker_id(node);
                self.cursors.schedule_retry(id, error, now);
            }
            if has_range_changed {
                let log_start_offset = log_range.log_start_offset;
                self.cursors.send_event(id, FetchEventKind::LogRange { end_offset, log_start_offset });
            }
            return;
        };

        let aborted = data.aborted_transactions.filter(|_| is_read_committed).unwrap_or_default();
        let aborted = aborted.iter().map(|transaction| (transaction.first_offset, transaction.producer_id.0));
        let fetch = CompletedFetch {
            decoder: cursor.decoder.clone(),
            permit: self.budget.acquire(charge, id, records.slice(..summary.complete_bytes)),
            aborted: AbortedTransactions::new(aborted.collect()),
            log_range,
            decoded_offset: cursor.position.offset,
            next_offset: last_batch.next_offset(),
            remaining_bytes: summary.complete_bytes,
        };
        cursor.advance_past(&last_batch, summary.epoch_ends);
        if summary.complete_bytes >= requested_bytes / 4 {
            // This partition is busy, so if the next request omits it, it will soon need another.
            self.broker.short_wait = Duration::ZERO;
        }
        self.cursors.deliver_data(id, fetch);
    }

    fn handle_partition_error(&mut self, id: CursorId, code: i16) {
        let Some(cursor) = self.cursors.get_mut(id) else { return };
        let error =
            Error::from_code(code, format!("fetch {} at offset {}", cursor.partition(), cursor.position.offset));
        let error = error.with_broker_id(self.node);
        if code != ResponseError::OffsetOutOfRange.code() {
            return self.cursors.retry_or_fail(id, error, self.now);
        }
        // A follower may only be lagging, so only the leader's error requires a validation.
        if cursor.replica.is_none() {
            cursor.require_validation(ValidationReason::OutOfRange);
        }
        self.cursors.schedule_retry(id, error, self.now);
    }
}

/// What the batch headers of one partition's data show.
struct BatchSummary<'a> {
    complete_bytes: usize,
    last_batch: Option<Batch<'a>>,
    /// The leader epochs that end within this data.
    epoch_ends: Vec<EpochEnd>,
    /// The declared size of the truncated last batch, or else the size of the largest batch.
    next_batch_bytes: usize,
}

impl<'a> BatchSummary<'a> {
    /// A corrupt batch is an error only if it is the first, so that the batches before it are delivered.
    fn read_headers(records: &'a [u8], mut position: Position) -> Result<Self, WireError> {
        let mut summary =
            BatchSummary { complete_bytes: 0, last_batch: None, epoch_ends: Vec::new(), next_batch_bytes: 0 };
        for batch in batches(records) {
            let batch = match batch {
                Ok(batch) => batch,
                Err(error) if summary.last_batch.is_none() => return Err(error),
                Err(_) => return Ok(summary),
            };
            if let Some(epoch) = position.leader_epoch.filter(|&epoch| epoch < batch.leader_epoch()) {
                summary.epoch_ends.push(EpochEnd { epoch, end_offset: position.offset });
            }
            position = Position::new(batch.next_offset(), batch.leader_epoch());
            summary.complete_bytes += batch.bytes().len();
            summary.last_batch = Some(batch);
            summary.next_batch_bytes = summary.next_batch_bytes.max(batch.bytes().len());
        }
        summary.next_batch_bytes =
            read_batch_size(&records[summary.complete_bytes..]).unwrap_or(summary.next_batch_bytes);
        Ok(summary)
    }
}
