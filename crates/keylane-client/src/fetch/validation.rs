//! Runs the position validations that cursors require, with a limit on how many are in flight.

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use keylane_core::position::PositionCheck;
use tokio::time::Instant;

use super::command::CursorId;
use super::cursor::{Cursor, Validation};
use super::cursor_table::CursorTable;
use crate::position::run_validator;
use crate::{Client, Result};

const MAX_IN_FLIGHT_COUNT: usize = 256;

pub(super) struct Validations {
    client: Client,
    in_flight: FuturesUnordered<BoxFuture<'static, CompletedValidation>>,
}

pub(super) struct CompletedValidation {
    id: CursorId,
    validation: Validation,
    result: Result<PositionCheck>,
}

impl Validations {
    pub(super) fn new(client: Client) -> Self {
        Self { client, in_flight: FuturesUnordered::new() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Starts the validation that `cursor` requires, unless it has one in flight, is backing off, or the limit is reached.
    pub(super) fn start_if_required(&mut self, id: CursorId, cursor: &mut Cursor) {
        let Some(validation) = cursor.get_validation() else { return };
        if cursor.is_validating || cursor.is_backing_off() || self.in_flight.len() >= MAX_IN_FLIGHT_COUNT {
            return;
        }
        cursor.is_validating = true;
        let (client, partition) = (self.client.clone(), cursor.partition().clone());
        let validator = cursor.create_validator(validation);
        let completion = async move {
            let result = run_validator(&client, &partition, validation.leader, validator).await;
            CompletedValidation { id, validation, result }
        };
        self.in_flight.push(completion.boxed());
    }

    /// Waits for the next result. Returns `None` if no validation is in flight. Cancel-safe.
    pub(super) async fn wait_for_result(&mut self) -> Option<CompletedValidation> {
        self.in_flight.next().await
    }
}

impl CompletedValidation {
    /// Applies the result, unless the cursor's position, leader or topic has changed since the validation started.
    pub(super) fn apply_to(self, cursors: &mut CursorTable, now: Instant) {
        let Some(cursor) = cursors.get_mut(self.id) else { return };
        cursor.is_validating = false;
        if cursor.get_validation() != Some(self.validation) {
            return;
        }
        match self.result {
            Ok(PositionCheck::Valid) => cursor.mark_valid(),
            Ok(PositionCheck::Invalid { to, why }) => cursors.reset_position(self.id, to, why),
            Err(error) => cursors.retry_or_fail(self.id, error, now),
        }
    }
}
