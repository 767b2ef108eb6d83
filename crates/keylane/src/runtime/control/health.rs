//! Periodic checks: blocked threads, stalls, the circuit breaker, and the lag of partitions that are not being fetched.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use keylane_client::OffsetSpec;
use keylane_core::TopicPartition;
use tokio::time::{Instant, sleep};

use crate::runtime::shared::{Shared, get_now};
use crate::runtime::state::{HEALTH_TICK, StallChange, describe_stall};

const BLOCKED_WARNING_AGE: Duration = Duration::from_secs(1);
const END_OFFSET_INTERVAL: Duration = Duration::from_secs(5);

pub(super) async fn run_health_checks(shared: Arc<Shared>) {
    let listener = &shared.listener.name;
    let (mut was_breaker_open, mut was_flooded, mut has_warned_of_blocking) = (false, false, false);
    // An empty task that has not run shows that every thread of the user's runtime is blocked.
    let spawn_probe = || (shared.user_runtime.spawn(async {}), Instant::now());
    let (mut probe, mut probe_spawned_at) = spawn_probe();
    loop {
        if probe.is_finished() {
            (probe, probe_spawned_at) = spawn_probe();
        }
        let (now, unix_time) = (get_now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
        let (stall_changes, blocked_duration, is_breaker_open, is_flooded) = shared.update_at(now, |state| {
            let stall_changes = state.tick(unix_time, probe_spawned_at.elapsed());
            let scheduler = &state.partitions.scheduler;
            (
                stall_changes,
                state.statistics.get_blocked_duration(now),
                scheduler.is_breaker_open(),
                scheduler.is_flooded(),
            )
        });
        if blocked_duration >= BLOCKED_WARNING_AGE && !has_warned_of_blocking {
            has_warned_of_blocking = true;
            tracing::warn!(
                listener,
                "a worker's thread has been blocked for a second; if the handler blocks, use `blocking` instead of `each`"
            );
        }
        match (was_breaker_open, is_breaker_open) {
            (false, true) => tracing::warn!(
                listener,
                "the circuit breaker has opened: many records fail and none succeeds; probes consume no attempts"
            ),
            (true, false) => tracing::info!(listener, "the circuit breaker has closed: a probe succeeded"),
            _ => {}
        }
        if is_flooded && !was_flooded {
            tracing::warn!(
                listener,
                "1000 consecutive permanent failures: limiting the rate to 10 records a second until one succeeds; check the decoder"
            );
        }
        for StallChange { partition: TopicPartition { topic, partition }, offset, stall } in stall_changes {
            match stall {
                Some(stall) => {
                    tracing::warn!(%topic, partition, offset, "admitting no more records: {}", describe_stall(stall))
                }
                None => tracing::info!(%topic, partition, offset, "admitting records again"),
            }
        }
        was_breaker_open = is_breaker_open;
        was_flooded = is_flooded;
        sleep(HEALTH_TICK).await;
    }
}

/// Keeps the end offsets of partitions that are not being fetched current, so that their lag is right.
pub(super) async fn refresh_end_offsets(shared: Arc<Shared>) {
    loop {
        sleep(END_OFFSET_INTERVAL).await;
        let (handles, names): (Vec<_>, Vec<_>) = shared.read(|state| {
            let partitions = state.partitions.started.iter();
            let unfetched =
                partitions.filter(|(_, partition)| partition.source.as_kafka().is_some_and(|it| !it.is_fetching()));
            unfetched.map(|(&handle, partition)| (handle, partition.name().clone())).unzip()
        });
        let Some(first) = names.first() else { continue };
        // No failed fetch refreshes their metadata. One lookup does that for all topics.
        shared.client().describe_topic(&first.topic).await.ok();
        let results = shared.client().list_offsets(&names, OffsetSpec::Latest).await;
        shared.update(|state| {
            for (handle, (_, result)) in handles.into_iter().zip(results) {
                if let (Some(source), Ok(end_offset)) = (state.partitions.get_kafka_source(handle), result) {
                    source.end_offset = Some(end_offset);
                }
            }
        });
    }
}
