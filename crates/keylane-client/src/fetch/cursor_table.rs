//! The fetcher's cursors: it starts, retries, resets and removes them, and sends their events. It sends no requests.

use std::collections::BTreeMap;
use std::time::Duration;

use keylane_core::TopicPartition;
use keylane_core::position::{BatchFingerprint, MoveReason, Position};
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::command::{Command, CursorId};
use super::completed_fetch::{BatchDecoder, CompletedFetch};
use super::cursor::Cursor;
use super::event::{FetchEvent, FetchEventKind};
use super::pool::BufferPool;
use crate::error::{Operation, Phase};
use crate::{Client, Error, ErrorKind, OffsetReset};

/// How long to fetch from leaders after a preferred replica has failed, since they would keep selecting it.
const REPLICA_BACKOFF: Duration = Duration::from_secs(10);

pub(super) struct CursorTable {
    client: Client,
    pool: BufferPool,
    check_crcs: bool,
    reset: OffsetReset,
    cursors: BTreeMap<CursorId, Cursor>,
    /// The key in `cursors` of each partition's one cursor.
    ids: BTreeMap<TopicPartition, CursorId>,
    /// The topic identity and last batch of each stopped cursor, for topics without an id.
    stopped_batches: BTreeMap<TopicPartition, ([u8; 16], BatchFingerprint)>,
    /// `Running` once a fetch has succeeded.
    phase: Phase,
    /// The `served_sequence` of the latest delivery.
    last_sequence: u64,
    replica_backoff_until: Option<Instant>,
    next_scan_at: Option<Instant>,
    events: mpsc::UnboundedSender<FetchEvent>,
}

impl CursorTable {
    pub(super) fn new(
        client: Client,
        pool: BufferPool,
        check_crcs: bool,
        reset: OffsetReset,
        events: mpsc::UnboundedSender<FetchEvent>,
    ) -> Self {
        Self {
            client,
            pool,
            check_crcs,
            reset,
            cursors: BTreeMap::new(),
            ids: BTreeMap::new(),
            stopped_batches: BTreeMap::new(),
            phase: Phase::Starting,
            last_sequence: 0,
            replica_backoff_until: None,
            next_scan_at: None,
            events,
        }
    }

    pub(super) fn get(&self, id: CursorId) -> Option<&Cursor> {
        self.cursors.get(&id)
    }

    pub(super) fn get_mut(&mut self, id: CursorId) -> Option<&mut Cursor> {
        self.cursors.get_mut(&id)
    }

    pub(super) fn find_id(&self, partition: &TopicPartition) -> Option<CursorId> {
        self.ids.get(partition).copied()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (CursorId, &Cursor)> {
        self.cursors.iter().map(|(&id, cursor)| (id, cursor))
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = (CursorId, &mut Cursor)> {
        self.cursors.iter_mut().map(|(&id, cursor)| (id, cursor))
    }

    pub(super) fn last_sequence(&self) -> u64 {
        self.last_sequence
    }

    pub(super) fn may_use_replicas(&self, now: Instant) -> bool {
        self.replica_backoff_until.is_none_or(|until| until <= now)
    }

    pub(super) fn is_receiver_dropped(&self) -> bool {
        self.events.is_closed()
    }

    pub(super) fn next_scan_at(&self) -> Option<Instant> {
        self.next_scan_at
    }

    /// Makes the driver scan all cursors no later than `deadline`.
    pub(super) fn schedule_scan(&mut self, deadline: Instant) {
        self.next_scan_at = Some(self.next_scan_at.map_or(deadline, |scheduled| scheduled.min(deadline)));
    }

    /// Returns whether a scan is due at `now`, and if so unschedules it.
    pub(super) fn take_due_scan(&mut self, now: Instant) -> bool {
        self.next_scan_at.take_if(|scheduled| *scheduled <= now).is_some()
    }

    pub(super) fn handle_command(&mut self, command: Command, now: Instant) {
        match command {
            Command::Start(partition, id, position, topic_identity) => {
                self.stop_cursor(&partition);
                self.start_cursor(partition, id, position, topic_identity);
                self.apply_metadata([id], now);
            }
            Command::Stop(partition) => self.stop_cursor(&partition),
        }
        self.schedule_scan(now);
    }

    fn start_cursor(
        &mut self,
        partition: TopicPartition,
        id: CursorId,
        position: Position,
        topic_identity: Option<[u8; 16]>,
    ) {
        let topic_pin = self.client.pin_topic(&partition.topic);
        let stopped = self.stopped_batches.remove(&partition);
        self.ids.insert(partition.clone(), id);
        let decoder = BatchDecoder::new(partition, self.pool.clone(), self.check_crcs);
        let mut cursor = Cursor::new(decoder, topic_pin, position, topic_identity, self.phase);
        // A later position was reached by another reader, possibly in another log.
        if let Some((stopped_identity, last_batch)) = stopped
            && topic_identity == Some(stopped_identity)
            && position.offset <= last_batch.next_offset
        {
            cursor.history.last_batch = Some(last_batch);
            cursor.require_replacement_check();
        }
        self.cursors.insert(id, cursor);
    }

    fn stop_cursor(&mut self, partition: &TopicPartition) {
        if let Some(cursor) = self.ids.remove(partition).and_then(|id| self.cursors.remove(&id))
            && let Some(stopped) = cursor.topic_identity.zip(cursor.history.last_batch)
        {
            self.stopped_batches.insert(partition.clone(), stopped);
        }
    }

    pub(super) fn handle_metadata_change(&mut self, now: Instant) {
        let cluster = self.client.get_cluster();
        self.stopped_batches.retain(|partition, _| cluster.get_topic(&partition.topic).is_ok());
        self.apply_metadata(Vec::from_iter(self.cursors.keys().copied()), now);
        self.schedule_scan(now);
    }

    fn apply_metadata(&mut self, ids: impl IntoIterator<Item = CursorId>, now: Instant) {
        let cluster = self.client.get_cluster();
        for id in ids {
            let Some(cursor) = self.cursors.get_mut(&id) else { continue };
            match cursor.apply_metadata(&cluster) {
                Ok(is_recreated) if is_recreated => self.reset_position(id, Position::at(0), MoveReason::Recreated),
                Ok(_) => {}
                Err(error) => self.retry_or_fail(id, error, now),
            }
        }
    }

    /// Records a response without an error for the cursor `id`, and returns the cursor.
    pub(super) fn record_success(&mut self, id: CursorId) -> Option<&mut Cursor> {
        let cursor = self.cursors.get_mut(&id)?;
        cursor.retry_state = None;
        cursor.topic_pin.mark_fetched();
        self.phase = Phase::Running;
        Some(cursor)
    }

    /// Sends `fetch` to the consumer, and moves the cursor `id` to the end of the request order.
    pub(super) fn deliver_data(&mut self, id: CursorId, fetch: CompletedFetch) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        cursor.held_bytes += fetch.remaining_bytes();
        self.last_sequence += 1;
        cursor.served_sequence = self.last_sequence;
        self.send_event(id, FetchEventKind::Data(fetch));
    }

    /// Applies `error` to every cursor that fetches from broker `node`.
    pub(super) fn handle_broker_error(&mut self, node: i32, error: &Error, now: Instant) {
        let affected = self.iter().filter(|(_, cursor)| cursor.get_node() == Some(node));
        for id in Vec::from_iter(affected.map(|(id, _)| id)) {
            self.retry_or_fail(id, error.clone(), now);
        }
    }

    /// Outages and missing topics are retried. Only an error that needs an operator removes the cursor.
    pub(super) fn retry_or_fail(&mut self, id: CursorId, error: Error, now: Instant) {
        let Some(cursor) = self.cursors.get(&id) else { return };
        let error = error.with_partition(cursor.partition());
        if error.get_action(Operation::Fetch, cursor.get_phase()).is_retry() {
            self.schedule_retry(id, error, now);
        } else {
            self.fail_cursor(id, error);
        }
    }

    pub(super) fn schedule_retry(&mut self, id: CursorId, error: Error, now: Instant) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        if cursor.replica.is_some() {
            cursor.set_preferred_replica(None);
            self.replica_backoff_until = Some(now + REPLICA_BACKOFF);
        }
        let settings = self.client.settings();
        cursor.back_off(error, now, settings.retry_backoff, settings.retry_backoff_max);
        self.client.request_refresh();
        self.schedule_scan(now);
    }

    pub(super) fn fail_cursor(&mut self, id: CursorId, error: Error) {
        self.send_event(id, FetchEventKind::Failed(error));
        if let Some(cursor) = self.cursors.remove(&id) {
            self.ids.remove(cursor.partition());
        }
    }

    /// Moves the cursor `id` to `to`, or fails it under `auto.offset.reset=none`.
    pub(super) fn reset_position(&mut self, id: CursorId, to: Position, reason: MoveReason) {
        let Some(cursor) = self.cursors.get_mut(&id) else { return };
        let from = cursor.position.offset;
        let message = format!("offset {from} of {} is no longer in the log: {reason}", cursor.partition());
        if self.reset == OffsetReset::None {
            let hint = "auto.offset.reset is none, so seek to a valid offset, or set it to earliest";
            let error = Error::new(ErrorKind::NoOffset, message).with_hint(hint).with_partition(cursor.partition());
            return self.fail_cursor(id, error);
        }
        tracing::warn!("{message}; resuming at offset {}", to.offset);
        cursor.move_to(to);
        self.send_event(id, FetchEventKind::Moved { from, to, reason });
    }

    pub(super) fn send_event(&self, id: CursorId, kind: FetchEventKind) {
        if let Some(cursor) = self.cursors.get(&id) {
            // The driver ends when it sees that the receiver was dropped.
            let _ = self.events.send(FetchEvent { partition: cursor.partition().clone(), cursor: id, kind });
        }
    }
}
