//! Creates a listener's control tasks, and forwards fetches, timer expiries and `ControlRequest`s.

use std::sync::Arc;

use keylane_client::internal::{FetchEvent, GroupEvent, Member};
use keylane_core::scheduler::ReadKind;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::timeout_at;

use super::commit::Committer;
use super::dead_letters::write_dead_letters;
use super::drain::Drainer;
use super::group::GroupFollower;
use super::health::{refresh_end_offsets, run_health_checks};
use super::hooks::PartitionHooks;
use super::retention::watch_retention;
use super::seek::Seeker;
use super::shutdown::Shutdown;
use super::start::PartitionStarter;
use super::table::{TableTask, poll_table};
use crate::dead_letter::publisher::DeadLetterPublisher;
use crate::hooks::Hooks;
use crate::runtime::effect::ControlRequest;
use crate::runtime::shared::Shared;
use crate::runtime::source::Backend;

/// The channels that the control tasks read.
pub(crate) struct ControlInputs {
    /// By `ReadKind`.
    pub fetch_events: [UnboundedReceiver<FetchEvent>; 2],
    /// By member index.
    pub group_events: Vec<UnboundedReceiver<GroupEvent>>,
    pub requests: UnboundedReceiver<ControlRequest>,
}

/// The operations that a `RunningListener` starts on the control thread.
#[derive(Clone)]
pub(crate) struct ControlPlane {
    pub seeker: Seeker,
    pub shutdown: Shutdown,
    pub dead_letters: Arc<DeadLetterPublisher>,
    shared: Arc<Shared>,
    committer: Arc<Committer>,
    starter: PartitionStarter,
}

impl ControlPlane {
    pub(crate) fn start(
        shared: Arc<Shared>,
        backend: Backend,
        members: Arc<[Member]>,
        hooks: &Hooks,
        dead_letters: Arc<DeadLetterPublisher>,
        inputs: ControlInputs,
    ) -> Self {
        let hooks = Arc::new(PartitionHooks::new(&shared, hooks));
        let committer = Arc::new(Committer::new(shared.clone(), members.clone()));
        let starter = PartitionStarter {
            shared: shared.clone(),
            backend: backend.clone(),
            members: members.clone(),
            hooks: hooks.clone(),
        };
        let drainer = Drainer { shared: shared.clone(), committer: committer.clone(), hooks };
        let seeker = Seeker { shared: shared.clone(), drainer: drainer.clone(), is_supported: !backend.stores_rows() };
        let shutdown = Shutdown { shared: shared.clone(), drainer: drainer.clone(), members };
        let plane =
            Self { seeker, shutdown, dead_letters: dead_letters.clone(), shared: shared.clone(), committer, starter };

        let tasks = &shared.control_tasks;
        for (kind, events) in ReadKind::ALL.into_iter().zip(inputs.fetch_events) {
            tasks.spawn(forward_fetches(shared.clone(), kind, events));
        }
        for (member_index, events) in inputs.group_events.into_iter().enumerate() {
            let (starter, drainer) = (plane.starter.clone(), drainer.clone());
            tasks.spawn(GroupFollower { shared: shared.clone(), member_index, starter, drainer }.run(events));
        }
        tasks.spawn(plane.clone().serve_requests(inputs.requests));
        tasks.spawn(run_dispatch_timer(shared.clone()));
        tasks.spawn(plane.committer.clone().run());
        tasks.spawn(run_health_checks(shared.clone()));
        match backend {
            Backend::Kafka => {
                tasks.spawn(refresh_end_offsets(shared.clone()));
                tasks.spawn(watch_retention(shared.clone()));
            }
            Backend::Table(table) => drop(tasks.spawn(poll_table(shared.clone(), table))),
        }
        tasks.spawn(async move { dead_letters.create_topics().await });
        let (client_panic, halt) = (shared.client().wait_for_panic(), shared.halt().clone());
        tasks.spawn(async move { halt.fail(client_panic.await.into()) });
        plane
    }

    async fn serve_requests(self, mut requests: UnboundedReceiver<ControlRequest>) {
        let tasks = &self.shared.control_tasks;
        while let Some(request) = requests.recv().await {
            match request {
                ControlRequest::WriteDeadLetters(request) => {
                    tasks.spawn(write_dead_letters(self.shared.clone(), self.dead_letters.clone(), request));
                }
                ControlRequest::Rewind { handle, offset } => {
                    tasks.spawn(self.seeker.clone().restart_partition(handle, move |map| map.truncate_at(offset)));
                }
                ControlRequest::CopyToTable(handle) => {
                    TableTask::spawn(&self.shared, handle, |task| task.copy_records(self.committer.clone()));
                }
                ControlRequest::LoadPage { handle, kind, sequences } => {
                    TableTask::spawn(&self.shared, handle, |task| task.load_page(kind, sequences));
                }
                ControlRequest::RestartFenced(partition, assignment) => {
                    self.starter.restart_fenced(partition, assignment)
                }
            }
        }
    }
}

async fn forward_fetches(shared: Arc<Shared>, kind: ReadKind, mut events: UnboundedReceiver<FetchEvent>) {
    let mut received = Vec::new();
    while events.recv_many(&mut received, usize::MAX).await > 0 {
        shared.update(|state| {
            for event in received.drain(..) {
                state.partitions.receive_fetch(kind, event);
            }
        });
    }
}

/// The one timer for time slices, backoffs, rate limits and batch waits.
async fn run_dispatch_timer(shared: Arc<Shared>) {
    loop {
        let reset = shared.timer_reset.notified();
        match shared.read(|state| state.dispatcher.timer_deadline) {
            Some(deadline) => {
                if timeout_at(deadline.into(), reset).await.is_err() {
                    shared.update(|state| state.dispatcher.handle_timer(&mut state.partitions));
                }
            }
            None => reset.await,
        }
    }
}
