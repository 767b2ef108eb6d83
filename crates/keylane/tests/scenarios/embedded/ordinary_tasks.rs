//! A handler call behaves like a task from `tokio::spawn`, on a multi-thread runtime and with every kind of handler.
//!
//! Each test starts with many immediate calls, after which a worker claims several records at a time.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use futures_util::FutureExt;
use keylane::status::Histogram;
use keylane::{Failure, Listener, Record, Retry};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{Barrier, Semaphore};
use tokio::task::{self, block_in_place};
use tokio::time::sleep;

use crate::support::*;

/// The number of records at the start of the partition whose calls complete immediately.
const IMMEDIATE_COUNT: usize = 2000;
const THREAD_COUNT: usize = 2;

/// An app on a runtime of its own, and a partition in which every record has a different key.
struct Fixture {
    kafka: Cluster,
    journal: Journal,
    app: Instance,
    runtime: AppRuntime,
}

impl Fixture {
    /// Sends `IMMEDIATE_COUNT + record_count` records. `handle` gets the last `record_count`, each with its index
    /// among those.
    async fn start<Fut>(
        kind: HandlerKind,
        record_count: usize,
        configure_listener: impl FnOnce(Listener) -> Listener,
        handle: impl Fn(usize, Record<String>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        println!("handler kind: {kind:?}");
        let kafka = create_socket_cluster(1).await;
        kafka.send_numbers(IMMEDIATE_COUNT + record_count, usize::MAX).await;
        let journal = Journal::default();
        let listener = configure_listener(kafka.make_listener().timeout(ms(3_600_000)));
        let app = kind.add_listener(kafka.make_app(journal.clone()), listener, move |record| {
            let index = (record.offset() as usize).checked_sub(IMMEDIATE_COUNT);
            let call = index.map(|index| handle(index, record));
            async move {
                match call {
                    Some(call) => call.await,
                    None => Ok(()),
                }
            }
        });
        let runtime = AppRuntime::new(THREAD_COUNT);
        let app = runtime.start_app(&kafka, app);
        Self { kafka, journal, app, runtime }
    }

    fn get_call_counts(&self, indexes: Range<usize>) -> Vec<u32> {
        indexes.map(|index| self.journal.get_call_count((0, (IMMEDIATE_COUNT + index) as i64))).collect()
    }

    /// Waits until exactly `handled_count` of the test's records have succeeded and `running_count` calls are running.
    async fn wait_for_counts(&self, handled_count: usize, running_count: usize) {
        wait_until(&format!("{handled_count} records are handled and {running_count} are running"), async || {
            self.journal.get_handled_count() == IMMEDIATE_COUNT + handled_count
                && self.journal.get_running_count() == running_count
        })
        .await;
    }

    fn set_concurrency(&self, concurrency: usize) {
        self.app.control.listeners()[0].set_concurrency(concurrency).unwrap();
    }

    /// Waits for all records, stops the app, and returns the records that succeeded more than once.
    async fn finish_allowing_duplicates(self) -> Vec<RecordId> {
        self.kafka.wait_for_zero_lag().await;
        self.app.stop_cleanly().await;
        self.journal.assert_handled_at_least_once(&self.kafka.list_produced())
    }

    async fn finish(self) {
        assert_eq!(self.finish_allowing_duplicates().await, []);
    }
}

/// Blocks a thread on a standard channel, without telling tokio.
struct ThreadBlocker {
    receiver: Mutex<mpsc::Receiver<()>>,
    is_blocked: Flag,
}

impl ThreadBlocker {
    /// Dropping the sender unblocks the thread.
    fn new() -> (Arc<Self>, mpsc::Sender<()>) {
        let (sender, receiver) = mpsc::channel();
        (Arc::new(Self { receiver: Mutex::new(receiver), is_blocked: Flag::default() }), sender)
    }

    fn block_thread(&self) {
        self.is_blocked.set();
        self.receiver.lock().recv().unwrap_err();
    }

    async fn wait_until_blocked(&self) {
        wait_until("the call has blocked its thread", async || self.is_blocked.is_set()).await;
    }
}

/// Starts an app whose calls each wait for one permit of the returned semaphore.
async fn start_gated_app(kind: HandlerKind, record_count: usize, concurrency: usize) -> (Fixture, Arc<Semaphore>) {
    let gate = Arc::new(Semaphore::new(0));
    let handler_gate = gate.clone();
    let handle = move |_, _| {
        let gate = handler_gate.clone();
        async move {
            gate.acquire().await?.forget();
            Ok(())
        }
    };
    (Fixture::start(kind, record_count, |listener| listener.concurrency(concurrency), handle).await, gate)
}

#[tokio::test]
async fn block_in_place_does_not_suspend_calls_that_hold_a_shared_semaphore() {
    for kind in HandlerKind::ALL {
        let semaphore = Arc::new(Semaphore::new(4));
        let handle = move |_, _| {
            let semaphore = semaphore.clone();
            async move {
                let use_permit = async || {
                    let _permit = semaphore.acquire().await.unwrap();
                    sleep(ms(1)).await;
                };
                use_permit().await;
                block_in_place(|| Handle::current().block_on(use_permit()));
                Ok(())
            }
        };
        Fixture::start(kind, 320, |listener| listener, handle).await.finish().await;
    }
}

#[tokio::test]
async fn call_that_blocks_its_thread_delays_no_call_of_another_lane() {
    const RECORD_COUNT: usize = 500;
    const BLOCKING_INDEX: usize = 16;
    for kind in HandlerKind::ALL {
        let (blocker, unblock) = ThreadBlocker::new();
        let release = Flag::default();
        let (handler_blocker, handler_release) = (blocker.clone(), release.clone());
        // The calls before the blocking one are waiting when it blocks, and those after it have not started.
        let handle = move |index, _| {
            let (blocker, release) = (handler_blocker.clone(), handler_release.clone());
            async move {
                if index < BLOCKING_INDEX {
                    release.wait_until_set().await;
                } else if index == BLOCKING_INDEX {
                    blocker.block_thread();
                }
                Ok(())
            }
        };
        let fixture = Fixture::start(kind, RECORD_COUNT, |listener| listener, handle).await;
        blocker.wait_until_blocked().await;
        release.set();
        fixture.wait_for_counts(RECORD_COUNT - 1, 1).await;
        drop(unblock);
        fixture.finish().await;
    }
}

#[tokio::test]
async fn call_that_blocks_its_thread_does_not_delay_the_timeout_of_another_call() {
    const HANGING_COUNT: usize = 16;
    for kind in HandlerKind::ALL {
        let (blocker, unblock) = ThreadBlocker::new();
        let recovered = Flag::default();
        let (handler_blocker, handler_recovered) = (blocker.clone(), recovered.clone());
        let handle = move |index, _| {
            let (blocker, recovered) = (handler_blocker.clone(), handler_recovered.clone());
            async move {
                if index == HANGING_COUNT {
                    blocker.block_thread();
                } else if !recovered.is_set() {
                    std::future::pending::<()>().await;
                }
                Ok(())
            }
        };
        let retry = Retry::attempts(u32::MAX).backoff(ms(1)).multiplier(1.0);
        let configure = |listener: Listener| listener.timeout(ms(100)).retry(retry).outage_breaker(false);
        let fixture = Fixture::start(kind, HANGING_COUNT + 1, configure, handle).await;
        blocker.wait_until_blocked().await;
        fixture.runtime.wake_idle_thread();

        // A hanging call ends only by its timeout, so two more calls of a record prove a timeout during the block.
        let initial_counts = fixture.get_call_counts(0..HANGING_COUNT);
        wait_until("every hanging call has timed out and been retried", async || {
            let counts = fixture.get_call_counts(0..HANGING_COUNT);
            counts.iter().zip(&initial_counts).all(|(count, initial_count)| *count >= initial_count + 2)
        })
        .await;
        recovered.set();
        drop(unblock);
        // Any call that exceeded the short timeout may have been retried after it had succeeded.
        fixture.finish_allowing_duplicates().await;
    }
}

#[tokio::test]
async fn concurrent_calls_have_distinct_and_stable_task_ids() {
    const CALL_COUNT: usize = 32;
    for kind in HandlerKind::ALL {
        let barrier = Arc::new(Barrier::new(CALL_COUNT));
        let id_pairs = Arc::new(Mutex::new(Vec::new()));
        let handler_id_pairs = id_pairs.clone();
        let handle = move |_, _| {
            let (barrier, id_pairs) = (barrier.clone(), handler_id_pairs.clone());
            async move {
                let first_id = task::id();
                barrier.wait().await;
                id_pairs.lock().push((first_id, task::id()));
                Ok(())
            }
        };
        Fixture::start(kind, CALL_COUNT, |listener| listener, handle).await.finish().await;
        let id_pairs = id_pairs.lock();
        assert!(id_pairs.iter().all(|(first_id, last_id)| first_id == last_id), "{id_pairs:?}");
        assert_eq!(HashSet::<_>::from_iter(id_pairs.iter()).len(), CALL_COUNT, "{id_pairs:?}");
    }
}

#[tokio::test]
async fn task_local_is_visible_only_inside_the_scope_of_its_call() {
    const CALL_COUNT: usize = 32;
    tokio::task_local!(static RECORD_INDEX: usize);
    for kind in HandlerKind::ALL {
        let barrier = Arc::new(Barrier::new(CALL_COUNT));
        let values = Arc::new(Mutex::new(vec![None; CALL_COUNT]));
        let handler_values = values.clone();
        let handle = move |index, _| {
            let (barrier, values) = (barrier.clone(), handler_values.clone());
            async move {
                let read_value = || RECORD_INDEX.try_with(|value| *value).ok();
                let before_scope = read_value();
                let read_after_wait = async {
                    barrier.wait().await;
                    read_value()
                };
                let inside_scope = RECORD_INDEX.scope(index, read_after_wait).await;
                values.lock()[index] = Some([before_scope, inside_scope, read_value()]);
                Ok(())
            }
        };
        Fixture::start(kind, CALL_COUNT, |listener| listener, handle).await.finish().await;
        assert_eq!(*values.lock(), Vec::from_iter((0..CALL_COUNT).map(|index| Some([None, Some(index), None]))));
    }
}

#[tokio::test]
async fn loop_over_a_ready_channel_yields_by_cooperative_budget_and_times_out() {
    // More than the threads, so they all start only if each yields.
    const LOOP_COUNT: usize = 2 * THREAD_COUNT;
    for kind in HandlerKind::ALL {
        let handle = async |index, record: Record<String>| {
            if index < LOOP_COUNT && record.attempt() == 1 {
                let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
                loop {
                    sender.send(())?;
                    receiver.recv().await;
                }
            }
            Ok(())
        };
        let retry = Retry::attempts(u32::MAX).backoff(ms(1));
        let configure = |listener: Listener| listener.timeout(ms(200)).retry(retry).outage_breaker(false);
        let fixture = Fixture::start(kind, 100, configure, handle).await;
        fixture.wait_for_counts(100, 0).await;
        let call_counts = fixture.get_call_counts(0..LOOP_COUNT);
        assert!(call_counts.iter().all(|&count| count >= 2), "{call_counts:?}");
        // Any call that exceeded the short timeout may have been retried after it had succeeded.
        fixture.finish_allowing_duplicates().await;
    }
}

#[tokio::test]
async fn concurrency_limit_is_reached_and_not_exceeded_when_calls_start_to_wait() {
    const RECORD_COUNT: usize = 500;
    for kind in HandlerKind::ALL {
        for concurrency in [1, 50] {
            let (fixture, gate) = start_gated_app(kind, RECORD_COUNT, concurrency).await;
            fixture.wait_for_counts(0, concurrency).await;
            gate.add_permits(200);
            fixture.wait_for_counts(200, concurrency).await;
            gate.add_permits(RECORD_COUNT);
            let journal = fixture.journal.clone();
            fixture.finish().await;
            assert_eq!(journal.get_max_running_count(), concurrency);
        }
    }
}

#[tokio::test]
async fn set_concurrency_raises_and_lowers_the_limit_while_calls_are_running() {
    const RECORD_COUNT: usize = 500;
    for kind in HandlerKind::ALL {
        let (fixture, gate) = start_gated_app(kind, RECORD_COUNT, 4).await;
        fixture.wait_for_counts(0, 4).await;
        let mut handled_count = 0;
        for concurrency in [32, 8, 1, 20] {
            // Every running call is waiting at the gate, so none starts between these two lines.
            fixture.journal.reset_max_running_count();
            fixture.set_concurrency(concurrency);
            gate.add_permits(100);
            handled_count += 100;
            fixture.wait_for_counts(handled_count, concurrency).await;
            assert_eq!(fixture.journal.get_max_running_count(), concurrency);
        }
        gate.add_permits(RECORD_COUNT);
        fixture.finish().await;
    }
}

#[tokio::test]
async fn each_call_starts_with_a_full_cooperative_budget() {
    for kind in HandlerKind::ALL {
        let handle = |_, _| async {
            let mutex = tokio::sync::Mutex::new(());
            // Without budget, even an uncontended lock is pending.
            assert!((0..100).all(|_| mutex.lock().now_or_never().is_some()));
            Ok(())
        };
        let fixture = Fixture::start(kind, 500, |listener| listener, handle).await;
        fixture.wait_for_counts(500, 0).await;
        assert_eq!(fixture.get_call_counts(0..500), [1; 500]);
        fixture.finish().await;
    }
}

#[tokio::test]
async fn blocked_thread_does_not_hold_the_last_free_worker() {
    let (blocker, unblock) = ThreadBlocker::new();
    let handle = move |index, _| {
        let blocker = blocker.clone();
        async move {
            match index {
                0..20 => sleep(ms(3)).await,
                20 => blocker.block_thread(),
                _ => {}
            }
            Ok(())
        }
    };
    let fixture = Fixture::start(HandlerKind::Each, 20, |listener| listener.concurrency(2), handle).await;
    fixture.wait_for_counts(20, 0).await;
    fixture.kafka.send_numbers(10, usize::MAX).await;
    fixture.wait_for_counts(29, 1).await;
    drop(unblock);
    fixture.finish().await;
}

#[tokio::test]
async fn slow_call_among_immediate_calls_is_timed_from_its_start() {
    let handle = |index, record: Record<String>| async move {
        if index == 333 && record.attempt() == 1 {
            // Neither part alone reaches the timeout.
            block_in_place(|| std::thread::sleep(ms(2000)));
            sleep(ms(2000)).await;
        } else if index == 333 {
            block_in_place(|| std::thread::sleep(ms(1500)));
        }
        Ok(())
    };
    let configure = |listener: Listener| listener.timeout(ms(2500)).retry(make_fast_retry());
    let fixture = Fixture::start(HandlerKind::Each, 500, configure, handle).await;
    fixture.kafka.wait_for_zero_lag().await;
    assert_eq!(fixture.get_call_counts(333..334), [2]);
    let counts = fixture.app.control.status().listeners[0].handler_time.counts;
    let first_slow_bucket = Histogram::BOUNDS_SECONDS.partition_point(|&bound| bound <= 1.0);
    assert_eq!(counts[first_slow_bucket..].iter().sum::<u64>(), 2, "{counts:?}");
    fixture.finish().await;
}

#[tokio::test]
async fn only_worker_of_a_thread_yields_between_slow_calls() {
    let kafka = create_socket_cluster(1).await;
    kafka.send_numbers(20, usize::MAX).await;
    let (journal, unrun_task_count) = (Journal::default(), Arc::new(AtomicUsize::new(0)));
    let handler = make_journaled_handler(move |_| {
        let unrun_task_count = unrun_task_count.clone();
        async move {
            assert!(unrun_task_count.fetch_add(1, Ordering::SeqCst) < 3, "the worker has starved other tasks");
            tokio::spawn(async move { unrun_task_count.fetch_sub(1, Ordering::SeqCst) });
            std::thread::sleep(ms(10));
            Ok(())
        }
    });
    let runtime = AppRuntime::new(1);
    let app = kafka.make_app(journal.clone()).listen(kafka.make_listener().concurrency(1), handler);
    let app = runtime.start_app(&kafka, app);
    journal.wait_for_handled_count(20).await;
    assert_eq!(app.stop_cleanly().await.retried, 0);
}
