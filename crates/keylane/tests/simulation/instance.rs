//! One instance of the app, configured from the plan.

use std::future::pending;

use keylane::testing::TestBroker;
use keylane::{App, Control, Listener, RawRecord, Retry, Target};
use keylane_test_support::ms;
use tokio::task::JoinHandle;

use crate::journal::{Event, Hook, log_event};
use crate::plan::{DEAD_LETTER_TOPIC, GROUP, GroupProtocol, Plan, TOPIC};
use crate::workload::{State, add_listener};

pub(crate) struct Instance {
    pub index: usize,
    pub control: Control,
    is_stopping: bool,
    task: JoinHandle<()>,
}

impl Instance {
    /// Starts an instance. Its client id, and its static id if it has one, are `name`.
    pub(crate) fn start(kafka: &TestBroker, plan: &Plan, name: &str, state: State) -> Self {
        let instance = state.instance;
        let mut app = add_listener(App::new(GROUP, state), make_listener(plan), plan.handler_kind)
            .buffer(plan.buffer_bytes)
            .drain(plan.drain)
            .shutdown_timeout(plan.shutdown_timeout)
            .set("client.id", name)
            .set("max.poll.interval.ms", plan.rebalance_timeout.as_millis().to_string())
            .set("request.timeout.ms", plan.request_timeout.as_millis().to_string())
            .set("default.api.timeout.ms", plan.api_timeout.as_millis().to_string())
            .on_assigned(|state, partitions| state.run_hook(Hook::Assigned, partitions))
            .on_revoked(|state, partitions| state.run_hook(Hook::Revoked, partitions))
            .on_lost(|state, partitions| state.run_hook(Hook::Lost, partitions));
        app = match plan.protocol {
            GroupProtocol::Classic { assignor } => app
                .set("partition.assignment.strategy", assignor)
                .set("session.timeout.ms", plan.session_timeout.as_millis().to_string()),
            GroupProtocol::Consumer { assignor } => {
                app.set("group.protocol", "consumer").set("group.remote.assignor", assignor)
            }
        };
        if plan.is_static {
            app = app.set("group.instance.id", name);
        }
        log_event(Event::InstanceStarted { instance });
        let (control, run) = (app.control(), app.run(Target::from(kafka), pending::<()>()));
        let task = tokio::spawn(async move {
            let result = run.await.map_err(|error| error.to_string());
            log_event(Event::InstanceExited { instance, result });
        });
        Self { index: instance, control, is_stopping: false, task }
    }

    pub(crate) fn has_exited(&self) -> bool {
        self.task.is_finished()
    }

    pub(crate) fn is_serving(&self) -> bool {
        !self.has_exited() && !self.is_stopping
    }

    pub(crate) fn stop(&mut self) {
        if self.is_serving() {
            self.is_stopping = true;
            log_event(Event::ShutdownRequested { instance: self.index });
            self.control.stop();
        }
    }

    pub(crate) fn set_concurrency(&self, limit: usize) {
        log_event(Event::ConcurrencySet { instance: self.index, limit });
        self.control.listeners()[0].set_concurrency(limit).unwrap();
    }

    pub(crate) fn crash(&mut self) {
        if !self.has_exited() {
            self.is_stopping = true;
            log_event(Event::InstanceCrashed { instance: self.index });
            self.task.abort();
        }
    }
}

fn make_listener(plan: &Plan) -> Listener {
    let mut listener = Listener::new(TOPIC)
        .order(plan.order)
        .members(plan.member_count)
        .concurrency(plan.concurrency)
        .commit(plan.commit)
        .timeout(plan.handler_timeout)
        .outage_breaker(plan.has_circuit_breaker)
        .retry(Retry::attempts(3).backoff(ms(200)).jitter(0.5));
    if plan.has_lane_function {
        listener = listener.lanes(|record: &RawRecord| record.key().map(Vec::from));
    }
    if plan.has_dead_letter_topic {
        listener.dead_letter(DEAD_LETTER_TOPIC).dead_letter_partitions(1)
    } else {
        listener
    }
}
