//! Stores which dead letters have been replayed, in the offset commits of a dedicated consumer group.
//!
//! A partition's committed offset is the first that may not have been sent. The metadata is a JSON array with a
//! checkpoint for each filter that went further. So any later replay, with any filter, can determine what was sent.
//! Replays to the origin use the group `keylane-replay:TOPIC`, and others `keylane-replay:TOPIC:TARGET`.

use std::collections::BTreeMap;

use keylane_client::{Commit, Error, ErrorKind, Offsets, Position, Result, TopicPartition};
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::letter::DeadLetter;
use super::scan::DeadLetters;
use crate::dead_letter::template::MAX_TOPIC_NAME_LENGTH;

/// Once a replay has left a dead letter unsent, it saves after this many. Each save reserves room for their ranges.
pub(super) const MAX_UNSAVED_LETTERS: usize = 32;
/// The JSON of one unsent range with offsets of 12 digits.
const MAX_RANGE_LENGTH: usize = 28;

/// Every dead letter below `before` that matches `filter` has been sent, except those in `unsent`.
///
/// An unknown field is an error: ignoring it would count unsent dead letters as sent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Checkpoint {
    before: i64,
    filter: Filter,
    /// Half-open offset ranges, in ascending order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unsent: Vec<(i64, i64)>,
}

impl Checkpoint {
    pub(super) fn new(filter: Filter) -> Self {
        Self { before: 0, filter, unsent: Vec::new() }
    }

    /// Adds the next dead letter that matches the filter.
    pub(super) fn advance(&mut self, offset: i64, is_sent: bool) {
        match self.unsent.last_mut() {
            _ if is_sent => {}
            Some((_, end)) if *end == self.before => *end = offset + 1,
            _ => self.unsent.push((offset, offset + 1)),
        }
        self.before = offset + 1;
    }

    /// Forgets the last `range_count` unsent ranges, and all progress after the start of the first of them.
    fn rewind(&mut self, range_count: usize) {
        let dropped = self.unsent.split_off(self.unsent.len().saturating_sub(range_count));
        if let Some(&(start, _)) = dropped.first() {
            self.before = start;
        }
    }

    fn covers(&self, letter: &DeadLetter) -> bool {
        letter.offset < self.before
            && !self.unsent.iter().any(|&(start, end)| (start..end).contains(&letter.offset))
            && self.filter.matches(letter)
    }
}

/// The commit of one partition.
#[derive(Clone, Debug)]
struct PartitionHistory {
    partition: TopicPartition,
    has_commit: bool,
    all_sent_before: i64,
    /// Oldest first.
    checkpoints: Vec<Checkpoint>,
}

impl PartitionHistory {
    fn covers(&self, letter: &DeadLetter) -> bool {
        letter.offset < self.all_sent_before || self.checkpoints.iter().any(|checkpoint| checkpoint.covers(letter))
    }

    /// Returns this history with `new` replacing an earlier checkpoint of the same filter.
    fn merge(&self, mut new: Checkpoint) -> Self {
        let mut merged = self.clone();
        if let Some(index) = merged.checkpoints.iter().position(|old| old.filter == new.filter) {
            let old = merged.checkpoints.remove(index);
            let not_reached = old.unsent.into_iter().filter(|&(_, end)| end > new.before);
            new.unsent.extend(not_reached.map(|(start, end)| (start.max(new.before), end)));
            new.before = new.before.max(old.before);
        }
        if new.filter == Filter::default() {
            let first_unsent = new.unsent.first().map_or(new.before, |&(start, _)| start);
            merged.all_sent_before = merged.all_sent_before.max(first_unsent);
        }
        merged.checkpoints.push(new);
        merged.checkpoints.retain(|checkpoint| checkpoint.before > merged.all_sent_before);
        merged
    }

    fn encode(&self) -> String {
        serde_json::to_string(&self.checkpoints).expect("a checkpoint has only numbers and strings")
    }
}

/// The commits of one history group, as they were when the replay was planned.
pub(super) struct GroupHistory {
    pub(super) group: String,
    offsets: Offsets,
    partitions: BTreeMap<i32, PartitionHistory>,
}

impl GroupHistory {
    async fn load(letters: &DeadLetters, target: Option<&str>) -> Result<Self> {
        let names: Vec<_> = ["keylane-replay", &letters.topic].into_iter().chain(target).collect();
        let group = names.join(":");
        let offsets = Offsets::new(&letters.client, &group);
        let requested: Vec<_> = letters.ranges.iter().map(|(partition, _)| partition.clone()).collect();
        let commits = offsets.fetch_committed(&requested).require_all().await?;
        let mut partitions = BTreeMap::new();
        for ((partition, range), commit) in letters.ranges.iter().zip(commits) {
            let checkpoints = match &commit {
                Some(commit) if !commit.metadata.is_empty() => serde_json::from_str(&commit.metadata).map_err(|error| {
                    let message = format!(
                        "cannot read the replay history of {partition} in group {group}: {error}; if a newer keylane \
                         wrote it, use that version, or else delete the group to forget which dead letters were sent"
                    );
                    Error::new(ErrorKind::Corrupt, message)
                })?,
                _ => Vec::new(),
            };
            let history = PartitionHistory {
                partition: partition.clone(),
                has_commit: commit.is_some(),
                all_sent_before: commit.map_or(range.start, |commit| commit.position.offset),
                checkpoints,
            };
            partitions.insert(partition.partition, history);
        }
        Ok(Self { group, offsets, partitions })
    }

    pub(super) fn has_commit(&self, partition: i32) -> bool {
        self.partitions[&partition].has_commit
    }

    /// Commits the unchanged history, padded to the size that it has once `filter` reaches `end_offset`. This proves
    /// that the progress can be stored, before any record is sent.
    ///
    /// With `may_evict`, the oldest checkpoints are dropped to make room, so their dead letters can be sent again.
    pub(super) async fn reserve(
        &mut self,
        partition: i32,
        filter: &Filter,
        end_offset: i64,
        may_evict: bool,
    ) -> Result<()> {
        loop {
            let history = &self.partitions[&partition];
            let final_history = history.merge(Checkpoint { before: end_offset, ..Checkpoint::new(filter.clone()) });
            let mut metadata = history.encode();
            metadata += &" ".repeat(final_history.encode().len().saturating_sub(metadata.len()));
            match self.commit(history, metadata).await {
                Err(error) if error.kind() == ErrorKind::MetadataTooLarge && may_evict => {
                    let history = self.partitions.get_mut(&partition).filter(|history| !history.checkpoints.is_empty());
                    let evicted_filter = history.ok_or(error)?.checkpoints.remove(0).filter;
                    tracing::warn!(
                        partition,
                        "the replay history is full, so it drops the replay of {evicted_filter:?}"
                    );
                }
                result => return result,
            }
        }
    }

    /// Stores `checkpoint`, which has all progress of the current replay in `partition`. If that leaves no room for
    /// more unsent ranges, it returns the offset at which the replay must stop.
    pub(super) async fn save(&self, partition: i32, mut checkpoint: Checkpoint) -> Result<Option<i64>> {
        let stored = &self.partitions[&partition];
        let history = stored.merge(checkpoint.clone());
        let has_unsent = history.checkpoints.iter().any(|checkpoint| !checkpoint.unsent.is_empty());
        let padding = " ".repeat(if has_unsent { MAX_UNSAVED_LETTERS / 2 * MAX_RANGE_LENGTH } else { 0 });
        match self.commit(&history, history.encode() + &padding).await {
            Err(error) if error.kind() == ErrorKind::MetadataTooLarge => {}
            result => return result.map(|()| None),
        }
        let mut dropped_count = 1;
        loop {
            let history = stored.merge(checkpoint.clone());
            match self.commit(&history, history.encode()).await {
                // A duplicate is better than a dead letter that counts as sent and is not.
                Err(error) if error.kind() == ErrorKind::MetadataTooLarge && !checkpoint.unsent.is_empty() => {
                    checkpoint.rewind(dropped_count);
                    dropped_count *= 2;
                    tracing::warn!(
                        "the replay history of {} has no room for the progress from offset {}, so the next replay \
                         repeats any later dead letter that this one sent",
                        history.partition,
                        checkpoint.before
                    );
                }
                result => {
                    let merged = history.checkpoints.iter().find(|merged| merged.filter == checkpoint.filter);
                    return result.map(|()| Some(merged.map_or(history.all_sent_before, |merged| merged.before)));
                }
            }
        }
    }

    async fn commit(&self, history: &PartitionHistory, metadata: String) -> Result<()> {
        let commit = Commit::new(history.partition.clone(), Position::at(history.all_sent_before), metadata);
        self.offsets.commit(vec![commit]).await.into_iter().collect()
    }
}

/// The history groups of one dead-letter topic. Each is loaded when a dead letter first needs it.
pub(super) struct History {
    letters: DeadLetters,
    /// By target, where `None` is the origin. The error is that of a group that this user may not describe.
    groups: BTreeMap<Option<String>, Result<GroupHistory>>,
}

impl History {
    pub(super) fn new(letters: &DeadLetters) -> Self {
        Self { letters: letters.clone(), groups: BTreeMap::new() }
    }

    /// Returns the history of replays to `target`, or to the origin if that is `None`.
    pub(super) async fn load_group(&mut self, target: Option<&str>) -> Result<&mut GroupHistory> {
        let key = target.map(str::to_owned);
        if !self.groups.contains_key(&key) {
            let group = match GroupHistory::load(&self.letters, target).await {
                Err(error) if error.kind() != ErrorKind::Auth => return Err(error),
                result => result,
            };
            self.groups.insert(key.clone(), group);
        }
        self.groups.get_mut(&key).expect("it was inserted above").as_mut().map_err(|error| error.clone())
    }

    /// Whether `letter` has been sent to `destination`, by a replay with or without an explicit target.
    pub(super) async fn was_sent(&mut self, letter: &DeadLetter, destination: &str) -> Result<bool> {
        let covers = |group: &mut GroupHistory| group.partitions[&letter.partition].covers(letter);
        if letter.origin.topic.as_deref() != Some(destination) {
            return self.load_group(Some(destination)).await.map(covers);
        }
        if self.load_group(None).await.map(covers)? {
            return Ok(true);
        }
        if destination.len() > MAX_TOPIC_NAME_LENGTH {
            return Ok(false);
        }
        // A replay that names the origin as its target writes both groups, but earlier versions wrote only this one.
        // A replay to the origin must keep working without an ACL on it.
        let is_first_use = !self.groups.contains_key(&Some(destination.to_owned()));
        match self.load_group(Some(destination)).await {
            Err(error) if error.kind() == ErrorKind::Auth => {
                if is_first_use {
                    tracing::warn!(
                        "replays by earlier versions with the target {destination} are not counted: {error}"
                    );
                }
                Ok(false)
            }
            result => result.map(covers),
        }
    }
}
