//! The demo's orders, their handler, and the handler's own log of its calls. Nothing here reads keylane's counters.

use std::sync::Arc;
use std::time::Duration;

use keylane::{Failure, Record};
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

pub(super) const ORDER_COUNT: usize = 24_000;
pub(super) const CUSTOMER_COUNT: usize = 2_000;
pub(super) const PARTITION_COUNT: usize = 3;
pub(super) const HANDLER_MILLIS: std::ops::RangeInclusive<u64> = 20..=100;
/// One order in this many fails on its first attempt.
pub(super) const TRANSIENT_FAILURE_PERIOD: usize = 47;
const POISON_ID: usize = ORDER_COUNT / 4;

/// Order `id` belongs to customer `id % CUSTOMERS`, and follows that customer's order `id - CUSTOMERS`.
#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) id: usize,
    quantity: i32,
}

impl Order {
    pub(super) fn new(id: usize) -> Self {
        Self { id, quantity: if id == POISON_ID { -1 } else { 1 } }
    }

    pub(super) fn format_customer_key(&self) -> String {
        format!("customer-{}", self.id % CUSTOMER_COUNT)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum OrderState {
    Waiting,
    Running,
    Handled,
    Rejected,
}

pub(super) struct CallLog {
    states: Vec<OrderState>,
    dead_letters: Vec<usize>,
    /// The total handler time of each partition, which is how long a sequential consumer would take.
    busy_durations: [Duration; PARTITION_COUNT],
    first_call_at: Option<Instant>,
    last_return_at: Option<Instant>,
    pub(super) running: usize,
    pub(super) handled: usize,
    pub(super) rejected: usize,
    pub(super) retried: usize,
    pub(super) repeated: usize,
    pub(super) out_of_order: usize,
}

impl Default for CallLog {
    fn default() -> Self {
        Self {
            states: vec![OrderState::Waiting; ORDER_COUNT],
            dead_letters: Vec::new(),
            busy_durations: [Duration::ZERO; PARTITION_COUNT],
            first_call_at: None,
            last_return_at: None,
            running: 0,
            handled: 0,
            rejected: 0,
            retried: 0,
            repeated: 0,
            out_of_order: 0,
        }
    }
}

impl CallLog {
    fn record_call_start(&mut self, id: usize) {
        let previous = id.checked_sub(CUSTOMER_COUNT).map(|previous| self.states[previous]);
        self.out_of_order += usize::from(matches!(previous, Some(OrderState::Waiting | OrderState::Running)));
        self.repeated += usize::from(self.states[id] != OrderState::Waiting);
        self.states[id] = OrderState::Running;
        self.running += 1;
        self.first_call_at.get_or_insert_with(Instant::now);
    }

    fn record_call_end(&mut self, id: usize, state: OrderState, partition: usize, duration: Duration) {
        self.states[id] = state;
        match state {
            OrderState::Handled => self.handled += 1,
            OrderState::Rejected => self.rejected += 1,
            OrderState::Waiting | OrderState::Running => self.retried += 1,
        }
        self.running -= 1;
        self.busy_durations[partition % PARTITION_COUNT] += duration;
        self.last_return_at = Some(Instant::now());
    }

    pub(super) fn count_finished(&self) -> usize {
        self.handled + self.rejected
    }

    pub(super) fn count_dead_lettered(&self) -> usize {
        self.dead_letters.len()
    }

    /// Orders that were neither handled nor found in the dead-letter topic.
    pub(super) fn count_lost(&self) -> usize {
        (0..ORDER_COUNT).filter(|id| self.states[*id] != OrderState::Handled && !self.dead_letters.contains(id)).count()
    }

    pub(super) fn get_duration(&self) -> Duration {
        self.last_return_at.zip(self.first_call_at).map(|(last, first)| last - first).unwrap_or_default()
    }

    /// How long the same calls would take, one at a time in each partition.
    pub(super) fn get_serial_duration(&self) -> Duration {
        self.busy_durations.into_iter().max().unwrap_or_default()
    }
}

/// The state that all instances of the app share.
#[derive(Clone, Default)]
pub(super) struct Shop(Arc<Mutex<CallLog>>);

impl Shop {
    pub(super) fn lock_call_log(&self) -> MutexGuard<'_, CallLog> {
        self.0.lock()
    }
}

/// Simulates a call to a slow service that sometimes fails.
pub(super) async fn reserve_stock(shop: Shop, record: Record<Order>) -> Result<(), Failure> {
    let Order { id, quantity } = record.value;
    if id >= ORDER_COUNT {
        return Err(Failure::permanent("the demo did not send this order"));
    }
    let started = Instant::now();
    shop.lock_call_log().record_call_start(id);
    tokio::time::sleep(Duration::from_millis(fastrand::u64(HANDLER_MILLIS))).await;
    let (state, result) = if quantity < 1 {
        (OrderState::Rejected, Err(Failure::permanent(format!("order {id} asks for {quantity} items"))))
    } else if id % TRANSIENT_FAILURE_PERIOD == 0 && record.attempt() == 1 {
        (OrderState::Waiting, Err(Failure::retry("the warehouse is busy")))
    } else {
        (OrderState::Handled, Ok(()))
    };
    shop.lock_call_log().record_call_end(id, state, record.partition() as usize, started.elapsed());
    result
}

pub(super) async fn record_dead_letter(shop: Shop, record: Record<Order>) -> Result<(), Failure> {
    shop.lock_call_log().dead_letters.push(record.value.id);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn call_log_detects_duplicates_reordering_and_loss() {
        let mut call_log = CallLog::default();
        for id in [0, 0, CUSTOMER_COUNT + 1] {
            call_log.record_call_start(id);
            call_log.record_call_end(id, OrderState::Handled, 0, Duration::ZERO);
        }
        call_log.dead_letters.push(5);
        assert_eq!((call_log.repeated, call_log.out_of_order, call_log.count_lost()), (1, 1, ORDER_COUNT - 3));
    }
}
