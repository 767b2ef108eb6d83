//! Stops a listener: drains every partition, runs the hooks and leaves the group, all by one deadline.

use std::sync::Arc;

use futures_util::future::join_all;
use keylane_client::internal::Member;
use keylane_core::scheduler::{PartitionHandle, ReadKind};
use tokio::time::{Instant, timeout_at};

use super::drain::{Drainer, MAX_RESERVED_TIME, get_calls_deadline, get_step_time};
use crate::report::Report;
use crate::runtime::shared::Shared;
use crate::runtime::state::ListenerState;
use crate::stop::Drain;

#[derive(Clone)]
pub(crate) struct Shutdown {
    pub(super) shared: Arc<Shared>,
    pub(super) drainer: Drainer,
    pub(super) members: Arc<[Member]>,
}

impl Shutdown {
    pub(crate) async fn run(self, drain: Drain, mut deadline: Instant) -> Report {
        let Self { shared, drainer, members } = &self;
        members.iter().for_each(Member::begin_stop);
        let handles = shared.update(|state| {
            state.shutdown.get_or_insert_default();
            state.partitions.list_handles()
        });
        let calls_deadline = get_calls_deadline(deadline);
        if drain == Drain::Fetched && shared.halt().error.get().is_none() {
            self.finish_fetched_records(&handles, calls_deadline).await;
        }
        let cancelled_count = drainer.end_calls(&handles, calls_deadline).await;

        if shared.halt().shutdown.abort.is_cancelled() {
            deadline = deadline.min(Instant::now() + MAX_RESERVED_TIME);
        }
        let step_time = get_step_time(deadline);
        let uncommitted = drainer.commit_final_progress(&handles, deadline - 2 * step_time).await;
        drainer.wait_for_hooks(drainer.hooks.revoke_all(), deadline - step_time).await;
        self.leave_group(deadline.min(Instant::now() + MAX_RESERVED_TIME)).await;
        // The process may exit next, and a worker may still be logging the record that has stopped it.
        let reported = shared.wait_until(|state| !state.dispatcher.workers.is_reporting_failures());
        timeout_at(deadline.min(Instant::now() + MAX_RESERVED_TIME), reported).await.ok();

        let (counts, mut losses) =
            shared.update(|state| (state.get_counts(), std::mem::take(state.shutdown.get_or_insert_default())));
        losses.uncommitted.extend(uncommitted);
        // A rebalance and the shutdown may have counted the same calls.
        Report::new(counts, cancelled_count.max(losses.cancelled_count), losses.uncommitted.into_iter().collect())
    }

    async fn finish_fetched_records(&self, handles: &[PartitionHandle], calls_deadline: Instant) {
        let start_deadline = self.shared.update(|state| {
            state.begin_fetched_drain(handles, calls_deadline.into_std());
            state.get_start_deadline()
        });
        tracing::debug!(listener = self.shared.listener.name, "draining the fetched records");
        let is_finished =
            |state: &ListenerState| handles.iter().all(|&handle| has_fetched_work(state, handle) != Some(true));
        self.drainer.wait_until(is_finished, start_deadline.map_or(calls_deadline, Instant::from_std)).await;
    }

    async fn leave_group(&self, deadline: Instant) {
        let group = &self.shared.context.group;
        let leave = async {
            for result in join_all(self.members.iter().map(|member| member.leave())).await {
                result?;
            }
            if self.shared.listener.is_broadcast {
                self.shared.client().admin().delete_group(group).await?;
            }
            Ok::<(), keylane_client::Error>(())
        };
        match timeout_at(deadline, leave).await {
            Ok(Ok(())) => {}
            Ok(Err(error)) => tracing::warn!(group, "could not leave the group cleanly: {error}"),
            Err(_) => tracing::warn!(
                group,
                "could not leave the group in time; the coordinator removes this member after the session timeout"
            ),
        }
    }
}

/// Whether the partition has records that are running, or that can start before the drain's start deadline.
fn has_fetched_work(state: &ListenerState, handle: PartitionHandle) -> Option<bool> {
    let (partitions, start_deadline) = (&state.partitions, state.get_start_deadline()?);
    let view = partitions.scheduler.get_partition(handle)?;
    let can_start = !partitions.scheduler.is_breaker_open() && view.can_start_before(start_deadline);
    Some(can_start || view.count_in_flight() > 0 || partitions.started.get(&handle)?.source.is_decoding(ReadKind::Main))
}
