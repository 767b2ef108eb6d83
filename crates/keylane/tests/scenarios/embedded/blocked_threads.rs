//! The control plane never waits for user code. These tests need real threads, and therefore real time and sockets.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};

use keylane::{Exhausted, Retry};
use parking_lot::Mutex;

use crate::support::*;

const RECORD_COUNT: usize = 10_000;
/// A task that has run this many consecutive immediate calls has claimed further records.
const MIN_STREAK_LENGTH: usize = 16;

/// Chooses two calls to block: one in the middle of a streak of immediate calls, and the last call to start.
#[derive(Default)]
struct BlockingCalls {
    streak: TaskStreak,
    call_count: AtomicUsize,
    blocked_offsets: Mutex<Vec<i64>>,
}

impl BlockingCalls {
    fn should_block(&self, offset: i64) -> bool {
        let is_in_streak = self.streak.record_call() >= MIN_STREAK_LENGTH;
        let remaining_count = RECORD_COUNT - 1 - self.call_count.fetch_add(1, Ordering::SeqCst);
        let mut blocked_offsets = self.blocked_offsets.lock();
        let is_first = blocked_offsets.is_empty() && is_in_streak && (1000..9000).contains(&remaining_count);
        let should_block = is_first || remaining_count == 0;
        if should_block {
            blocked_offsets.push(offset);
        }
        should_block
    }
}

#[tokio::test]
async fn heartbeats_commits_and_shutdown_proceed_while_handlers_block_all_threads() {
    let (kafka, journal) = (create_socket_cluster(1).await, Journal::default());
    kafka.send_numbers(RECORD_COUNT, RECORD_COUNT).await;
    let (blocking_calls, release) = (Arc::new(BlockingCalls::default()), Arc::new(Barrier::new(3)));
    let (handler_calls, handler_release) = (blocking_calls.clone(), release.clone());
    let handler = make_journaled_handler(move |record| {
        if handler_calls.should_block(record.offset()) {
            handler_release.wait();
            return std::future::ready(Err("returned after the shutdown".into()));
        }
        std::future::ready(Ok(()))
    });
    let listener = kafka.make_listener().set("session.timeout.ms", "2000");
    let app = kafka.make_app(journal.clone()).shutdown_timeout(ms(5000)).listen(listener, handler);
    let (control, target) = (app.control(), kafka.make_target());
    // `App::run` is polled by a third thread, so it can return while both worker threads are blocked.
    let app_thread = std::thread::spawn(move || {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        let report = runtime.block_on(app.run(target, std::future::pending::<()>()));
        runtime.shutdown_background();
        report.unwrap()
    });

    // This includes the records that the first blocked task had claimed, so another task has run those.
    journal.wait_for_handled_count(RECORD_COUNT - 2).await;
    wait_until("a call has been blocked for longer than the session timeout", async || {
        control.status().listeners[0].blocked_ms > 3000
    })
    .await;
    let blocked_offsets = blocking_calls.blocked_offsets.lock().clone();
    assert_eq!(blocked_offsets.len(), 2, "no task ran {MIN_STREAK_LENGTH} consecutive calls");
    assert_eq!((journal.get_running_count(), control.status().listeners[0].rebalances), (2, 1));
    assert_eq!(kafka.fetch_committed_offset(0).await, blocked_offsets.into_iter().min());

    control.stop();
    wait_until("the app has stopped", async || app_thread.is_finished()).await;
    let report = app_thread.join().unwrap();
    assert_eq!((report.cut_off, &report.uncommitted[..]), (2, &[][..]));
    release.wait();

    wait_until("the blocked calls have returned", async || journal.get_running_count() == 0).await;
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), make_immediate_handler());
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn app_exits_only_after_on_failure_has_run_for_the_fatal_failure() {
    let kafka = create_socket_cluster(1).await;
    kafka.send_numbers(1, 1).await;
    let listener = kafka.make_listener().retry(Retry::attempts(1)).on_exhausted(Exhausted::Stop);
    let hook_completed = Flag::default();
    let hook_flag = hook_completed.clone();
    let app = kafka.make_app(Journal::default()).listen(listener, make_failing_handler(|_| true));
    let app = app.on_failure(move |_, _, _| {
        // `block_in_place` moves this thread's other tasks, including the broker's, to another thread.
        tokio::task::block_in_place(|| std::thread::sleep(ms(300)));
        hook_flag.set();
    });
    app.run(kafka.make_target(), std::future::pending::<()>()).await.unwrap_err();
    assert!(hook_completed.is_set());
}
