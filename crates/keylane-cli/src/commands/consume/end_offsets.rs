//! Decides when `consume --until-end` has reached the end offset of every partition.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keylane_client::{Client, Consumer, OffsetSpec, PartitionResults, TopicPartition};
use tokio::time::Instant;

use crate::error::{Error, Result};

/// How long the group must be stable before an empty assignment counts as final. The group's description can be ahead
/// of the response that brings this member its partitions.
const MIN_STABLE_DURATION: Duration = Duration::from_secs(1);
/// How long no position may advance before the remaining partitions are checked. It is longer than a leader failover.
const PROGRESS_TIMEOUT: Duration = Duration::from_secs(15);

pub(super) struct EndOffsets {
    /// Every partition of the topics to read, including those of other group members.
    subscribed: Vec<TopicPartition>,
    /// Since when this member has had an empty assignment in a stable group.
    idle_since: Option<Instant>,
    /// The end offset of each partition, as first looked up.
    ends: BTreeMap<TopicPartition, i64>,
    /// Partitions whose end could not be read. They are retried once all others are done.
    unavailable: BTreeSet<TopicPartition>,
    /// The partitions that were not at their end at the last check, each with its position if it has started.
    remaining: Vec<(TopicPartition, Option<i64>)>,
    remaining_changed_at: Instant,
}

impl EndOffsets {
    pub(super) fn new(subscribed: Vec<TopicPartition>) -> Self {
        Self {
            subscribed,
            idle_since: None,
            ends: BTreeMap::new(),
            unavailable: BTreeSet::new(),
            remaining: Vec::new(),
            remaining_changed_at: Instant::now(),
        }
    }

    pub(super) fn get_end(&self, partition: &TopicPartition) -> Option<i64> {
        self.ends.get(partition).copied()
    }

    /// Pauses each partition that is at its end, and returns whether all are. Fails if only unavailable ones are left.
    pub(super) async fn check_done(&mut self, client: &Client, consumer: &mut Consumer) -> Result<bool> {
        let (assigned, starting) = (consumer.assignment(), consumer.get_starting_partitions());
        let partitions = [assigned.as_slice(), &starting].concat();
        if partitions.is_empty() {
            return Ok(consumer.has_joined() && self.is_empty_assignment_final(client).await?);
        }
        self.idle_since = None;
        if partitions.iter().any(|partition| self.get_end(partition).is_none() && !self.unavailable.contains(partition))
        {
            // With the healthy partitions included, a slow broker does not delay them.
            self.store_ends(client.list_offsets(&partitions, OffsetSpec::Latest).await);
        }
        let mut has_work = starting.iter().any(|partition| self.ends.contains_key(partition));
        let mut remaining = Vec::from_iter(starting.iter().map(|partition| (partition.clone(), None)));
        for partition in &assigned {
            let position = consumer.position(partition)?.offset;
            if self.get_end(partition).is_none_or(|end| position < end) {
                remaining.push((partition.clone(), Some(position)));
            }
            if self.get_end(partition).is_some_and(|end| position < end) {
                consumer.resume(partition)?;
                has_work = true;
            } else {
                consumer.pause(partition)?;
            }
        }
        let unavailable_count = partitions.iter().filter(|partition| self.get_end(partition).is_none()).count();
        if has_work {
            self.check_progress(client, remaining).await?;
            return Ok(false);
        }
        if unavailable_count == 0 {
            return Ok(true);
        }
        let errors = self.store_ends(client.list_offsets(&partitions, OffsetSpec::Latest).wait_for_responses().await);
        if errors.len() == unavailable_count {
            return Err(Error::for_partitions("not read", &errors));
        }
        Ok(false)
    }

    /// Fails if `remaining` has not changed for `PROGRESS_TIMEOUT`, and all of its partitions are unavailable.
    async fn check_progress(&mut self, client: &Client, remaining: Vec<(TopicPartition, Option<i64>)>) -> Result<()> {
        if remaining == self.remaining {
            if self.remaining_changed_at.elapsed() < PROGRESS_TIMEOUT {
                return Ok(());
            }
            let partitions = Vec::from_iter(remaining.iter().map(|(partition, _)| partition.clone()));
            let results = client.list_offsets(&partitions, OffsetSpec::Latest).wait_for_responses().await;
            let errors = Vec::from_iter(results.into_iter().filter_map(|(_, result)| result.err()));
            if errors.len() == partitions.len() {
                return Err(Error::for_partitions("not read", &errors));
            }
        }
        self.remaining = remaining;
        self.remaining_changed_at = Instant::now();
        Ok(())
    }

    /// A new member's first assignment is also empty while other members are still releasing its partitions.
    async fn is_empty_assignment_final(&mut self, client: &Client) -> Result<bool> {
        let group = client.admin().describe_group(&client.settings().group.id).await?;
        let is_stable = group.is_some_and(|group| {
            let owned = BTreeSet::from_iter(group.members.iter().flat_map(|member| &member.partitions));
            group.state == "Stable" && self.subscribed.iter().all(|partition| owned.contains(partition))
        });
        if !is_stable {
            self.idle_since = None;
            return Ok(false);
        }
        let is_final = self.idle_since.get_or_insert_with(Instant::now).elapsed() >= MIN_STABLE_DURATION;
        if is_final {
            tracing::warn!("the group's other members own every partition, so this member has nothing to read");
        }
        Ok(is_final)
    }

    /// Returns the error of each partition whose end is still unknown.
    fn store_ends(&mut self, results: PartitionResults<i64>) -> Vec<keylane_client::Error> {
        let mut errors = Vec::new();
        for (partition, result) in results {
            match result {
                _ if self.ends.contains_key(&partition) => {}
                Ok(end) => {
                    self.ends.insert(partition, end);
                }
                Err(error) => {
                    self.unavailable.insert(partition);
                    errors.push(error);
                }
            }
        }
        errors
    }
}
