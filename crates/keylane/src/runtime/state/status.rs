//! Converts the state to the public status types.

use std::time::Instant;

use keylane_core::scheduler::{LaneHead, Stall};

use super::listener_state::ListenerState;
use super::partition::Assignment;
use super::partition_table::PartitionTable;
use crate::record::{ListenerContext, RawRecord};
use crate::status::{ListenerStatus, PartitionStatus, StuckRecord};

const MAX_STUCK_RECORDS: usize = 20;
const MAX_KEY_BYTES: usize = 256;

pub(crate) fn build_status(
    state: &ListenerState,
    context: &ListenerContext,
    dead_letter: String,
    rate: Option<f64>,
    now: Instant,
) -> ListenerStatus {
    let ListenerState { partitions, statistics, .. } = state;
    let build_partition = |assignment| build_partition_status(partitions, assignment, now);
    ListenerStatus {
        name: context.name.clone(),
        group: context.group.clone(),
        dead_letter,
        counts: state.get_counts(),
        concurrency: state.dispatcher.workers.concurrency,
        rate,
        members: partitions.leases.all.len(),
        connected_members: partitions.leases.all.iter().filter(|lease| lease.is_valid(now.into())).count(),
        is_paused: partitions.pauses.all,
        is_probing: partitions.scheduler.is_breaker_open(),
        is_flooded: partitions.scheduler.is_flooded(),
        is_stopping: state.shutdown.is_some(),
        blocked_ms: statistics.get_blocked_duration(now).as_millis() as u64,
        buffer_bytes: partitions.buffer_pool.live_bytes(),
        lane_bytes: partitions.scheduler.get_buffered_bytes(),
        handler_time: statistics.handler_time.clone(),
        record_age: statistics.record_age.clone(),
        commits: statistics.commit_count,
        failed_commits: statistics.failed_commit_count,
        commit_error: statistics.commit_error.clone(),
        rebalances: statistics.rebalance_count,
        partitions: partitions.assignments.values().filter_map(build_partition).collect(),
    }
}

fn build_partition_status(
    partitions: &PartitionTable,
    assignment: &Assignment,
    now: Instant,
) -> Option<PartitionStatus> {
    let handle = assignment.handle?;
    let (partition, view) = (partitions.started.get(&handle)?, partitions.scheduler.get_partition(handle)?);
    let end_offset = partition.source.get_end_position().unwrap_or(0).max(view.get_frontier());
    let running_lanes = view.count_running_lanes();
    Some(PartitionStatus {
        topic: partition.name().topic.to_string(),
        partition: partition.name().partition,
        member: assignment.key.member_index,
        committed: partition.committed,
        end_offset,
        lag: (end_offset - partition.committed).max(0) as u64,
        commit_held_ms: partition.health.get_held_commit_age(now).unwrap_or_default().as_millis() as u64,
        unfinished: view.count_unfinished() + (end_offset - view.get_frontier()) as u64,
        running_lanes,
        waiting_lanes: view.count_lanes() - running_lanes,
        parked_lanes: view.count_parked_lanes(),
        is_paused: partitions.pauses.contains(partition.name()),
        stall: view.get_stall().map(|stall| describe_stall(stall).to_owned()),
        stuck: view.find_stuck_lanes(MAX_STUCK_RECORDS).iter().map(|head| build_stuck_record(head, now)).collect(),
    })
}

fn build_stuck_record(head: &LaneHead<'_, RawRecord>, now: Instant) -> StuckRecord {
    StuckRecord {
        offset: head.offset,
        key: head.payload.and_then(RawRecord::key).map(format_key),
        attempts: head.attempts,
        error: head.error.map(ToString::to_string),
        next_try_ms: head.retry_at.map(|due| (due - now).as_millis() as u64),
        is_running: head.is_running,
        is_held: head.is_held,
        waiting_behind: head.queued_count,
    }
}

fn format_key(key: &[u8]) -> String {
    match str::from_utf8(key) {
        Ok(text) => text[..text.floor_char_boundary(MAX_KEY_BYTES)].to_owned(),
        Err(_) => key.iter().take(MAX_KEY_BYTES / 2).fold("0x".to_owned(), |text, byte| text + &format!("{byte:02x}")),
    }
}

pub(crate) fn describe_stall(stall: Stall) -> &'static str {
    match stall {
        Stall::LongLane => "one of its lanes has enough records queued",
        Stall::BufferFull => "its share of the buffer is full of records that cannot be parked",
        Stall::MapFull => "the progress map cannot hold more unfinished work until some of it finishes",
    }
}
