//! Computes a group's new commits, and what they do to its finished and unfinished records. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use keylane_client::{Client, Commit, CommittedOffset, Isolation, OffsetSpec, Position, TopicPartition};
use keylane_core::progress::{DEFAULT_LIMIT_CHARS, Fingerprint};
use serde::Serialize;

use super::args::Args;
use super::offsets_file::read_offsets;
use crate::commands::groups::committed_progress::{count_dropped, count_repeated, decode_progress, rewind_to};
use crate::error::{Error, Result};
use crate::output::{Row, format_or_dash};

#[derive(Default)]
pub(super) struct Plan<'a> {
    pub(super) changes: Vec<Change<'a>>,
    /// An error for each partition that cannot be reset.
    pub(super) failures: Vec<keylane_client::Error>,
}

#[derive(Serialize)]
pub(super) struct Change<'a> {
    pub(super) group: &'a str,
    pub(super) topic: String,
    pub(super) partition: i32,
    pub(super) new_offset: i64,
    old_offset: Option<i64>,
    /// Unfinished records that will never run.
    dropped: Option<u64>,
    /// Finished records that will run again.
    repeated: Option<u64>,
    /// Unfinished records from before the requested time, which will still run.
    #[serde(skip)]
    pub(super) kept_count: u64,
    #[serde(skip)]
    leader_epoch: Option<i32>,
    #[serde(skip)]
    metadata: String,
}

impl Row for Change<'_> {
    const HEADINGS: &'static [&'static str] =
        &["GROUP", "TOPIC", "PARTITION", "NEW-OFFSET", "OLD-OFFSET", "DROPPED", "REPEATED"];

    fn format_cells(&self) -> Vec<String> {
        vec![
            self.group.to_owned(),
            self.topic.clone(),
            self.partition.to_string(),
            self.new_offset.to_string(),
            format_or_dash(self.old_offset),
            format_or_dash(self.dropped),
            format_or_dash(self.repeated),
        ]
    }
}

impl Change<'_> {
    pub(super) fn to_commit(&self) -> Commit {
        let position = Position { offset: self.new_offset, leader_epoch: self.leader_epoch };
        Commit::new(TopicPartition::new(self.topic.as_str(), self.partition), position, self.metadata.clone())
    }
}

/// The offsets of one partition's log.
struct LogOffsets {
    start: i64,
    end: i64,
    /// The first offset at or after the requested time, if the reset is by time.
    at_time: Option<i64>,
}

impl<'a> Plan<'a> {
    pub(super) async fn add_group(&mut self, client: &Client, group: &'a str, args: &Args) -> Result<()> {
        let member_count = client.admin().describe_group(group).await?.map_or(0, |found| found.members.len());
        if member_count > 0 {
            return Err(Error::failed(format_args!(
                "group {group:?} has {member_count} member(s); stop them before a reset"
            )));
        }
        let commits = client.admin().offsets(group).list_committed().await?;
        let file_offsets = match &args.from_file {
            Some(path) => read_offsets(path, group)?,
            None => BTreeMap::new(),
        };
        let partitions: Vec<_> = if args.all_topics {
            commits.keys().cloned().collect()
        } else {
            resolve_partitions(client, &args.topic).await?.into_iter().chain(file_offsets.keys().cloned()).collect()
        };
        for (partition, log) in partitions.iter().zip(list_log_offsets(client, &partitions, args).await) {
            let log = match log {
                Ok(log) => log,
                Err(error) => {
                    self.failures.push(error);
                    continue;
                }
            };
            let commit = commits.get(partition);
            let requested = match (args.shift_by.or(args.to_current.then_some(0)), commit) {
                (Some(shift), Some(commit)) => commit.position.offset.saturating_add(shift),
                (Some(_), None) => {
                    return Err(Error::failed(format_args!(
                        "group {group:?} has no offset for {partition} yet; try --to-offset"
                    )));
                }
                (None, _) if args.to_earliest => log.start,
                (None, _) => args.to_offset.or(file_offsets.get(partition).copied()).or(log.at_time).unwrap_or(log.end),
            };
            let offset = requested.min(log.end).max(log.start);
            if offset != requested {
                tracing::warn!(
                    "requested offset {requested} is outside the log range {}..={} of {partition}; using {offset}",
                    log.start,
                    log.end
                );
            }
            let keeps_unfinished = log.at_time.is_some() && !args.force;
            self.changes.push(plan_change(client, group, partition, commit, &log, offset, keeps_unfinished));
        }
        Ok(())
    }
}

/// The change after which every record from `offset` on runs, and under `keeps_unfinished` each older unfinished one.
fn plan_change<'a>(
    client: &Client,
    group: &'a str,
    partition: &TopicPartition,
    commit: Option<&CommittedOffset>,
    log: &LogOffsets,
    offset: i64,
    keeps_unfinished: bool,
) -> Change<'a> {
    let mut change = Change {
        group,
        topic: partition.topic.to_string(),
        partition: partition.partition,
        new_offset: offset,
        old_offset: None,
        dropped: None,
        repeated: None,
        kept_count: 0,
        leader_epoch: None,
        metadata: String::new(),
    };
    let Some(commit) = commit else { return change };
    let map = decode_progress(client, partition, commit);
    // Records that retention has deleted are gone with or without a reset.
    let older_unfinished_count = count_dropped(&map, offset).saturating_sub(count_dropped(&map, log.start));
    change.old_offset = Some(commit.position.offset);
    change.repeated = Some(count_repeated(&map, offset));
    change.dropped = Some(older_unfinished_count);
    if keeps_unfinished && map.committed < offset && log.start < offset {
        let fingerprint = Fingerprint::new(client.cluster_id(), partition);
        change.new_offset = commit.position.offset;
        change.leader_epoch = commit.position.leader_epoch;
        change.metadata = rewind_to(&map, offset).encode(fingerprint, DEFAULT_LIMIT_CHARS);
        change.kept_count = older_unfinished_count;
        change.dropped = Some(0);
    }
    change
}

/// One result for each of `partitions`, in their order.
async fn list_log_offsets(
    client: &Client,
    partitions: &[TopicPartition],
    args: &Args,
) -> Vec<keylane_client::Result<LogOffsets>> {
    let list = async |spec| {
        client.list_offsets_with_isolation(partitions, spec, Isolation::ReadUncommitted).wait_for_responses().await
    };
    let list_at_time = async {
        match args.to_datetime.or(args.by_duration) {
            Some(timestamp_ms) => list(OffsetSpec::Timestamp(timestamp_ms)).await,
            None => Vec::new(),
        }
    };
    let (starts, at_time) = tokio::join!(list(OffsetSpec::Earliest), list_at_time);
    // Read last, so that no other offset lies beyond it.
    let ends = list(OffsetSpec::Latest).await;
    let mut at_time = at_time.into_iter().map(|(_, offset)| offset);
    let mut logs = Vec::new();
    for ((_, start), (_, end)) in starts.into_iter().zip(ends) {
        let at_time = at_time.next().transpose();
        logs.push(start.and_then(|start| Ok(LogOffsets { start, end: end?, at_time: at_time? })));
    }
    logs
}

/// The partitions that the values of `--topic` name.
async fn resolve_partitions(client: &Client, topics: &[String]) -> Result<BTreeSet<TopicPartition>> {
    let mut partitions = BTreeSet::new();
    for text in topics {
        let Some((name, numbers)) = text.split_once(':') else {
            partitions.extend(client.describe_topic(text).await?.topic_partitions());
            continue;
        };
        let topic = client.describe_topic(name).await?;
        for number in numbers.split(',') {
            let invalid = |_| Error::usage(format_args!("--topic {text:?}: write partitions as {name}:0,1"));
            let index = topic.partition(number.trim().parse().map_err(invalid)?)?.index;
            partitions.insert(TopicPartition::new(name, index));
        }
    }
    Ok(partitions)
}
