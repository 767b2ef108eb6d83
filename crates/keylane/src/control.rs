//! The handles that control a running app and its listeners.

use std::fmt;
use std::sync::{Arc, OnceLock, Weak};

use keylane_core::TopicPartition;
use keylane_core::scheduler::OperatorAction;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::listener::Listener;
use crate::report::Report;
use crate::runtime::{Pauses, RunningListener};
use crate::seek_to::SeekTo;
use crate::status::{ListenerStatus, Phase, Status};
use crate::stop::ShutdownTokens;

/// Controls an app, from any task or thread. Get it from [`App::control`](crate::App::control) before running the app.
#[derive(Clone, Default)]
pub struct Control {
    pub(crate) shutdown: ShutdownTokens,
    /// Cancelled when the future of `App::run` completes or is dropped.
    pub(crate) ended: CancellationToken,
    pub(crate) report: Arc<OnceLock<Report>>,
    listeners: Arc<Mutex<Vec<ListenerControl>>>,
}

/// Controls one listener. Changes made before the app runs apply from its start.
#[derive(Clone)]
pub struct ListenerControl {
    name: Arc<str>,
    settings: Arc<Mutex<RuntimeSettings>>,
}

/// The settings that can change while a listener runs. Their lock is taken before the listener's own.
struct RuntimeSettings {
    concurrency: usize,
    rate: Option<f64>,
    pauses: Pauses,
    running: Weak<RunningListener>,
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Control").field("listeners", &self.listeners()).finish_non_exhaustive()
    }
}

impl fmt::Debug for ListenerControl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListenerControl").field("name", &self.name).finish_non_exhaustive()
    }
}

impl Control {
    pub(crate) fn register_listener(&self, listener: &Listener) -> ListenerControl {
        let settings = RuntimeSettings {
            concurrency: listener.concurrency,
            rate: listener.rate,
            pauses: Pauses::default(),
            running: Weak::new(),
        };
        let control = ListenerControl { name: listener.name.as_str().into(), settings: Arc::new(Mutex::new(settings)) };
        self.listeners.lock().push(control.clone());
        control
    }

    /// Begins a graceful shutdown.
    pub fn stop(&self) {
        self.shutdown.graceful.cancel();
    }

    /// Cancels running calls, commits and leaves the group immediately.
    pub fn abort(&self) {
        self.shutdown.abort.cancel();
    }

    /// Pauses every listener.
    pub fn pause(&self) {
        self.listeners().iter().for_each(ListenerControl::pause);
    }

    /// Resumes every listener.
    pub fn resume(&self) {
        self.listeners().iter().for_each(ListenerControl::resume);
    }

    /// The app's listeners, in the order in which they were added.
    pub fn listeners(&self) -> Vec<ListenerControl> {
        self.listeners.lock().clone()
    }

    /// The listener with this [name](Listener::name).
    pub fn listener(&self, name: &str) -> Option<ListenerControl> {
        self.listeners.lock().iter().find(|listener| listener.name() == name).cloned()
    }

    /// The report of an app that has run and stopped, even if [`run`](crate::App::run) returned an error.
    pub fn report(&self) -> Option<&Report> {
        self.report.get()
    }

    /// Returns a snapshot of the app. It lists no listeners before the app has started and after it has stopped.
    pub fn status(&self) -> Status {
        let controls = self.listeners();
        let listeners: Vec<_> = controls.iter().filter_map(ListenerControl::status).collect();
        let phase = if self.ended.is_cancelled() {
            Phase::Stopped
        } else if self.shutdown.graceful.is_cancelled() {
            Phase::Stopping
        } else if listeners.len() < controls.len().max(1) {
            Phase::Starting
        } else {
            Phase::Running
        };
        Status { phase, listeners }
    }
}

impl ListenerControl {
    /// The listener's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns a snapshot of the listener, or `None` if it is not running.
    pub fn status(&self) -> Option<ListenerStatus> {
        let rate = self.settings.lock().rate;
        Some(self.get_running_listener().ok()?.get_status(rate))
    }

    /// Starts no more calls until it is resumed. Running calls, commits and heartbeats continue.
    pub fn pause(&self) {
        self.update_settings(|settings| settings.pauses.all = true);
    }

    /// Resumes the listener and all of its paused partitions.
    pub fn resume(&self) {
        self.update_settings(|settings| settings.pauses = Pauses::default());
    }

    /// Pauses `partition`. The pause also applies to later assignments of it to this instance.
    pub fn pause_partition(&self, partition: TopicPartition) {
        self.update_settings(|settings| _ = settings.pauses.partitions.insert(partition));
    }

    /// Resumes `partition`.
    pub fn resume_partition(&self, partition: &TopicPartition) {
        self.update_settings(|settings| _ = settings.pauses.partitions.remove(partition));
    }

    /// Sets the maximum number of concurrent calls. Running calls are not cancelled.
    pub fn set_concurrency(&self, concurrency: usize) -> Result<(), Error> {
        check_concurrency(concurrency).map_err(Error::settings)?;
        self.update_settings(|settings| settings.concurrency = concurrency);
        Ok(())
    }

    /// Sets the rate limit in records per second. `None` removes it.
    pub fn set_rate(&self, per_second: Option<f64>) -> Result<(), Error> {
        check_rate(per_second).map_err(Error::settings)?;
        self.update_settings(|settings| settings.rate = per_second);
        Ok(())
    }

    /// Waits for the running calls of `partition`, moves it to `to`, commits, and returns the new offset.
    ///
    /// Every record from that offset is delivered, even if it had finished, and unfinished records below it are
    /// dropped. It is an error if the commit fails. The seek starts even if the future is not awaited. Since the seek
    /// waits for running calls, a handler that awaits it gets the offset as soon as the partition has stopped starting
    /// calls.
    pub fn seek(
        &self,
        partition: TopicPartition,
        to: SeekTo,
    ) -> impl Future<Output = Result<i64, Error>> + Send + use<> {
        let seek = self.get_running_listener().map(|running| running.seek(partition, to));
        async { seek?.await }
    }

    /// Retries the failed record at `offset` immediately, without waiting for its backoff.
    pub fn retry_now(&self, partition: &TopicPartition, offset: i64) -> Result<(), Error> {
        self.get_running_listener()?.apply_action(partition, offset, OperatorAction::Retry)
    }

    /// Writes the failed record at `offset`, which must be waiting for a retry, to the dead-letter topic.
    pub fn dead_letter(&self, partition: &TopicPartition, offset: i64) -> Result<(), Error> {
        self.get_running_listener()?.apply_action(partition, offset, OperatorAction::DeadLetter)
    }

    /// Skips the failed record at `offset`, which must be waiting for a retry. It counts as finished, so it is lost.
    pub fn skip(&self, partition: &TopicPartition, offset: i64) -> Result<(), Error> {
        self.get_running_listener()?.apply_action(partition, offset, OperatorAction::Skip)
    }

    pub(crate) fn attach_listener(&self, running: &Arc<RunningListener>) {
        self.update_settings(|settings| settings.running = Arc::downgrade(running));
    }

    pub(crate) fn get_running_listener(&self) -> Result<Arc<RunningListener>, Error> {
        let running = self.settings.lock().running.upgrade().filter(|running| running.is_alive());
        running.ok_or_else(|| Error::NotRunning { listener: self.name.to_string() })
    }

    /// Applies `change`, and passes the result to the running listener. The lock orders concurrent changes.
    fn update_settings(&self, change: impl FnOnce(&mut RuntimeSettings)) {
        let mut settings = self.settings.lock();
        change(&mut settings);
        if let Some(running) = settings.running.upgrade() {
            running.set_limits(settings.concurrency, settings.rate, settings.pauses.clone());
        }
    }
}

pub(crate) fn check_concurrency(concurrency: usize) -> Result<(), String> {
    if concurrency == 0 { Err("concurrency must be at least 1".into()) } else { Ok(()) }
}

pub(crate) fn check_rate(per_second: Option<f64>) -> Result<(), String> {
    match per_second {
        Some(rate) if !(rate > 0.0 && rate.is_finite()) => Err(format!("the rate must be above 0, not {rate}")),
        _ => Ok(()),
    }
}
