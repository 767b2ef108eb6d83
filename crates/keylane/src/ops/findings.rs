//! Diagnoses why a listener is behind, as text for the dashboard and `keylane status`.

use std::cmp::Reverse;

use serde::{Deserialize, Serialize};

use crate::status::{Histogram, ListenerStatus, PartitionStatus, Status, StuckRecord};

const BLOCKED_THRESHOLD_MS: u64 = 1000;
const MAX_KEY_CHARS: usize = 60;
const SLOW_CALL_THRESHOLD_MS: u64 = 10_000;
/// A listener has a backlog if its unfinished records are at least this multiple of its concurrency limit.
const BACKLOG_PER_CALL: u64 = 4;

/// The response of `/api/status`. Like [`Status`], it contains record keys and error messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Overview {
    /// The snapshot of the app.
    #[serde(flatten)]
    pub status: Status,
    /// The diagnostics, most severe first.
    pub findings: Vec<Finding>,
    /// The bounds of the histograms' buckets.
    pub bounds_seconds: Vec<f64>,
}

/// A diagnostic: one reason why a listener is behind, or may fall behind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The listener's index in [`Status::listeners`].
    pub listener: usize,
    /// Its severity.
    pub severity: Severity,
    /// A summary of the problem.
    pub title: String,
    /// The consequence, or a suggested remedy.
    pub detail: String,
}

/// The severity of a [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// Informational: nothing has failed.
    Note,
    /// Some records are delayed.
    Warning,
    /// Processing has stopped, or needs an operator.
    Critical,
}

impl From<Status> for Overview {
    fn from(status: Status) -> Self {
        let mut findings = Vec::new();
        for (index, listener) in status.listeners.iter().enumerate() {
            let mut collector = FindingCollector { listener: index, findings: &mut findings };
            collector.check_membership(listener);
            collector.check_handler(listener);
            collector.check_failed_records(listener);
            collector.check_slow_calls(listener);
            collector.check_limits(listener);
        }
        findings.sort_by_key(|finding| Reverse(finding.severity));
        Self { status, findings, bounds_seconds: Histogram::BOUNDS_SECONDS.into() }
    }
}

struct FindingCollector<'a> {
    listener: usize,
    findings: &'a mut Vec<Finding>,
}

impl FindingCollector<'_> {
    fn add(&mut self, severity: Severity, title: impl Into<String>, detail: impl Into<String>) {
        self.findings.push(Finding { listener: self.listener, severity, title: title.into(), detail: detail.into() });
    }

    fn check_membership(&mut self, listener: &ListenerStatus) {
        if listener.is_stopping {
            self.add(Severity::Note, "Stopping", "Running calls end, and then their progress is committed.");
        } else if listener.rebalances == 0 {
            self.add(Severity::Note, "Joining the group", "Work starts once the group has assigned its partitions.");
        } else if listener.connected_members < listener.members {
            let detail = "The group's coordinator has not confirmed the session, so no record starts until it does.";
            self.add(Severity::Critical, "Disconnected from Kafka", detail);
        } else if listener.partitions.is_empty() {
            self.add(Severity::Note, "No partitions", "All are assigned to other instances. This one is on standby.");
        }
        if let Some(error) = &listener.commit_error {
            self.add(Severity::Critical, "Commits are failing", error);
        }
    }

    fn check_handler(&mut self, listener: &ListenerStatus) {
        if listener.blocked_ms > BLOCKED_THRESHOLD_MS {
            let title = format!("A thread has been blocked for {} s", listener.blocked_ms / 1000);
            self.add(Severity::Critical, title, "If the handler blocks or computes, use `blocking` instead of `each`.");
        }
        if listener.is_probing {
            let detail =
                "The circuit breaker is open: it probes without consuming attempts, and resumes on the first success.";
            self.add(Severity::Critical, "Every call is failing", detail);
        }
        if listener.is_flooded {
            let detail = "The listener is throttled until a record succeeds. Has the records' format changed?";
            self.add(Severity::Critical, "Every record is being rejected", detail);
        }
    }

    fn check_failed_records(&mut self, listener: &ListenerStatus) {
        let stuck = listener
            .partitions
            .iter()
            .flat_map(|partition| partition.stuck.iter().map(move |record| (partition, record)));
        // A single failure with a short backoff is normal, and is not reported.
        let is_soon = |wait_ms: u64| wait_ms <= 1000;
        let failing: Vec<_> = stuck
            .filter(|(_, record)| record.is_held || record.attempts > 1 || !record.next_try_ms.is_none_or(is_soon))
            .collect();
        let worst =
            failing.iter().max_by_key(|(partition, record)| (record.is_held, partition.end_offset - record.offset));
        let Some((partition, record)) = worst else { return };
        let (severity, state) = if record.is_held {
            (Severity::Critical, "has no attempts left")
        } else {
            (Severity::Warning, "is failing")
        };
        let others = match failing.len() - 1 {
            0 => String::new(),
            1 => " 1 more lane is failing.".to_owned(),
            count => format!(" {count} more lanes are failing."),
        };
        self.add(
            severity,
            format!("{} {state}", describe_record(record)),
            describe_commit_impact(partition, record) + &others,
        );
    }

    fn check_slow_calls(&mut self, listener: &ListenerStatus) {
        let blockers = listener.partitions.iter().filter_map(|partition| Some((partition, partition.stuck.first()?)));
        let slow = blockers.filter(|(partition, record)| {
            let is_first_call = record.is_running && record.attempts == 0;
            is_first_call && record.offset == partition.committed && partition.commit_held_ms > SLOW_CALL_THRESHOLD_MS
        });
        if let Some((partition, record)) = slow.max_by_key(|(partition, _)| partition.commit_held_ms) {
            let title =
                format!("{} is still running after {} s", describe_record(record), partition.commit_held_ms / 1000);
            self.add(Severity::Warning, title, describe_commit_impact(partition, record));
        }
    }

    fn check_limits(&mut self, listener: &ListenerStatus) {
        let join_names = |predicate: fn(&&PartitionStatus) -> bool| {
            let names: Vec<_> = listener.partitions.iter().filter(predicate).map(format_partition).collect();
            (!names.is_empty()).then(|| names.join(", "))
        };
        if listener.is_paused {
            return self.add(Severity::Warning, "Paused", "No record starts until the listener is resumed.");
        }
        if let Some(paused) = join_names(|partition| partition.is_paused) {
            self.add(Severity::Warning, "Partitions are paused", paused);
        }
        let active = || listener.partitions.iter().filter(|partition| !partition.is_paused);
        let running: usize = active().map(|partition| partition.running_lanes).sum();
        let unfinished: u64 = active().map(|partition| partition.unfinished).sum();
        if listener.is_probing || unfinished < BACKLOG_PER_CALL.saturating_mul(listener.concurrency as u64) {
            return;
        }
        if running >= listener.concurrency {
            let title = format!("At the concurrency limit of {}", listener.concurrency);
            self.add(Severity::Note, title, "Raise it, add instances, or make the handler faster.");
        } else if let Some(rate) = listener.rate {
            self.add(
                Severity::Note,
                format!("Limited to {rate} records per second"),
                "A higher rate clears the backlog sooner.",
            );
        } else if let Some((partition, stall)) =
            active().find_map(|partition| Some((partition, partition.stall.as_ref()?)))
        {
            self.add(
                Severity::Warning,
                format!("{} admits no more records", format_partition(partition)),
                format!("That is because {stall}."),
            );
        } else if running > 0 && active().all(|partition| partition.waiting_lanes == 0) {
            let detail = "A lane runs one record at a time, so more concurrency does not help. Is one key hot?";
            self.add(Severity::Note, format!("The backlog is in only {running} of the lanes"), detail);
        }
    }
}

fn describe_record(record: &StuckRecord) -> String {
    match &record.key {
        None => "A record".to_owned(),
        Some(key) if key.chars().count() > MAX_KEY_CHARS => format!("Key “{key:.MAX_KEY_CHARS$}…”"),
        Some(key) => format!("Key “{key}”"),
    }
}

fn describe_commit_impact(partition: &PartitionStatus, record: &StuckRecord) -> String {
    let (name, offset, PartitionStatus { lag, unfinished, .. }) =
        (format_partition(partition), record.offset, partition);
    format!(
        "It holds the commit of {name} at offset {offset}. The lag there is {lag}, with {unfinished} really left to do."
    )
}

fn format_partition(partition: &PartitionStatus) -> String {
    format!("{}-{}", partition.topic, partition.partition)
}
