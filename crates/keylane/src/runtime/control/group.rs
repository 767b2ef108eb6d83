//! Applies the events of one group member: partitions are assigned, revoked or lost.

use std::sync::Arc;
use std::time::Duration;

use keylane_client::internal::{GroupEvent, RevocationGuard};
use keylane_core::TopicPartition;
use keylane_core::scheduler::PartitionHandle;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::Instant;

use super::drain::{Drainer, get_calls_deadline, get_step_time};
use super::start::{PartitionStarter, format_partitions};
use crate::hooks::PartitionEvent;
use crate::runtime::effect::AssignmentKey;
use crate::runtime::shared::Shared;

#[derive(Clone)]
pub(super) struct GroupFollower {
    pub shared: Arc<Shared>,
    pub member_index: usize,
    pub starter: PartitionStarter,
    pub drainer: Drainer,
}

impl GroupFollower {
    /// Each event changes the state and queues its hooks in one poll, so the hooks follow the order of the events.
    pub(super) async fn run(self, mut events: UnboundedReceiver<GroupEvent>) {
        while let Some(event) = events.recv().await {
            match event {
                GroupEvent::Assigned { partitions, assignment: id } => {
                    let assignment = AssignmentKey { member_index: self.member_index, id };
                    self.shared.update(|state| state.assign_partitions(assignment, &partitions));
                    // This ends the hooks' view of a partition that another of the listener's members still had.
                    self.drainer.hooks.enqueue(PartitionEvent::Lost, &partitions);
                    self.starter.spawn_start(assignment, partitions, Duration::ZERO);
                }
                GroupEvent::Revoke { partitions, deadline, guard } => {
                    self.begin_revocation(partitions, deadline, guard)
                }
                GroupEvent::Lost(partitions) => {
                    let lost = self.release_partitions(partitions);
                    if !lost.is_empty() {
                        let (listener, partitions) = (&self.shared.listener.name, format_partitions(&lost));
                        tracing::warn!(
                            listener,
                            partitions,
                            "lost partitions; records finished since their last commit are redelivered"
                        );
                        self.drainer.hooks.enqueue(PartitionEvent::Lost, &lost);
                    }
                }
                GroupEvent::Failed(error) => self.shared.halt().fail(error.into()),
            }
        }
    }

    fn release_partitions(&self, mut partitions: Vec<TopicPartition>) -> Vec<TopicPartition> {
        self.shared.update(|state| state.release_partitions(self.member_index, &mut partitions));
        partitions
    }

    /// The group gets `partitions` back when `guard` is dropped: once they are committed and their hooks have ended.
    fn begin_revocation(&self, partitions: Vec<TopicPartition>, deadline: Instant, guard: RevocationGuard) {
        let handles: Vec<PartitionHandle> = self.shared.update(|state| {
            let mark_revoked = |name| {
                let assignment =
                    state.partitions.assignments.get_mut(name).filter(|it| it.key.member_index == self.member_index)?;
                assignment.is_revoked = true;
                assignment.handle
            };
            partitions.iter().filter_map(mark_revoked).collect()
        });
        let is_unstarted =
            |name: &TopicPartition| self.shared.read(|state| state.partitions.get_handle(name).is_none());
        let unstarted = self.release_partitions(partitions.into_iter().filter(is_unstarted).collect());
        // `on_assigned` may be running for a partition that has not started.
        let unstarted_hooks = self.drainer.hooks.enqueue(PartitionEvent::Revoked, &unstarted);
        let follower = self.clone();
        self.shared.control_tasks.spawn(async move {
            tokio::join!(
                follower.drainer.wait_for_hooks(unstarted_hooks, deadline),
                follower.drain_revoked(&handles, deadline)
            );
            drop(guard);
        });
    }

    async fn drain_revoked(&self, handles: &[PartitionHandle], deadline: Instant) {
        if handles.is_empty() {
            return;
        }
        let cancelled_count = self.drainer.end_calls(handles, get_calls_deadline(deadline)).await;
        self.shared.update(|state| {
            if let Some(shutdown) = &mut state.shutdown {
                shutdown.cancelled_count += cancelled_count;
            }
        });
        // A commit that never succeeds must leave time for the hook.
        self.drainer.commit_final_progress(handles, deadline - get_step_time(deadline)).await;
        // A partition that was lost meanwhile may be back under a new handle, and then it stays.
        let released =
            self.release_partitions(self.shared.read(|state| state.partitions.get_names(handles.iter().copied())));
        tracing::info!(
            listener = self.shared.listener.name,
            partitions = format_partitions(&released),
            "releasing revoked partitions"
        );
        self.drainer.wait_for_hooks(self.drainer.hooks.enqueue(PartitionEvent::Revoked, &released), deadline).await;
    }
}
