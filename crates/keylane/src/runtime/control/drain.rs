//! The steps that a shutdown, a revocation and a seek share: stop starting records, wait for running calls, commit.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keylane_core::TopicPartition;
use keylane_core::scheduler::PartitionHandle;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::commit::Committer;
use super::hooks::{HookCalls, PartitionHooks};
use super::start::format_partitions;
use crate::runtime::shared::Shared;
use crate::runtime::state::{ListenerState, PartitionPhase, PartitionTable};

/// The end of a deadline is reserved for the commit, the hooks and leaving: a fifth of the time, and at most this.
pub(super) const MAX_RESERVED_TIME: Duration = Duration::from_secs(3);
/// How long workers get to drop cancelled calls. One whose thread is blocked is not waited for.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(100);

/// When running calls must have ended, for the other steps to end by `deadline`.
pub(super) fn get_calls_deadline(deadline: Instant) -> Instant {
    deadline - (deadline.saturating_duration_since(Instant::now()) / 5).min(MAX_RESERVED_TIME)
}

/// The time to reserve for one of the steps after the final commit.
pub(super) fn get_step_time(deadline: Instant) -> Duration {
    deadline.saturating_duration_since(Instant::now()).min(MAX_RESERVED_TIME) / 4
}

#[derive(Clone)]
pub(super) struct Drainer {
    pub shared: Arc<Shared>,
    pub committer: Arc<Committer>,
    pub hooks: Arc<PartitionHooks>,
}

impl Drainer {
    /// Moves the partitions to `Closing`, and to `Cancelling` when their calls have ended or at `deadline`. Returns how
    /// many records it cancelled.
    pub(super) async fn end_calls(&self, handles: &[PartitionHandle], deadline: Instant) -> u64 {
        let (shared, listener) = (&self.shared, &self.shared.listener.name);
        shared.update(|state| state.advance_phase(handles, PartitionPhase::Closing));
        tracing::debug!(listener, "stopped starting records");
        self.wait_until(|state| handles.iter().all(|&handle| state.partitions.count_executing(handle) == 0), deadline)
            .await;

        let (running, finished_before) = shared.update(|state| {
            state.advance_phase(handles, PartitionPhase::Cancelling);
            let running: Vec<_> =
                handles.iter().filter_map(|&handle| describe_running(&state.partitions, handle)).collect();
            (running, count_finished(&state.partitions, handles))
        });
        for (TopicPartition { topic, partition }, offset, records) in &running {
            tracing::warn!(%topic, partition, offset, records, "cancelling running calls; their records are redelivered");
        }
        let are_dropped =
            |state: &ListenerState| handles.iter().all(|&handle| state.partitions.count_in_flight(handle) == 0);
        timeout(CANCEL_TIMEOUT, shared.wait_until(are_dropped)).await.ok();
        // A call that completed in its last poll was not cancelled after all.
        let finished_count =
            shared.read(|state| count_finished(&state.partitions, handles)).saturating_sub(finished_before);
        let cut_off = running.iter().map(|(.., record_count)| record_count).sum::<u64>().saturating_sub(finished_count);
        tracing::debug!(listener, cut_off, "running records have ended");
        cut_off
    }

    /// Commits the partitions, and returns those whose progress could not be stored by `deadline`.
    pub(super) async fn commit_final_progress(
        &self,
        handles: &[PartitionHandle],
        deadline: Instant,
    ) -> Vec<TopicPartition> {
        tokio::select! {
            biased;
            // Commits that are queued in one poll share a request, so tokio's budget must not split them.
            _ = unconstrained(join_all(handles.iter().map(|&handle| self.committer.commit(handle)))) => {}
            () = self.sleep_until_deadline(deadline) => {}
        }
        let uncommitted = self.shared.read(|state| {
            state
                .partitions
                .get_names(handles.iter().copied().filter(|&handle| state.partitions.is_uncommitted(handle)))
        });
        if uncommitted.is_empty() {
            tracing::debug!(listener = self.shared.listener.name, "committed");
        } else {
            let partitions = format_partitions(&uncommitted);
            tracing::warn!(partitions, "could not commit; records finished since the last commit are redelivered");
        }
        uncommitted
    }

    /// Waits for `calls` until `deadline`. An earlier hook that delays them gets as long as a running call does.
    pub(super) async fn wait_for_hooks(&self, calls: HookCalls, deadline: Instant) {
        let earlier_deadline = timeout_at(get_calls_deadline(deadline), self.shared.halt().shutdown.abort.cancelled());
        calls.wait_or_cancel(earlier_deadline, self.sleep_until_deadline(deadline)).await;
    }

    /// Waits until `predicate` is true, `deadline` has passed or the app is aborted.
    pub(super) async fn wait_until(&self, predicate: impl Fn(&ListenerState) -> bool, deadline: Instant) {
        timeout_at(deadline, self.shared.halt().shutdown.abort.run_until_cancelled(self.shared.wait_until(predicate)))
            .await
            .ok();
    }

    /// Ends at `deadline`, or when the time that an abort leaves for the commit and the hooks has passed.
    async fn sleep_until_deadline(&self, deadline: Instant) {
        let aborted = async {
            self.shared.halt().shutdown.abort.cancelled().await;
            sleep(MAX_RESERVED_TIME).await;
        };
        timeout_at(deadline, aborted).await.ok();
    }
}

/// If the partition has executing records, returns its name, its lowest unfinished offset and their count.
fn describe_running(partitions: &PartitionTable, handle: PartitionHandle) -> Option<(TopicPartition, i64, u64)> {
    let record_count = Some(partitions.count_executing(handle) as u64).filter(|&count| count > 0)?;
    let offset = partitions.scheduler.get_partition(handle)?.find_lowest_unfinished();
    Some((partitions.started.get(&handle)?.name().clone(), offset, record_count))
}

fn count_finished(partitions: &PartitionTable, handles: &[PartitionHandle]) -> u64 {
    handles.iter().filter_map(|&handle| Some(partitions.scheduler.get_partition(handle)?.count_finished())).sum()
}
