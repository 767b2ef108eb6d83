//! Inspect a running app: its counters, its lag, and the records that block its commits.
//!
//! ```
//! fn print_stuck_records(control: &keylane::Control) {
//!     for partition in control.status().listeners.iter().flat_map(|listener| &listener.partitions) {
//!         for record in partition.stuck.iter().filter(|record| record.is_held) {
//!             println!("{}-{}@{}: {:?}", partition.topic, partition.partition, record.offset, record.error);
//!         }
//!     }
//! }
//! ```
//!
//! These types are snapshots. Serialized, they are the JSON of `/api/status`.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::report::Counts;

/// A snapshot of an app. It contains record keys and error messages, so it is as sensitive as the records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Status {
    /// The lifecycle phase of the app.
    pub phase: Phase,
    /// The listeners that have started.
    pub listeners: Vec<ListenerStatus>,
}

/// The lifecycle phase of an app.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Phase {
    /// It has not been run yet, or is connecting.
    #[default]
    Starting,
    /// All of its listeners have started.
    Running,
    /// A shutdown has begun.
    Stopping,
    /// Its run has returned, or was dropped.
    Stopped,
}

/// One listener.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ListenerStatus {
    /// Its name.
    pub name: String,
    /// Its consumer group.
    pub group: String,
    /// Its dead-letter topic, configured or default. It contains `{topic}` if it differs between source topics.
    pub dead_letter: String,
    /// Outcomes since the start.
    pub counts: Counts,
    /// The concurrency limit.
    pub concurrency: usize,
    /// The rate limit in records per second, if there is one.
    pub rate: Option<f64>,
    /// The number of group members that it runs.
    pub members: usize,
    /// The number of those members whose session the coordinator has confirmed.
    pub connected_members: usize,
    /// Whether the whole listener is paused.
    pub is_paused: bool,
    /// Whether the circuit breaker is open.
    pub is_probing: bool,
    /// Whether it is throttled after many consecutive permanent failures.
    pub is_flooded: bool,
    /// Whether it is stopping.
    pub is_stopping: bool,
    /// The size of the fetch buffers and decompressed batches in use.
    pub buffer_bytes: usize,
    /// The size of the records in lanes. Those still in a fetch buffer count in both figures.
    pub lane_bytes: usize,
    /// Commits that succeeded, counted per partition.
    pub commits: u64,
    /// Commits that failed, counted per partition.
    pub failed_commits: u64,
    /// Why the latest commit failed, if it did.
    pub commit_error: Option<String>,
    /// Rebalances that its members have completed.
    pub rebalances: u64,
    /// The duration of handler calls, sampled.
    pub handler_time: Histogram,
    /// The age of records at the start of their call, sampled.
    pub record_age: Histogram,
    /// For how many milliseconds a worker or the control plane has been unresponsive with work pending.
    pub blocked_ms: u64,
    /// Its assigned partitions.
    pub partitions: Vec<PartitionStatus>,
}

/// One partition.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Its topic.
    pub topic: String,
    /// Its number.
    pub partition: i32,
    /// The index of the listener's member that it is assigned to.
    pub member: usize,
    /// The last offset that was committed.
    pub committed: i64,
    /// The log end offset, as last fetched.
    pub end_offset: i64,
    /// `end_offset - committed`, as lag monitors compute it. With a held lane, this includes finished records.
    pub lag: u64,
    /// For how many milliseconds the committed offset has not advanced while there was lag.
    pub commit_held_ms: u64,
    /// The number of unfinished records. Each offset that has not been fetched counts as one.
    pub unfinished: u64,
    /// Lanes with a call or a dead letter in flight.
    pub running_lanes: usize,
    /// All other lanes with unfinished records.
    pub waiting_lanes: usize,
    /// Lanes, running or not, whose waiting records were evicted from memory.
    pub parked_lanes: usize,
    /// Whether it is paused.
    pub is_paused: bool,
    /// Why backpressure has stopped it from admitting records.
    pub stall: Option<String>,
    /// The record that blocks the commit, then the oldest of those that have failed.
    pub stuck: Vec<StuckRecord>,
}

/// The first unfinished record of a lane.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StuckRecord {
    /// Its offset.
    pub offset: i64,
    /// The start of its key, as text where it is UTF-8 and else as `0x` and hex. `None` if it is null or not in memory.
    pub key: Option<String>,
    /// The number of failed attempts.
    pub attempts: u32,
    /// Its last error.
    pub error: Option<String>,
    /// The time until the next attempt, in milliseconds.
    pub next_try_ms: Option<u64>,
    /// Whether a call or a dead letter is in flight.
    pub is_running: bool,
    /// Whether it has no attempts left.
    pub is_held: bool,
    /// The number of records known to be queued behind it in its lane.
    pub waiting_behind: u64,
}

/// A distribution of durations since the start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Histogram {
    /// The sample count of each bucket of [`BOUNDS_SECONDS`](Self::BOUNDS_SECONDS), followed by the overflow bucket.
    pub counts: [u64; Histogram::BOUNDS_SECONDS.len() + 1],
    /// The sum of all samples.
    pub sum_seconds: f64,
}

impl Histogram {
    /// The upper bound of each bucket.
    pub const BOUNDS_SECONDS: [f64; 20] = [
        1e-5, 1e-4, 1e-3, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0,
        3600.0, 86400.0,
    ];

    /// Records `count` samples of `duration`.
    pub(crate) fn add_samples(&mut self, duration: Duration, count: usize) {
        let seconds = duration.as_secs_f64();
        self.counts[Self::BOUNDS_SECONDS.partition_point(|&bound| bound < seconds)] += count as u64;
        self.sum_seconds += seconds * count as f64;
    }
}
