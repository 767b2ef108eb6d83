//! The fetcher's task: an event loop that passes each event to the owner of the state that it concerns.

use std::pin::pin;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::brokers::Brokers;
use super::budget::FetchBudget;
use super::command::{Command, CursorId};
use super::cursor_table::CursorTable;
use super::event::FetchEvent;
use super::outage::FetchOutageLog;
use super::pool::BufferPool;
use super::validation::{CompletedValidation, Validations};
use crate::{Client, FetchSettings, OffsetReset};

/// A long poll with more than this remaining is interrupted for a cursor that has just started or changed brokers.
const MAX_START_DELAY: Duration = Duration::from_millis(5);
/// The same for a partition whose data has been consumed. That can recur, and each interruption costs extra requests.
const MAX_REFILL_DELAY: Duration = Duration::from_millis(100);

pub(super) struct Driver {
    client: Client,
    cursors: CursorTable,
    brokers: Brokers,
    budget: FetchBudget,
    validations: Validations,
    outage_log: FetchOutageLog,
}

impl Driver {
    pub(super) fn new(
        client: Client,
        pool: BufferPool,
        budget_bytes: usize,
        settings: FetchSettings,
        reset: OffsetReset,
        events: mpsc::UnboundedSender<FetchEvent>,
    ) -> Self {
        Self {
            cursors: CursorTable::new(client.clone(), pool.clone(), settings.check_crcs, reset, events),
            brokers: Brokers::new(client.clone(), pool.clone(), settings),
            budget: FetchBudget::new(budget_bytes, pool),
            validations: Validations::new(client.clone()),
            outage_log: FetchOutageLog::default(),
            client,
        }
    }

    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let mut metadata = self.client.watch_cluster();
        let mut timer = pin!(sleep_until(Instant::now()));
        let mut is_timer_armed = false;
        let mut received_commands = Vec::new();
        loop {
            tokio::select! {
                biased;
                count = commands.recv_many(&mut received_commands, usize::MAX) => {
                    if count == 0 {
                        return;
                    }
                    for command in received_commands.drain(..) {
                        self.cursors.handle_command(command, Instant::now());
                    }
                }
                Ok(()) = metadata.changed() => self.cursors.handle_metadata_change(Instant::now()),
                Some((id, bytes)) = self.budget.wait_for_release() => self.handle_release(id, bytes),
                Some(event) = self.brokers.wait_for_event() => {
                    self.brokers.handle_event(event, &mut self.cursors, &mut self.budget, Instant::now());
                }
                Some(completed) = self.validations.wait_for_result() => self.handle_validation(completed),
                () = &mut timer, if is_timer_armed => is_timer_armed = false,
            }
            if self.cursors.is_receiver_dropped() {
                return;
            }
            // Requests are planned only with an up-to-date budget.
            if self.budget.has_pending_releases() {
                continue;
            }
            let now = Instant::now();
            self.budget.copy_out_stalled(now);
            if self.cursors.take_due_scan(now) {
                self.scan_cursors(now);
            }
            self.brokers.send_requests(&mut self.cursors, &self.budget, now);
            // An early wakeup is harmless, and most deadlines are superseded, so the timer is only ever moved earlier.
            let deadlines = [self.cursors.next_scan_at(), self.budget.get_next_copy_out_time()];
            if let Some(deadline) = deadlines.into_iter().flatten().min()
                && (!is_timer_armed || deadline < timer.deadline())
            {
                timer.as_mut().reset(deadline);
                is_timer_armed = true;
            }
        }
    }

    /// Handles the release of `bytes` that the consumer held for the cursor `id`.
    fn handle_release(&mut self, id: CursorId, bytes: usize) {
        let Some(cursor) = self.cursors.get_mut(id) else { return };
        cursor.held_bytes -= bytes;
        if cursor.is_over_share
            && cursor.held_bytes == 0
            && let Some(node) = cursor.get_node()
        {
            self.brokers.interrupt_long_poll(node, Instant::now() + MAX_REFILL_DELAY);
        }
    }

    fn handle_validation(&mut self, completed: CompletedValidation) {
        let now = Instant::now();
        // Validations that finish close together share one scan, and so one interruption of a long poll.
        self.cursors.schedule_scan(if self.validations.is_empty() { now } else { now + MAX_START_DELAY });
        completed.apply_to(&mut self.cursors, now);
    }

    /// Visits every cursor: expires its timers, starts its validation, and keeps state for its broker.
    fn scan_cursors(&mut self, now: Instant) {
        let mut next_scan_at = self.outage_log.log_if_due(self.cursors.iter().map(|(_, cursor)| cursor), now);
        self.brokers.mark_all_unused();
        for (id, cursor) in self.cursors.iter_mut() {
            next_scan_at = [next_scan_at, cursor.expire_timers(now)].into_iter().flatten().min();
            let Some(node) = cursor.get_node() else {
                self.client.request_refresh();
                continue;
            };
            self.brokers.mark_used(node);
            if cursor.is_new_to_broker && cursor.can_fetch() && !cursor.is_over_share {
                self.brokers.interrupt_long_poll(node, now + MAX_START_DELAY);
            }
            self.validations.start_if_required(id, cursor);
        }
        self.brokers.remove_unused();
        if let Some(next_scan_at) = next_scan_at {
            self.cursors.schedule_scan(next_scan_at);
        }
    }
}
