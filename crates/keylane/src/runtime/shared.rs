//! What a listener's workers and control tasks share: its settings, and the lock around its state.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keylane_client::Client;
use keylane_client::internal::{Fetcher, LogLimiter};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::effect::{ControlRequest, Effect};
use super::state::ListenerState;
use super::tasks::{Halt, TaskSpawner};
use crate::listener::Listener;
use crate::record::ListenerContext;

/// Spawns the worker with the given index.
pub(super) type SpawnWorker = Box<dyn Fn(Arc<Shared>, usize) + Send + Sync>;

pub(super) struct Shared {
    pub listener: Listener,
    pub context: Arc<ListenerContext>,
    /// Spawns on the control thread.
    pub control_tasks: TaskSpawner,
    pub user_runtime: Handle,
    pub commit_requested: Notify,
    pub timer_reset: Notify,
    state: Mutex<ListenerState>,
    /// By `ReadKind`.
    fetchers: [Fetcher; 2],
    control_requests: UnboundedSender<ControlRequest>,
    spawn_worker: SpawnWorker,
    state_changed: Notify,
    /// The number of `wait_until` calls in progress. While it is 0, an update skips the notification.
    watcher_count: AtomicUsize,
    log_limiter: Mutex<LogLimiter>,
}

impl Shared {
    pub(super) fn new(
        listener: Listener,
        context: ListenerContext,
        state: ListenerState,
        fetchers: [Fetcher; 2],
        control_tasks: TaskSpawner,
        control_requests: UnboundedSender<ControlRequest>,
        spawn_worker: SpawnWorker,
    ) -> Self {
        Self {
            listener,
            context: Arc::new(context),
            control_tasks,
            user_runtime: Handle::current(),
            spawn_worker,
            commit_requested: Notify::new(),
            timer_reset: Notify::new(),
            state: Mutex::new(state),
            fetchers,
            control_requests,
            state_changed: Notify::new(),
            watcher_count: AtomicUsize::new(0),
            log_limiter: Mutex::new(LogLimiter::new(10, Duration::from_secs(10))),
        }
    }

    pub(super) fn client(&self) -> &Client {
        &self.context.client
    }

    pub(super) fn halt(&self) -> &Halt {
        &self.control_tasks.halt
    }

    pub(super) fn read<T>(&self, query: impl FnOnce(&ListenerState) -> T) -> T {
        query(&self.state.lock())
    }

    /// Applies `change` under the lock, and then performs its effects. `change` must not run user code or block.
    pub(super) fn update<T>(self: &Arc<Self>, change: impl FnOnce(&mut ListenerState) -> T) -> T {
        self.update_at(get_now(), change)
    }

    /// As [`update`](Self::update), for a caller that has just read the clock.
    #[inline]
    pub(super) fn update_at<T>(
        self: &Arc<Self>,
        now: std::time::Instant,
        change: impl FnOnce(&mut ListenerState) -> T,
    ) -> T {
        let mut state = self.state.lock();
        state.partitions.now = state.partitions.now.max(now);
        let result = change(&mut state);
        let mut effects = state.take_effects();
        // A fetcher must get a partition's commands in order, so they are sent before another thread can create one.
        for effect in effects.extract_if(.., |effect| matches!(effect, Effect::Fetch(..))) {
            self.perform_effect(effect);
        }
        drop(state);
        for effect in effects {
            self.perform_effect(effect);
        }
        // A watcher increments the count before it takes the lock, so it is seen here if it missed this change.
        if self.watcher_count.load(Ordering::Relaxed) > 0 {
            self.state_changed.notify_waiters();
        }
        result
    }

    fn perform_effect(self: &Arc<Self>, effect: Effect) {
        match effect {
            Effect::Fetch(kind, command) => self.fetchers[kind].send(command),
            Effect::SignalDraining(partition) => partition.draining.cancel(),
            Effect::SignalClosing(partition) => partition.closing.cancel(),
            Effect::SpawnWorker(index) => (self.spawn_worker)(self.clone(), index),
            Effect::WakeWorker(waker) => waker.wake(),
            // tokio keeps the task that was woken last in a slot that only the waking thread polls, and that thread is
            // about to run calls. Spawning an empty task replaces the worker in that slot.
            Effect::ShareWokenWorker => drop(self.user_runtime.spawn(async {})),
            Effect::ResetTimer => self.timer_reset.notify_one(),
            Effect::CommitNow => self.commit_requested.notify_one(),
            Effect::Halt(error) => self.halt().fail(error),
            // The send fails only after the app has ended.
            Effect::Control(request) => drop(self.control_requests.send(*request)),
        }
    }

    /// Waits until `predicate` is true of the state.
    pub(super) async fn wait_until(&self, predicate: impl Fn(&ListenerState) -> bool) {
        self.watcher_count.fetch_add(1, Ordering::Relaxed);
        let _guard = WatcherGuard(&self.watcher_count);
        loop {
            let changed = self.state_changed.notified();
            if self.read(&predicate) {
                return;
            }
            changed.await;
        }
    }

    /// Limits the listener's repeating warnings. If one may be logged, returns the value of its `unlogged` field.
    pub(super) fn try_acquire_log_line(&self) -> Option<Option<u64>> {
        let suppressed_count = self.log_limiter.lock().try_acquire(Instant::now())?;
        Some((suppressed_count > 0).then_some(suppressed_count))
    }
}

struct WatcherGuard<'a>(&'a AtomicUsize);

impl Drop for WatcherGuard<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Reads tokio's clock, which tests can pause, as the type that the state uses.
#[inline]
pub(super) fn get_now() -> std::time::Instant {
    Instant::now().into_std()
}
