//! The records of a run, and handlers that complete immediately, yield, sleep, fail, panic and hang.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use fastrand::Rng;
use keylane::testing::broker::Broker;
use keylane::{Ack, App, Bytes, Failure, Listener, Raw, TopicPartition, batch, each, manual};
use keylane_test_support::ms;
use keylane_wire::{BatchBuilder, Compression, ProducerInfo};
use parking_lot::Mutex;
use tokio::task::yield_now;
use tokio::time::sleep;

use crate::journal::{Event, Hook, InjectedPanic, RecordId, log_event};
use crate::plan::{CallMix, HandlerKind, Plan, TOPIC, choose};

const POISON: u8 = b'!';
/// Far in the future, so that no record approaches its retention time.
const TIMESTAMP_MS: i64 = 1 << 43;

type Record = keylane::Record<Option<Bytes>>;

/// Writes a few batches, with a hot key, keyless records, and the gaps that compaction leaves.
pub(crate) fn produce_batches(broker: &Broker, plan: &Plan, partition: i32, random: &mut Rng) {
    for _ in 0..random.u8(1..=5) {
        let (mut batch, mut offset) = (BatchBuilder::new(), broker.end_offset(TOPIC, partition));
        for _ in 0..random.u8(1..=10) {
            let key = match random.u8(..10) {
                0 => None,
                1..4 => Some("hot".to_owned()),
                _ => Some(format!("k{}", random.u32(..plan.key_count))),
            };
            let is_poison = random.u32(..1000) < plan.poison_per_thousand;
            let value = vec![if is_poison { POISON } else { b'.' }; random.usize(1..=plan.value_bytes)];
            batch.append(TIMESTAMP_MS, key.as_deref().map(str::as_bytes), Some(&value), &[]);
            log_event(Event::Produced { partition, offset, key, is_poison });
            offset += 1;
            if random.u8(..20) == 0 {
                batch.skip_offset();
                offset += 1;
            }
        }
        let compression = choose(random, &[Compression::None, Compression::None, Compression::Snappy]);
        broker.append(TOPIC, partition, batch.finish(ProducerInfo::NONE, compression).unwrap());
    }
}

/// The simulated dependency that the handlers of all instances call.
pub(crate) struct Downstream {
    random: Mutex<Rng>,
    next_call_id: AtomicU64,
    /// Calls of a `manual` handler that another task will acknowledge, by call id.
    pending_acks: Mutex<BTreeMap<u64, (Call, Ack)>>,
    call_faults_per_thousand: u32,
    call_mix: CallMix,
    pub is_down: AtomicBool,
    pub are_call_faults_disabled: AtomicBool,
    /// Whether poison records succeed.
    pub accepts_poison: AtomicBool,
    /// Whether every call and hook succeeds immediately, so that only keylane can cause a delay.
    pub is_immediate: AtomicBool,
}

impl Downstream {
    pub(crate) fn new(plan: &Plan, random: Rng) -> Arc<Self> {
        Arc::new(Self {
            random: Mutex::new(random),
            next_call_id: AtomicU64::new(0),
            pending_acks: Mutex::default(),
            call_faults_per_thousand: plan.call_faults_per_thousand,
            call_mix: plan.call_mix,
            is_down: false.into(),
            are_call_faults_disabled: false.into(),
            accepts_poison: false.into(),
            is_immediate: false.into(),
        })
    }

    fn choose_randomly<T: Copy>(&self, choices: &[T]) -> T {
        choose(&mut self.random.lock(), choices)
    }

    async fn sleep_random_time(&self, choices_ms: &[u64]) {
        let duration = ms(self.choose_randomly(choices_ms));
        if !duration.is_zero() && !self.is_immediate.load(Ordering::Relaxed) {
            sleep(duration).await;
        }
    }

    /// Returns immediately, yields or sleeps, in the proportions of `call_mix`.
    async fn simulate_call_latency(&self) {
        let immediate_percent = match self.call_mix {
            CallMix::MostlyWaiting => 30,
            CallMix::MostlyImmediate => 95,
        };
        if self.is_immediate.load(Ordering::Relaxed) || self.random.lock().u8(..100) < immediate_percent {
            return;
        }
        match self.choose_randomly(&[0, 0, 0, 0, 0, 1, 2]) {
            0 => self.sleep_random_time(&[1, 5, 20, 50, 50, 400]).await,
            yield_count => {
                for _ in 0..yield_count {
                    yield_now().await;
                }
            }
        }
    }

    fn draw_call_fault(&self) -> bool {
        let is_reliable =
            self.are_call_faults_disabled.load(Ordering::Relaxed) || self.is_immediate.load(Ordering::Relaxed);
        !is_reliable && self.random.lock().u32(..1000) < self.call_faults_per_thousand
    }

    fn get_result(&self, record: &Record) -> Result<(), Failure> {
        let is_poison = record.value.as_ref().is_some_and(|value| value[0] == POISON);
        if self.is_immediate.load(Ordering::Relaxed) {
            Ok(())
        } else if self.is_down.load(Ordering::Relaxed) {
            Err(Failure::retry("the downstream is unavailable"))
        } else if is_poison && !self.accepts_poison.load(Ordering::Relaxed) {
            Err(if record.offset() % 2 == 0 { Failure::permanent("poison") } else { Failure::retry("poison") })
        } else if self.draw_call_fault() {
            Err(Failure::retry("injected failure"))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone)]
pub(crate) struct State {
    pub instance: usize,
    pub downstream: Arc<Downstream>,
}

/// A running call, which journals its end.
struct Call {
    id: u64,
    handled: Option<Vec<RecordId>>,
}

impl Call {
    fn finish(mut self, handled: impl IntoIterator<Item = RecordId>) {
        self.handled = Some(handled.into_iter().collect());
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let call = self.id;
        log_event(
            self.handled.take().map_or(Event::CallDropped { call }, |handled| Event::CallReturned { call, handled }),
        );
    }
}

/// Journals an event when it is dropped, so also when a future is cancelled.
struct LogOnDrop(Event);

impl Drop for LogOnDrop {
    fn drop(&mut self) {
        log_event(self.0.clone());
    }
}

fn get_record_id(record: &Record) -> RecordId {
    (record.partition(), record.offset())
}

impl State {
    /// Journals a partition hook that takes a random time, sometimes longer than its deadline.
    pub(crate) async fn run_hook(self, hook: Hook, partitions: Vec<TopicPartition>) {
        let (instance, partitions) =
            (self.instance, Vec::from_iter(partitions.iter().map(|partition| partition.partition)));
        log_event(Event::HookStarted { instance, hook, partitions: partitions.clone() });
        let _end = LogOnDrop(Event::HookEnded { instance, hook, partitions });
        self.downstream.sleep_random_time(&[0, 0, 0, 1, 40, 80, 300, 1500]).await;
    }

    /// Starts a call and waits for a random duration. It may panic or hang instead of returning.
    async fn start_call(&self, records: &[Record]) -> Call {
        let downstream = &self.downstream;
        // A manual call ends when its ack becomes stale, even if the acknowledging task has not been polled since.
        downstream.pending_acks.lock().retain(|_, (_, ack)| !ack.is_stale());
        let call = Call { id: downstream.next_call_id.fetch_add(1, Ordering::Relaxed), handled: None };
        log_event(Event::CallStarted {
            instance: self.instance,
            call: call.id,
            records: records.iter().map(get_record_id).collect(),
        });
        downstream.simulate_call_latency().await;
        if downstream.draw_call_fault() {
            if downstream.choose_randomly(&[true, false]) {
                call.finish([]);
                std::panic::panic_any(InjectedPanic);
            }
            std::future::pending::<()>().await;
        }
        call
    }
}

async fn handle_record(state: State, record: Record) -> Result<(), Failure> {
    handle_whole_batch(state, vec![record]).await
}

async fn handle_whole_batch(state: State, records: Vec<Record>) -> Result<(), Failure> {
    let call = state.start_call(&records).await;
    let result = records.iter().try_for_each(|record| state.downstream.get_result(record));
    call.finish(records.iter().filter(|_| result.is_ok()).map(get_record_id));
    result
}

async fn handle_batch(state: State, records: Vec<Record>) -> Vec<Result<(), Failure>> {
    let call = state.start_call(&records).await;
    let results: Vec<_> = records.iter().map(|record| state.downstream.get_result(record)).collect();
    call.finish(
        records.iter().zip(&results).filter(|(_, result)| result.is_ok()).map(|(record, _)| get_record_id(record)),
    );
    results
}

async fn handle_manually(state: State, record: Record, ack: Ack) -> Result<(), Failure> {
    let call = state.start_call(std::slice::from_ref(&record)).await;
    let id = call.id;
    state.downstream.pending_acks.lock().insert(id, (call, ack));
    tokio::spawn(async move {
        let Some((call, ack)) = state.downstream.pending_acks.lock().remove(&id) else { return };
        let (ack_result, handled) = match state.downstream.get_result(&record) {
            Ok(()) => (ack.done(), Some(get_record_id(&record))),
            Err(failure) if state.downstream.choose_randomly(&[true, false]) => (ack.fail(failure), None),
            Err(_) => (Ok(()), None),
        };
        if ack_result.is_ok() {
            call.finish(handled);
        }
    });
    Ok(())
}

pub(crate) fn add_listener(app: App<State>, listener: Listener, handler_kind: HandlerKind) -> App<State> {
    match handler_kind {
        HandlerKind::Each => app.listen(listener, each(Raw, handle_record)),
        HandlerKind::Manual => app.listen(listener, manual(Raw, handle_manually)),
        HandlerKind::Batch => app.listen(listener, batch(Raw, handle_batch).max_records(8)),
        HandlerKind::WholeBatch => app.listen(listener, batch(Raw, handle_whole_batch).max_records(8)),
    }
}
