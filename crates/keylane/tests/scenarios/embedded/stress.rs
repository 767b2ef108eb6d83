//! The guarantees on real threads, with every kind of call, while random control operations and rebalances occur.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use keylane::{Failure, ListenerControl, Record, Retry, SeekTo};
use tokio::task::{block_in_place, yield_now};
use tokio::time::sleep;

use crate::support::*;

const PARTITION_COUNT: i32 = 4;
/// The only partition that is seeked, and therefore the only one in which duplicates are allowed.
const SEEK_PARTITION: i32 = 0;
const ROUND_COUNT: usize = 4;
const STEPS_PER_PHASE: usize = 8;
const RECORDS_PER_STEP: usize = 400;
const MAX_CONCURRENCY: usize = 32;
const SECOND_MEMBER_CONCURRENCY: usize = 5;

/// Counts the running calls of one instance.
#[derive(Default)]
struct CallCounter {
    running_count: AtomicUsize,
    max_running_count: AtomicUsize,
}

impl CallCounter {
    async fn count_call<T>(&self, call: impl Future<Output = T>) -> T {
        let running_count = self.running_count.fetch_add(1, Ordering::SeqCst) + 1;
        self.max_running_count.fetch_max(running_count, Ordering::SeqCst);
        // No call is cancelled in this test, so the decrement always runs.
        let result = call.await;
        self.running_count.fetch_sub(1, Ordering::SeqCst);
        result
    }
}

/// Alternates between ranges of offsets in which all calls are immediate, and ranges in which they are mixed.
async fn handle_record(record: Record<String>) -> Result<(), Failure> {
    if record.offset() % 1000 < 600 {
        return Ok(());
    }
    match fastrand::u8(..100) {
        0..2 => std::thread::sleep(Duration::from_micros(fastrand::u64(..3000))),
        2 => block_in_place(|| std::thread::sleep(ms(1))),
        3..6 => return Err("transient".into()),
        6..14 => sleep(ms(1)).await,
        14..50 => yield_now().await,
        _ => {}
    }
    Ok(())
}

struct Member {
    app: Instance,
    control: ListenerControl,
    counter: Arc<CallCounter>,
    partition_lost: Flag,
    max_concurrency: usize,
}

impl Member {
    async fn stop(self) {
        self.app.stop_cleanly().await;
        assert!(!self.partition_lost.is_set(), "the member lost a partition, as when its session expires");
        let max_running_count = self.counter.max_running_count.load(Ordering::SeqCst);
        assert!(max_running_count <= self.max_concurrency, "{max_running_count} calls ran concurrently");
    }
}

struct StressTest {
    kind: HandlerKind,
    kafka: Cluster,
    journal: Journal,
    runtime: AppRuntime,
    random: Rng,
}

impl StressTest {
    fn start_member(&self, concurrency: usize) -> Member {
        let retry = Retry::attempts(u32::MAX).backoff(ms(1)).multiplier(1.0);
        let listener = self.kafka.make_listener().concurrency(concurrency).retry(retry).outage_breaker(false);
        let counter = Arc::new(CallCounter::default());
        let handler_counter = counter.clone();
        let app = self.kafka.make_app(self.journal.clone()).set("heartbeat.interval.ms", "50");
        let app = self.kind.add_listener(app, listener, move |record| {
            let counter = handler_counter.clone();
            async move { counter.count_call(handle_record(record)).await }
        });
        let partition_lost = Flag::default();
        let hook_flag = partition_lost.clone();
        let app = app.on_lost(move |_, _| {
            hook_flag.set();
            async {}
        });
        let control = app.control().listeners().remove(0);
        Member {
            app: self.runtime.start_app(&self.kafka, app),
            control,
            counter,
            partition_lost,
            max_concurrency: concurrency,
        }
    }

    /// Sends records of which 30% have one of three hot keys.
    async fn send_records(&mut self) {
        let records = (0..RECORDS_PER_STEP).map(|_| {
            let key_count = if self.random.u8(..10) < 3 { 3 } else { 1000 };
            self.kafka.make_record().key(format!("k{}", self.random.u32(..key_count))).value("v")
        });
        self.kafka.send_records(records).await;
    }

    /// Sends records and applies a random control operation to `member`, `STEPS_PER_PHASE` times.
    async fn run_random_steps(&mut self, member: &Member) {
        let control = &member.control;
        for _ in 0..STEPS_PER_PHASE {
            self.send_records().await;
            let delay = ms(self.random.u64(..10));
            match self.random.u8(..4) {
                0 => {
                    control.pause();
                    sleep(delay).await;
                    control.resume();
                }
                1 => {
                    let partition = self.kafka.get_partition(self.random.i32(0..PARTITION_COUNT));
                    control.pause_partition(partition.clone());
                    sleep(delay).await;
                    control.resume_partition(&partition);
                }
                _ => {
                    control.set_concurrency(self.random.usize(1..=member.max_concurrency)).unwrap();
                    sleep(delay).await;
                }
            }
        }
    }

    /// Seeks to the committed offset. Every record below it has finished, so the seek skips none.
    async fn seek_to_committed_offset(&self, member: &Member) {
        let offset = self.kafka.fetch_committed_offset(SEEK_PARTITION).await.unwrap();
        member.control.seek(self.kafka.get_partition(SEEK_PARTITION), SeekTo::Offset(offset)).await.unwrap();
    }
}

async fn run_stress_test(kind: HandlerKind) {
    let mut test = StressTest {
        kind,
        kafka: create_socket_cluster(PARTITION_COUNT).await,
        journal: Journal::default(),
        runtime: AppRuntime::new(4),
        random: Rng::new(),
    };
    let first_member = test.start_member(MAX_CONCURRENCY);
    for _ in 0..ROUND_COUNT {
        first_member.app.wait_for_partitions(PARTITION_COUNT as usize).await;
        test.run_random_steps(&first_member).await;
        test.seek_to_committed_offset(&first_member).await;

        let second_member = test.start_member(SECOND_MEMBER_CONCURRENCY);
        test.run_random_steps(&first_member).await;
        second_member.app.wait_for_partitions(1).await;
        test.run_random_steps(&second_member).await;
        second_member.stop().await;
    }
    test.kafka.wait_for_zero_lag().await;
    first_member.stop().await;

    let mut duplicates = test.journal.assert_handled_at_least_once(&test.kafka.list_produced());
    duplicates.retain(|&(partition, _)| partition != SEEK_PARTITION);
    assert_eq!(duplicates, [], "these records succeeded more than once without a seek");
}

#[tokio::test]
async fn each_handler_has_no_loss_duplicates_or_reordering_under_stress() {
    run_stress_test(HandlerKind::Each).await;
}

#[tokio::test]
async fn batch_handler_has_no_loss_duplicates_or_reordering_under_stress() {
    run_stress_test(HandlerKind::Batch { max_records: 8 }).await;
}

#[tokio::test]
async fn manual_handler_has_no_loss_duplicates_or_reordering_under_stress() {
    run_stress_test(HandlerKind::Manual).await;
}
