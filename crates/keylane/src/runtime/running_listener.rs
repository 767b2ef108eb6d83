//! Assembles a listener, and is the app's and the control handle's interface to it.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use keylane_client::internal::{BufferPool, Fetcher, Member};
use keylane_client::{Client, GroupSettings};
use keylane_core::TopicPartition;
use keylane_core::scheduler::{BatchLimits, OperatorAction, Scheduler};
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::control::{ControlInputs, ControlPlane};
use super::limits::MemoryLimits;
use super::shared::{Shared, SpawnWorker, get_now};
use super::source::Backend;
use super::state::{ListenerState, PartitionTable, Pauses, build_status};
use super::tasks::{Halt, TaskSpawner};
use super::worker::{CALL_SCOPE, Worker, make_abandoned_call_tracker};
use crate::dead_letter::publisher::DeadLetterPublisher;
use crate::error::Error;
use crate::hooks::Hooks;
use crate::listener::Listener;
use crate::record::ListenerContext;
use crate::report::Report;
use crate::seek_to::SeekTo;
use crate::status::ListenerStatus;
use crate::stop::Drain;
use crate::table::Table;

/// Returns the loop of one worker, with the listener's handler.
type RunWorker = Arc<dyn Fn(Worker) -> BoxFuture<'static, ()> + Send + Sync>;

/// What a listener needs in order to start.
pub(crate) struct ListenerParts {
    pub listener: Listener,
    pub run_worker: RunWorker,
    pub client: Client,
    pub dead_letters: DeadLetterPublisher,
    pub table: Option<Arc<dyn Table>>,
    pub member_settings: Vec<GroupSettings>,
    pub batch_limits: Option<BatchLimits>,
    pub buffer_bytes: usize,
    pub hooks: Arc<Hooks>,
    pub halt: Halt,
    pub io: Handle,
}

/// `None` once the listener is aborted. Workers are aborted through this set, because a cancellation token would add a
/// lock to each of their polls.
type WorkerTasks = Arc<Mutex<Option<JoinSet<Option<()>>>>>;

pub(crate) struct RunningListener {
    shared: Arc<Shared>,
    control: ControlPlane,
    workers: WorkerTasks,
}

impl RunningListener {
    /// Joins the group and starts the control tasks. Call it on the user's runtime, and then call `set_limits`.
    pub(crate) fn start(parts: ListenerParts) -> Self {
        let ListenerParts { listener, client, hooks, halt, io, .. } = parts;
        let limits = MemoryLimits::new(parts.buffer_bytes);
        let pool = BufferPool::new(limits.fetch_bytes);
        let (main_fetcher, main_events) = Fetcher::new(&client, pool.clone(), limits.fetch_bytes);
        let (catch_up_fetcher, catch_up_events) = Fetcher::new(&client, pool.clone(), limits.fetch_bytes / 4);
        let group = parts.member_settings[0].id.clone();
        let join = |settings| Member::join(&client, settings, listener.subscription.clone());
        let (members, group_events): (Vec<_>, Vec<_>) = parts.member_settings.into_iter().map(join).unzip();

        let backend = parts.table.map_or(Backend::Kafka, Backend::Table);
        let mut scheduler = Scheduler::new(listener.build_scheduler_policy(limits.lane_bytes), client.next_random());
        scheduler.set_map_limit(backend.get_map_limit_chars());
        let leases = members.iter().map(Member::lease).collect();
        let partitions = PartitionTable::new(scheduler, pool, limits, leases, backend.stores_rows(), get_now());
        let state = ListenerState::new(partitions, parts.batch_limits, listener.commit);

        let workers = Arc::new(Mutex::new(Some(JoinSet::new())));
        let spawn_worker = make_worker_spawner(workers.clone(), hooks.clone(), parts.run_worker);
        let (request_sender, requests) = mpsc::unbounded_channel();
        let tasks = TaskSpawner { runtime: io.clone(), lifetime: CancellationToken::new(), halt };
        let shared = Arc::new_cyclic(|shared| {
            let tracker = make_abandoned_call_tracker(shared.clone());
            let context = ListenerContext::new(&listener.name, &group, client, listener.timeout, io, tracker);
            Shared::new(listener, context, state, [main_fetcher, catch_up_fetcher], tasks, request_sender, spawn_worker)
        });
        let inputs = ControlInputs { fetch_events: [main_events, catch_up_events], group_events, requests };
        let control =
            ControlPlane::start(shared.clone(), backend, members.into(), &hooks, Arc::new(parts.dead_letters), inputs);
        Self { shared, control, workers }
    }

    pub(crate) fn get_abort_guard(self: &Arc<Self>) -> AbortGuard {
        AbortGuard(self.clone())
    }

    pub(crate) fn is_alive(&self) -> bool {
        !self.shared.control_tasks.lifetime.is_cancelled()
    }

    #[cfg(feature = "ops")]
    pub(crate) fn client(&self) -> &Client {
        self.shared.client()
    }

    pub(crate) fn dead_letters(&self) -> &DeadLetterPublisher {
        &self.control.dead_letters
    }

    pub(crate) fn set_limits(&self, concurrency: usize, rate: Option<f64>, pauses: Pauses) {
        self.shared.update(|state| state.set_limits(concurrency, rate, pauses));
    }

    pub(crate) fn get_status(&self, rate: Option<f64>) -> ListenerStatus {
        let dead_letter = self.dead_letters().describe_topic();
        self.shared.read(|state| build_status(state, &self.shared.context, dead_letter, rate, get_now()))
    }

    /// Ends the wait of the failed record at `offset`, and applies `action` to it.
    pub(crate) fn apply_action(&self, name: &TopicPartition, offset: i64, action: OperatorAction) -> Result<(), Error> {
        let is_applied = self
            .shared
            .update(|state| state.partitions.get_handle(name).is_some_and(|it| state.apply_action(it, offset, action)));
        if !is_applied {
            return Err(Error::NoFailedRecord { partition: name.clone(), offset });
        }
        let verb = match action {
            OperatorAction::Retry => "retrying",
            OperatorAction::DeadLetter => "dead-lettering",
            OperatorAction::Skip => "skipping",
        };
        tracing::warn!(topic = &*name.topic, partition = name.partition, offset, "{verb} this record on request");
        Ok(())
    }

    /// Moves a partition to another offset. It starts at once, whether or not the future is awaited.
    pub(crate) fn seek(
        &self,
        partition: TopicPartition,
        to: SeekTo,
    ) -> impl Future<Output = Result<i64, Error>> + use<> {
        let (on_closed, closed) = oneshot::channel();
        let task = self.shared.control_tasks.spawn(self.control.seeker.clone().seek(partition.clone(), to, on_closed));
        async {
            // The seek waits for the partition's calls, so a call that waited for the seek would deadlock.
            if CALL_SCOPE.try_with(|()| ()).is_ok()
                && let Ok(offset) = closed.await
            {
                return Ok(offset);
            }
            task.await.ok().flatten().unwrap_or(Err(Error::NotAssigned { partition }))
        }
    }

    /// Returns a future for the control thread that drains all partitions and leaves the group by `deadline`.
    pub(crate) fn stop(&self, drain: Drain, deadline: Instant) -> impl Future<Output = Report> + use<> {
        self.control.shutdown.clone().run(drain, deadline)
    }
}

/// Ends all of a listener's tasks when it is dropped, as a crash would.
pub(crate) struct AbortGuard(Arc<RunningListener>);

impl Drop for AbortGuard {
    fn drop(&mut self) {
        self.0.shared.control_tasks.lifetime.cancel();
        self.0.workers.lock().take();
    }
}

fn make_worker_spawner(workers: WorkerTasks, hooks: Arc<Hooks>, run_worker: RunWorker) -> SpawnWorker {
    Box::new(move |shared, index| {
        let (runtime, halt, hooks, run_worker) =
            (shared.user_runtime.clone(), shared.halt().clone(), hooks.clone(), run_worker.clone());
        let worker = async move { run_worker(Worker::register(shared, hooks, index).await).await };
        if let Some(workers) = &mut *workers.lock() {
            workers.spawn_on(halt.supervise(CALL_SCOPE.scope((), worker)), &runtime);
        }
    })
}
