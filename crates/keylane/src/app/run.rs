//! Connects an app's listeners, runs them until something says stop, and stops them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use keylane_core::MAX_WAIT;
use tokio::runtime::{Handle, Runtime};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::App;
use super::connect::connect_listener;
use super::plan::Plan;
use crate::hooks::Hooks;
use crate::runtime::{Halt, ListenerParts, RunningListener};
use crate::{Drain, Error, Report, State, Stop, Target};

/// A stop ends this long before its timeout, so that the process can exit within the timeout.
const EXIT_MARGIN: Duration = Duration::from_millis(50);

/// The thread of the client and the control plane, and the pool for blocking handlers.
struct IoRuntime(Option<Runtime>);

impl IoRuntime {
    fn start(target: &Target) -> Result<Self, Error> {
        let build = || {
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).thread_name("keylane-io").enable_all().build()
        };
        let runtime = target.seed.is_none().then(build).transpose();
        runtime.map(Self).map_err(|error| Error::system("start a thread", error))
    }

    fn handle(&self) -> Handle {
        self.0.as_ref().map_or_else(Handle::current, |runtime| runtime.handle().clone())
    }
}

impl Drop for IoRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl<S: State> App<S> {
    /// Runs until `stop` says so, then lets running calls end, commits, leaves the group and reports.
    ///
    /// It fails at once on invalid settings, an unreachable cluster or a missing topic. Later it waits out outages, and
    /// fails, after the same shutdown, only on an error that is not retriable. [`Control::report`](crate::Control::report) then has
    /// the report. Dropping the future is like a crash.
    pub fn run<'a, T, W>(
        self,
        target: T,
        stop: W,
    ) -> impl Future<Output = Result<Report, Error>> + Send + use<'a, S, T, W>
    where
        T: Into<Target>,
        W: Into<Stop<'a>>,
    {
        let (target, stop) = (target.into(), stop.into());
        let ended = self.control.ended.clone().drop_guard();
        async move {
            let _ended = ended;
            let plans = self.build_plans(&target)?;
            let io = IoRuntime::start(&target)?;
            let watch = stop.start_watching(self.control.shutdown.clone(), &io.handle())?;
            let result = tokio::select! {
                biased;
                () = watch => unreachable!("the watch never ends"),
                result = self.serve(plans, target, io.handle()) => result,
            };
            keylane_log::flush().await;
            result
        }
    }

    async fn serve(self, plans: Vec<Plan>, target: Target, io: Handle) -> Result<Report, Error> {
        let halt = Halt { shutdown: self.control.shutdown.clone(), error: Arc::default() };
        let connections = plans
            .iter()
            .enumerate()
            .map(|(index, plan)| connect_listener(plan, target.clone(), index, self.waits_for_kafka));
        let connecting = run_on(&io, try_join_all(connections));
        let Some(clients) = halt.shutdown.graceful.run_until_cancelled(connecting).await else {
            return Ok(Report::default());
        };
        let clients = clients??;

        let hooks = Arc::new(Hooks { observer: target.observer, ..self.hooks });
        let (state, buffer_bytes) = (Arc::new(self.state), self.buffer_bytes / plans.len());
        let mut listeners = Vec::new();
        for ((plan, (client, dead_letters, table)), (_, mut handler, control)) in
            plans.into_iter().zip(clients).zip(self.listeners)
        {
            for wrapper in self.wrappers.iter().rev() {
                handler = handler.with_wrapper(wrapper);
            }
            let state = state.clone();
            let listener = Arc::new(RunningListener::start(ListenerParts {
                member_settings: plan.build_member_settings(client.next_random()),
                listener: plan.listener,
                batch_limits: plan.batch_limits,
                run_worker: Arc::new(move |worker| handler.run_worker(state.clone(), worker)),
                client,
                dead_letters,
                table,
                buffer_bytes,
                hooks: hooks.clone(),
                halt: halt.clone(),
                io: io.clone(),
            }));
            control.attach_listener(&listener);
            listeners.push(listener);
        }
        // Other threads can hold references to the listeners, so dropping these would not end their tasks at once.
        let _abort_guards: Vec<_> = listeners.iter().map(|listener| listener.get_abort_guard()).collect();

        let report =
            run_on(&io, stop_on_request(listeners.clone(), halt.clone(), self.drain, self.shutdown_timeout)).await?;
        tracing::info!("stopped: {report}");
        self.control.report.get_or_init(|| report.clone());
        halt.error.get().cloned().map_or(Ok(report), Err)
    }
}

/// Runs `task` on `runtime`. Dropping the future cancels it.
async fn run_on<T: Send + 'static>(
    runtime: &Handle,
    task: impl Future<Output = T> + Send + 'static,
) -> Result<T, Error> {
    AbortOnDropHandle::new(runtime.spawn(task))
        .await
        .map_err(|error| Error::TaskFailed { message: format!("the control plane failed: {error}") })
}

async fn stop_on_request(listeners: Vec<Arc<RunningListener>>, halt: Halt, drain: Drain, timeout: Duration) -> Report {
    halt.shutdown.graceful.cancelled().await;
    let deadline = Instant::now() + timeout.min(MAX_WAIT) - EXIT_MARGIN.min(timeout / 20);
    let reports = join_all(listeners.iter().map(|listener| listener.stop(drain, deadline))).await;
    reports.into_iter().fold(Report::default(), Report::merge)
}
