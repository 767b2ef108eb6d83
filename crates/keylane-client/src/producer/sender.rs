//! The producer's task. It decides when each batch is sent, and completes its deliveries.

use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::accumulator::{OldestBatch, QueueId};
use super::batch::BufferReservation;
use super::broker_connection::{BrokerConnection, InFlightBatch, Readiness};
use super::completion::RecordMetadata;
use super::delivery::Promise;
use super::pipeline::{BatchOutcome, Pipeline, ProduceResult};
use super::producer_id::ProducerId;
use super::retry::{AccessWarning, get_recovery_action, is_access_error};
use super::shared::{MISSING_TOPIC_GRACE_PERIOD, ProducerState};
use crate::cluster::Cluster;
use crate::error::RecoveryAction;
use crate::log_limiter::LogLimiter;
use crate::{Acks, Error, ErrorKind, Result};

const MAX_IN_FLIGHT: usize = 5;
/// How long a batch is retried before that is logged. A change of leader takes less.
const RETRY_WARNING_DELAY: Duration = Duration::from_secs(2);
/// The default of `metadata.max.idle.ms` in the Java producer.
const TOPIC_IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Sender {
    shared: Arc<ProducerState>,
    cluster: Arc<Cluster>,
    producer_id: ProducerId,
    pipelines: BTreeMap<QueueId, Pipeline>,
    /// The partitions that may have something to send.
    active: BTreeSet<QueueId>,
    connections: BTreeMap<i32, BrokerConnection>,
    /// When the next batch becomes due or expires, or a backoff ends.
    next_wakeup: Option<Instant>,
    /// `None` while there are no topics.
    idle_check_at: Option<Instant>,
    access_warning: AccessWarning,
    retry_log_limiter: LogLimiter,
}

/// The batches that can be sent to one broker now.
struct ReadyBatches {
    in_flight_count: usize,
    oldest_batches: Vec<(QueueId, OldestBatch)>,
}

impl Sender {
    pub(super) fn new(shared: Arc<ProducerState>) -> Self {
        let is_idempotent = shared.settings.idempotent && shared.settings.acks == Acks::All;
        Self {
            cluster: shared.client.get_cluster(),
            producer_id: ProducerId::new(is_idempotent),
            shared,
            pipelines: BTreeMap::new(),
            active: BTreeSet::new(),
            connections: BTreeMap::new(),
            next_wakeup: None,
            idle_check_at: None,
            access_warning: AccessWarning::default(),
            retry_log_limiter: LogLimiter::default(),
        }
    }

    pub(super) async fn run(mut self) {
        let shared = self.shared.clone();
        let mut clusters = shared.client.watch_cluster();
        clusters.mark_changed();
        loop {
            let next_wakeup = [self.next_wakeup, self.idle_check_at].into_iter().flatten().min();
            tokio::select! {
                biased;
                Ok(()) = clusters.changed() => {
                    let cluster = clusters.borrow_and_update().clone();
                    shared.accumulator.lock().apply_metadata(&cluster);
                }
                results = poll_fn(|context| self.poll_results(context)) => {
                    for (in_flight, result) in results {
                        self.handle_result(in_flight, result);
                    }
                }
                () = shared.sender_wakeup.notified() => {}
                () = async { sleep_until(next_wakeup.unwrap_or_else(Instant::now)).await }, if next_wakeup.is_some() => {}
            }
            // A caller may have added a topic from a snapshot whose notification has not arrived here yet.
            self.cluster = shared.client.get_cluster();
            while self.send_ready_batches() {}
            self.producer_id.clear_failure();
            self.remove_idle_topics();
            if shared.accumulator.lock().is_finished() {
                return;
            }
        }
    }

    fn poll_results(&mut self, context: &mut Context<'_>) -> Poll<Vec<(InFlightBatch, ProduceResult)>> {
        if self.producer_id.poll_response(context).is_ready() {
            return Poll::Ready(Vec::new());
        }
        self.connections
            .values_mut()
            .map(|connection| connection.poll(context))
            .find(Poll::is_ready)
            .unwrap_or(Poll::Pending)
    }

    /// Sends at most one request to each broker, and returns whether it sent any.
    fn send_ready_batches(&mut self) -> bool {
        for (queue_id, partition) in self.shared.accumulator.lock().list_non_empty_queues() {
            self.pipelines
                .entry(queue_id)
                .or_insert_with(|| Pipeline::new(partition.clone(), self.shared.client.create_backoff()));
            self.active.insert(queue_id);
        }
        let now = Instant::now();
        self.next_wakeup = None;
        let mut ready_by_node: BTreeMap<i32, ReadyBatches> = BTreeMap::new();
        for queue_id in self.active.clone() {
            if let Some((node, in_flight_count, oldest)) = self.find_sendable_batch(queue_id, now) {
                ready_by_node
                    .entry(node)
                    .or_insert(ReadyBatches { in_flight_count, oldest_batches: Vec::new() })
                    .oldest_batches
                    .push((queue_id, oldest));
            }
        }
        // A broker serves one request at a time, so a batch that can still grow gains nothing from queueing there.
        ready_by_node.retain(|_, ready| {
            ready.in_flight_count == 0 || ready.oldest_batches.iter().any(|(_, oldest)| !oldest.can_grow)
        });
        let has_sent = !ready_by_node.is_empty();
        for (node, ready) in ready_by_node {
            self.send_request(node, ready.oldest_batches);
        }
        has_sent
    }

    /// If the next batch of `queue_id` can be sent now, returns its broker, that broker's in-flight count and the batch. It
    /// first fails the batches that can never be sent.
    fn find_sendable_batch(&mut self, queue_id: QueueId, now: Instant) -> Option<(i32, usize, OldestBatch)> {
        loop {
            let Some(oldest) = self.get_oldest_batch(queue_id) else {
                self.active.remove(&queue_id);
                return None;
            };
            let error = match self.find_destination(queue_id, oldest, now) {
                Ok(route) => return route.map(|(node, in_flight_count)| (node, in_flight_count, oldest)),
                Err(error) => error,
            };
            let pipeline = self.pipelines.get_mut(&queue_id)?;
            let error = error.with_partition(&pipeline.partition);
            let (promise, reservation) = match pipeline.take_retry() {
                Some(batch) => (batch.promise, batch.reservation),
                None => {
                    let batch = self.shared.accumulator.lock().take_oldest_batch(queue_id)?;
                    let reservation = batch.create_reservation();
                    (batch.promise, reservation)
                }
            };
            self.complete(promise, reservation, Err(error));
        }
    }

    fn get_oldest_batch(&self, queue_id: QueueId) -> Option<OldestBatch> {
        match self.pipelines.get(&queue_id)?.peek_retry() {
            Some(batch) => {
                let created_at = batch.created_at;
                Some(OldestBatch { created_at, size: batch.get_size(), send_at: created_at, can_grow: false })
            }
            None => self.shared.accumulator.lock().get_oldest_batch(queue_id, self.shared.settings.linger),
        }
    }

    /// Returns the broker and its in-flight count if `oldest` can be sent now, or an error if `oldest` must fail.
    fn find_destination(
        &mut self,
        queue_id: QueueId,
        oldest: OldestBatch,
        now: Instant,
    ) -> Result<Option<(i32, usize)>> {
        let Self {
            shared,
            cluster,
            producer_id,
            pipelines,
            connections,
            next_wakeup,
            access_warning,
            retry_log_limiter,
            ..
        } = self;
        let ProducerState { client, settings, .. } = &**shared;
        let Some(pipeline) = pipelines.get_mut(&queue_id) else { return Ok(None) };
        let mut wake_at = |time: Instant| {
            if time > now && next_wakeup.is_none_or(|scheduled| time < scheduled) {
                *next_wakeup = Some(time);
            }
        };
        let expiry = oldest.created_at + settings.delivery_timeout + settings.linger;
        if now >= expiry && pipeline.in_flight_count() == 0 {
            return Err(make_delivery_timeout_error(pipeline, shared));
        }
        if let Some(cause) = &pipeline.last_error
            && now >= oldest.send_at + RETRY_WARNING_DELAY
            && !is_access_error(cause)
            && retry_log_limiter.try_acquire(now).is_some()
        {
            tracing::warn!("cannot write to {} yet, still trying: {cause}", pipeline.partition);
        }
        wake_at(expiry);
        wake_at(oldest.send_at);
        if let Some(backoff_until) = pipeline.backoff_until {
            wake_at(backoff_until);
        }
        let has_producer_id = producer_id.assign_to(pipeline, client)?;
        let leader = cluster.get_leader(&pipeline.partition);
        let is_missing = leader.as_ref().is_err_and(|error| error.kind() == ErrorKind::UnknownTopic);
        pipeline.missing_since = is_missing.then(|| pipeline.missing_since.unwrap_or(now));
        // One stale response proves nothing, so the grace period runs from the first such response, even for an old batch.
        let is_deleted = pipeline
            .missing_since
            .is_some_and(|since| now >= since.max(oldest.created_at) + MISSING_TOPIC_GRACE_PERIOD);
        let cause = match leader {
            Err(error) if is_deleted => return Err(error),
            Err(error) => {
                wake_at(now + client.settings().retry_backoff_max / 4);
                error
            }
            Ok(leader) => {
                let connection = connections
                    .entry(leader.node)
                    .or_insert_with(|| BrokerConnection::new(client, leader.node, settings.acks));
                match connection.check_readiness(client, now) {
                    Readiness::Up(in_flight_count) => {
                        let has_capacity = in_flight_count < settings.max_in_flight.clamp(1, MAX_IN_FLIGHT);
                        let can_send = has_capacity
                            && has_producer_id
                            && oldest.send_at <= now
                            && pipeline.may_send(leader.node, now);
                        return Ok(can_send.then_some((leader.node, in_flight_count)));
                    }
                    Readiness::Busy => return Ok(None),
                    Readiness::Down { error, until } => {
                        wake_at(until);
                        error
                    }
                }
            }
        };
        let phase = shared.accumulator.lock().get_phase(&pipeline.partition.topic);
        let is_overdue = settings
            .unavailable_timeout
            .is_some_and(|timeout| pipeline.check_unavailable_timeout(oldest.created_at, timeout, now));
        if !get_recovery_action(&cause, phase).is_retry() || is_overdue {
            return Err(cause);
        }
        access_warning.log_if_due(&cause, now);
        client.request_refresh();
        pipeline.last_error = Some(cause);
        Ok(None)
    }

    /// Builds and sends one request, with the oldest batches first.
    fn send_request(&mut self, node: i32, mut oldest_batches: Vec<(QueueId, OldestBatch)>) {
        oldest_batches.sort_by_key(|(_, oldest)| oldest.created_at);
        let mut batches = Vec::new();
        let mut size = 0;
        // Brokers drop the connection of a request above `socket.request.max.bytes`, 100 MiB by default.
        let limit = self.shared.settings.max_request_bytes.min(32 << 20);
        for (queue_id, oldest) in oldest_batches {
            if size > 0 && size + oldest.size > limit {
                break;
            }
            size += oldest.size;
            batches.extend(self.take_batch(queue_id, node));
        }
        if let Some(connection) = self.connections.get_mut(&node).filter(|_| !batches.is_empty()) {
            connection.queue_request(batches);
        }
    }

    /// Takes the next batch of `queue_id` for broker `node`, and starts encoding it. Its sequence numbers are fixed here,
    /// so the order in which compressions finish does not matter.
    fn take_batch(&mut self, queue_id: QueueId, node: i32) -> Option<InFlightBatch> {
        let pipeline = self.pipelines.get_mut(&queue_id)?;
        let mut batch = match pipeline.take_retry() {
            Some(batch) => batch,
            None => {
                let open = self.shared.accumulator.lock().take_oldest_batch(queue_id)?;
                let stamp = pipeline.allocate_sequences(open.builder.record_count());
                open.seal(stamp)
            }
        };
        batch.start_encoding(self.shared.settings.compression);
        pipeline.record_send(node);
        Some(InFlightBatch { queue_id, partition: pipeline.partition.clone(), batch })
    }

    fn handle_result(&mut self, InFlightBatch { queue_id, partition, batch }: InFlightBatch, result: ProduceResult) {
        let Some(pipeline) = self.pipelines.get_mut(&queue_id) else { return };
        let now = Instant::now();
        let phase = self.shared.accumulator.lock().get_phase(&partition.topic);
        let mut rejected_size = None;
        if let ProduceResult::Failed { error, .. } = &result {
            tracing::debug!(%partition, %error, "a batch was not written");
            rejected_size = (error.kind() == ErrorKind::TooLarge).then_some(batch.reservation.bytes);
            let action = get_recovery_action(error, phase);
            if action == RecoveryAction::Refresh {
                self.shared.client.request_refresh();
            }
            if action.is_retry() {
                self.access_warning.log_if_due(error, now);
            }
        }
        match (pipeline.handle_result(batch, result, phase, now), rejected_size) {
            (BatchOutcome::Written(batch, offset), _) => {
                self.shared.accumulator.lock().mark_written(&partition.topic);
                self.complete(
                    batch.promise,
                    batch.reservation,
                    Ok(RecordMetadata { partition: partition.partition, offset }),
                )
            }
            (BatchOutcome::Failed(batch, error), _) => self.complete(batch.promise, batch.reservation, Err(error)),
            (BatchOutcome::Split, Some(size)) => self.shared.accumulator.lock().lower_batch_limit(queue_id, size / 2),
            (BatchOutcome::Split | BatchOutcome::Retry, _) => {}
        }
        self.active.insert(queue_id);
    }

    /// Completes the deliveries before it wakes flushes, so that they are all ready when a flush returns.
    fn complete(&self, promise: Promise, reservation: Arc<BufferReservation>, result: Result<RecordMetadata>) {
        promise.complete(result);
        self.shared.accumulator.lock().release(reservation);
        self.shared.batch_completed.notify_waiters();
    }

    /// Frees the queues and pipelines of topics that are no longer written to, if that check is due.
    fn remove_idle_topics(&mut self) {
        let now = Instant::now();
        if self.idle_check_at.is_some_and(|check_at| now < check_at) {
            return;
        }
        let mut accumulator = self.shared.accumulator.lock();
        let has_sealed_batches = |queue_id| self.pipelines.get(&queue_id).is_some_and(Pipeline::has_batches);
        for queue_id in accumulator.remove_idle_topics(TOPIC_IDLE_TIMEOUT, has_sealed_batches) {
            self.active.remove(&queue_id);
            if self.pipelines.remove(&queue_id).is_some() {
                self.producer_id.invalidate_id();
            }
        }
        self.idle_check_at = (accumulator.get_topic_count() > 0).then_some(now + IDLE_CHECK_INTERVAL);
    }
}

fn make_delivery_timeout_error(pipeline: &Pipeline, shared: &ProducerState) -> Error {
    let (partition, timeout) = (&pipeline.partition, shared.settings.delivery_timeout);
    let message = format!("a write to {partition} was not acknowledged within delivery.timeout.ms ({timeout:?})");
    match &pipeline.last_error {
        Some(cause) => Error::new(ErrorKind::TimedOut, format!("{message}: {cause}")).with_source(cause.clone()),
        None => Error::new(ErrorKind::TimedOut, message),
    }
}

/// The runtime can shut down with records still buffered, and their callers must not wait forever.
impl Drop for Sender {
    fn drop(&mut self) {
        let unsent = self.shared.accumulator.lock().close();
        drop(unsent);
        self.shared.batch_completed.notify_waiters();
    }
}
