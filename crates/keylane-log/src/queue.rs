//! The process's bounded queue of log writes, and the thread that runs them. Only that thread may block on the log.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// The longest time that a flush waits.
pub const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

const MAX_QUEUED_BYTES: usize = 4 << 20;
/// An estimate of the memory that a write needs besides its text.
const WRITE_OVERHEAD_BYTES: usize = 256;

type QueuedWrite = Box<dyn FnOnce() + Send>;

struct Queue {
    writes: Vec<QueuedWrite>,
    queued_bytes: usize,
    dropped_count: u64,
    /// The part of `dropped_count` that the logging thread has not reported yet.
    unreported_count: u64,
    /// How many batches of writes the logging thread has taken, and how many of them it has completed.
    taken_batch_count: u64,
    completed_batch_count: u64,
    /// When the write in progress began.
    write_started_at: Option<Instant>,
    has_thread: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    writes: Vec::new(),
    queued_bytes: 0,
    dropped_count: 0,
    unreported_count: 0,
    taken_batch_count: 0,
    completed_batch_count: 0,
    write_started_at: None,
    has_thread: false,
});
static WRITE_QUEUED: Condvar = Condvar::new();
static BATCH_COMPLETED: Condvar = Condvar::new();

#[derive(Clone, Copy, PartialEq)]
enum ThreadRole {
    Application,
    Logging,
    Test,
}

thread_local! {
    static THREAD_ROLE: Cell<ThreadRole> = const { Cell::new(ThreadRole::Application) };
}

/// Makes the calling thread log synchronously from now on, so that a test's output is captured with that test.
pub fn set_thread_synchronous() {
    THREAD_ROLE.set(ThreadRole::Test);
}

pub(crate) fn is_test_thread() -> bool {
    THREAD_ROLE.get() == ThreadRole::Test
}

/// Runs `write`, which holds `text_bytes` of text, on the logging thread. If the queue is full, it is dropped and
/// counted.
pub fn enqueue_write(text_bytes: usize, write: impl FnOnce() + Send + 'static) {
    if THREAD_ROLE.get() != ThreadRole::Application {
        write();
        return;
    }
    let mut queue = QUEUE.lock();
    if !queue.has_thread {
        // If the spawn fails, the next write tries again.
        queue.has_thread = std::thread::Builder::new().name("keylane-log".into()).spawn(run_writes).is_ok();
    }
    if queue.queued_bytes >= MAX_QUEUED_BYTES {
        queue.dropped_count += 1;
        queue.unreported_count += 1;
        return;
    }
    queue.queued_bytes += text_bytes + WRITE_OVERHEAD_BYTES;
    queue.writes.push(Box::new(write));
    WRITE_QUEUED.notify_one();
}

/// How many log lines this process has dropped because the queue was full.
pub fn get_dropped_count() -> u64 {
    QUEUE.lock().dropped_count
}

/// Waits until keylane's log lines so far are written, for at most one second.
///
/// The time for which the current write has already been blocked counts towards that second.
pub async fn flush() {
    if !is_test_thread() && QUEUE.lock().get_last_pending_batch().is_some() {
        // It fails only if the runtime is shutting down.
        let _ = tokio::task::spawn_blocking(flush_blocking).await;
    }
}

/// As [`flush`], outside a runtime.
pub fn flush_blocking() {
    let mut queue = QUEUE.lock();
    let Some(last_batch) = queue.get_last_pending_batch() else { return };
    let deadline = queue.write_started_at.unwrap_or_else(Instant::now) + FLUSH_TIMEOUT;
    BATCH_COMPLETED.wait_while_until(&mut queue, |queue| queue.completed_batch_count < last_batch, deadline);
}

impl Queue {
    /// The number of the batch that holds the newest write, unless every write is complete.
    fn get_last_pending_batch(&self) -> Option<u64> {
        let last_batch = self.taken_batch_count + u64::from(!self.writes.is_empty());
        (last_batch > self.completed_batch_count).then_some(last_batch)
    }
}

fn run_writes() {
    THREAD_ROLE.set(ThreadRole::Logging);
    loop {
        for write in take_batch() {
            QUEUE.lock().write_started_at = Some(Instant::now());
            // The panic hook has reported a subscriber's panic, and later events may not trigger it.
            let _ = catch_unwind(AssertUnwindSafe(write));
        }
        let mut queue = QUEUE.lock();
        queue.write_started_at = None;
        queue.completed_batch_count += 1;
        BATCH_COMPLETED.notify_all();
    }
}

/// Waits for writes. Lines are dropped only behind a full queue, so their count is reported at the batch's end.
fn take_batch() -> Vec<QueuedWrite> {
    let mut queue = QUEUE.lock();
    WRITE_QUEUED.wait_while(&mut queue, |queue| queue.writes.is_empty());
    queue.queued_bytes = 0;
    queue.taken_batch_count += 1;
    let mut batch = std::mem::take(&mut queue.writes);
    let dropped_count = std::mem::take(&mut queue.unreported_count);
    if dropped_count > 0 {
        batch.push(Box::new(move || {
            crate::error!(dropped_count, "dropped log lines, because the log's destination was blocked or too slow");
        }));
    }
    batch
}
