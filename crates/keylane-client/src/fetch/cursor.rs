//! One partition being read: its position, where it is fetched from, and whether the position must be validated.

use std::sync::Arc;
use std::time::Duration;

use keylane_core::TopicPartition;
use keylane_core::position::{EpochEnd, PositionValidator, ReadHistory};
use keylane_wire::Batch;
use tokio::time::Instant;

use super::completed_fetch::{BatchDecoder, LogRange};
use crate::cluster::{Cluster, Leader, TopicPin};
use crate::error::Phase;
use crate::position::get_fingerprint;
use crate::{Error, Position, Result};

/// Without topic ids, a topic that no request has covered for this long may have been replaced without an error.
const MAX_UNOBSERVED_TIME: Duration = Duration::from_secs(1);

/// Why a position must be validated before the next fetch. A later variant includes the checks of an earlier one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ValidationReason {
    /// The leader's log may not be the one that was read: the leader is new, or a topic without an id was unobserved.
    PossibleDivergence,
    /// The leader has returned OFFSET_OUT_OF_RANGE.
    OutOfRange,
}

/// A validation, with all that its result depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Validation {
    position: Position,
    reason: ValidationReason,
    topic_identity: Option<[u8; 16]>,
    pub(super) leader: Leader,
}

/// A cursor's state after a failure.
pub(super) struct RetryState {
    pub(super) since: Instant,
    pub(super) error: Error,
    /// Cleared once that time has passed.
    pub(super) retry_at: Option<Instant>,
}

pub(super) struct Cursor {
    pub(super) decoder: Arc<BatchDecoder>,
    pub(super) topic_pin: TopicPin,
    /// Whether other topics had been fetched when the cursor started.
    started_in: Phase,
    pub(super) position: Position,
    pub(super) history: ReadHistory,
    validation_reason: Option<ValidationReason>,
    pub(super) is_validating: bool,
    /// Until when the latest request for it could have reported a deletion.
    pub(super) observed_until: Option<Instant>,
    pub(super) retry_state: Option<RetryState>,

    /// The topic that `position` belongs to, as `Client::get_topic_identity` gives it.
    pub(super) topic_identity: Option<[u8; 16]>,
    /// The id that requests carry.
    pub(super) topic_id: Option<[u8; 16]>,
    pub(super) leader: Option<Leader>,
    /// The preferred read replica for `client.rack`, and when that choice expires.
    pub(super) replica: Option<(i32, Instant)>,

    pub(super) log_range: Option<LogRange>,
    /// Whether it has not been requested from its current broker at its current position, so the fetch session lacks
    /// it.
    pub(super) is_new_to_broker: bool,
    /// Whether the latest request omitted it because it had used up its share of the budget.
    pub(super) is_over_share: bool,
    pub(super) held_bytes: usize,
    /// The estimated size of its next batch.
    pub(super) batch_bytes: usize,
    /// The sequence number of its latest delivery. Brokers fill a response in request order, so the lowest is listed
    /// first.
    pub(super) served_sequence: u64,
}

impl Cursor {
    pub(super) fn new(
        decoder: BatchDecoder,
        topic_pin: TopicPin,
        position: Position,
        topic_identity: Option<[u8; 16]>,
        started_in: Phase,
    ) -> Self {
        Cursor {
            decoder: Arc::new(decoder),
            topic_pin,
            started_in,
            position,
            history: ReadHistory::default(),
            validation_reason: None,
            is_validating: false,
            observed_until: None,
            retry_state: None,
            topic_identity,
            topic_id: None,
            leader: None,
            replica: None,
            log_range: None,
            is_new_to_broker: true,
            is_over_share: false,
            held_bytes: 0,
            batch_bytes: 0,
            served_sequence: 0,
        }
    }

    pub(super) fn partition(&self) -> &TopicPartition {
        &self.decoder.partition
    }

    /// Whether an authorization error is a configuration error or an outage.
    pub(super) fn get_phase(&self) -> Phase {
        if self.topic_pin.has_been_fetched() { Phase::Running } else { self.started_in }
    }

    /// The broker to fetch from.
    pub(super) fn get_node(&self) -> Option<i32> {
        self.leader.map(|leader| self.replica.map_or(leader.node, |(node, _)| node))
    }

    pub(super) fn is_backing_off(&self) -> bool {
        self.retry_state.as_ref().is_some_and(|state| state.retry_at.is_some())
    }

    pub(super) fn can_fetch(&self) -> bool {
        self.leader.is_some() && self.validation_reason.is_none() && !self.is_backing_off()
    }

    /// Whether the log is known to have records beyond the position.
    pub(super) fn is_behind(&self) -> bool {
        self.log_range.is_some_and(|log_range| self.position.offset < log_range.end_offset)
    }

    /// Sets a retry delay equal to the duration of the failures so far, which doubles it each time, up to `max_delay`.
    pub(super) fn back_off(&mut self, error: Error, now: Instant, min_delay: Duration, max_delay: Duration) {
        let since = self.retry_state.as_ref().map_or(now, |state| state.since);
        let delay = (now - since).min(max_delay).max(min_delay);
        self.retry_state = Some(RetryState { since, error, retry_at: Some(now + delay) });
        self.require_replacement_check();
    }

    /// Clears a backoff or a preferred replica that has expired. Returns the next such deadline.
    pub(super) fn expire_timers(&mut self, now: Instant) -> Option<Instant> {
        if self.replica.is_some_and(|(_, until)| until <= now) {
            self.set_preferred_replica(None);
        }
        let retry_at = self.retry_state.as_mut().and_then(|state| {
            state.retry_at.take_if(|retry_at| *retry_at <= now);
            state.retry_at
        });
        [retry_at, self.replica.map(|(_, until)| until)].into_iter().flatten().min()
    }

    pub(super) fn require_validation(&mut self, reason: ValidationReason) {
        self.validation_reason = self.validation_reason.max(Some(reason));
    }

    /// Requires a validation if only the last batch read can show that the topic was replaced.
    pub(super) fn require_replacement_check(&mut self) {
        if self.history.last_batch.is_some() {
            self.require_validation(ValidationReason::PossibleDivergence);
        }
    }

    /// Whether its topic has no id, and could have been replaced since the last request without causing an error.
    pub(super) fn is_unobserved(&self, now: Instant) -> bool {
        self.history.last_batch.is_some() && self.observed_until.is_some_and(|until| now > until + MAX_UNOBSERVED_TIME)
    }

    /// The validation that must pass before the next fetch.
    pub(super) fn get_validation(&self) -> Option<Validation> {
        let (reason, leader) = (self.validation_reason?, self.leader?);
        Some(Validation { position: self.position, reason, topic_identity: self.topic_identity, leader })
    }

    pub(super) fn create_validator(&self, validation: Validation) -> PositionValidator {
        let checks_range = validation.reason == ValidationReason::OutOfRange;
        PositionValidator::new(validation.position, validation.leader.known_epoch(), self.history.clone(), checks_range)
    }

    pub(super) fn mark_valid(&mut self) {
        self.validation_reason = None;
        self.observed_until = None;
        self.is_new_to_broker = true;
    }

    pub(super) fn set_preferred_replica(&mut self, replica: Option<(i32, Instant)>) {
        self.is_new_to_broker |= self.replica.is_some() || replica.is_some();
        self.replica = replica;
    }

    /// Advances the position past fetched data that ends with `last_batch`, and records what a validation will need.
    pub(super) fn advance_past(&mut self, last_batch: &Batch<'_>, epoch_ends: Vec<EpochEnd>) {
        self.position = Position::new(last_batch.next_offset(), last_batch.leader_epoch());
        self.history.has_fetched = true;
        // Brokers without leader epochs include services that build new batches for each response.
        let needs_fingerprint = self.topic_id.is_none() && self.position.leader_epoch.is_some();
        self.history.last_batch = needs_fingerprint.then(|| get_fingerprint(last_batch));
        for epoch_end in epoch_ends {
            self.history.record_epoch_end(epoch_end);
        }
    }

    pub(super) fn move_to(&mut self, position: Position) {
        self.position = position;
        self.history = ReadHistory::default();
        self.log_range = None;
        self.mark_valid();
    }

    /// Applies new metadata, and returns whether it shows a recreated topic. An error says why there is no leader.
    pub(super) fn apply_metadata(&mut self, cluster: &Cluster) -> Result<bool> {
        let previous_leader = self.leader.take();
        let leader = cluster.get_leader(self.partition())?;
        let topic = cluster.get_topic(&self.partition().topic)?;
        let identity = cluster.get_identity(&topic.name);
        let is_recreated = identity.zip(self.topic_identity).is_some_and(|(identity, old)| identity.replaces(old));
        self.topic_identity = identity.map(|identity| identity.value);
        self.topic_id = topic.id;
        self.leader = Some(leader);

        if is_recreated || previous_leader != Some(leader) {
            self.replica = None;
            self.is_new_to_broker = true;
            if let Some(state) = &mut self.retry_state {
                state.retry_at = None;
            }
            if leader.epoch >= 0 && self.position.leader_epoch.is_some_and(|epoch| epoch != leader.epoch) {
                self.require_validation(ValidationReason::PossibleDivergence);
            }
        } else if let Some((node, _)) = self.replica {
            let partition = topic.partition(self.partition().partition)?;
            let is_hosting = partition.replicas.contains(&node) && !partition.offline_replicas.contains(&node);
            if !is_hosting || !cluster.brokers.contains_key(&node) {
                self.set_preferred_replica(None);
            }
        }
        Ok(is_recreated)
    }
}
