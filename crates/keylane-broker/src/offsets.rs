//! The committed offsets of every group. They never expire.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;

/// Commits have a limit of their own, so that consumers can commit when the logs are full.
const MAX_BYTES: usize = 256 << 20;
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// A group's latest commit for a partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Committed {
    /// The next offset to read.
    pub offset: i64,
    /// The leader epoch sent with it, or -1.
    pub leader_epoch: i32,
    /// The metadata string sent with it.
    pub metadata: String,
}

impl Committed {
    fn get_memory_bytes(&self) -> usize {
        ENTRY_OVERHEAD_BYTES + self.metadata.len()
    }
}

type CommitsByPartition = BTreeMap<i32, Committed>;
type CommitsByTopic = BTreeMap<String, CommitsByPartition>;

#[derive(Debug, Clone, Default)]
pub(crate) struct Offsets {
    groups: BTreeMap<String, CommitsByTopic>,
    bytes: usize,
}

impl Offsets {
    pub(crate) fn get_group_commits(&self, group: &str) -> Option<&CommitsByTopic> {
        self.groups.get(group)
    }

    pub(crate) fn get(&self, group: &str, topic: &str, partition: i32) -> Option<&Committed> {
        self.groups.get(group)?.get(topic)?.get(&partition)
    }

    pub(crate) fn store(
        &mut self,
        group: &str,
        topic: &str,
        partition: i32,
        committed: Committed,
    ) -> Result<(), ResponseError> {
        let bytes = self.bytes + committed.get_memory_bytes()
            - self.get(group, topic, partition).map_or(0, Committed::get_memory_bytes);
        if bytes > MAX_BYTES {
            return Err(ResponseError::InvalidCommitOffsetSize);
        }
        self.bytes = bytes;
        self.groups
            .entry(group.to_owned())
            .or_default()
            .entry(topic.to_owned())
            .or_default()
            .insert(partition, committed);
        Ok(())
    }

    /// Replaces the commits of `group` with those in `source`.
    pub(crate) fn copy_group(&mut self, group: &str, source: &Self) {
        self.remove_group(group);
        if let Some(topics) = source.get_group_commits(group) {
            self.bytes += topics.values().map(sum_memory_bytes).sum::<usize>();
            self.groups.insert(group.to_owned(), topics.clone());
        }
    }

    pub(crate) fn remove_group(&mut self, group: &str) {
        self.bytes -= self.groups.remove(group).unwrap_or_default().values().map(sum_memory_bytes).sum::<usize>();
    }

    pub(crate) fn remove_topic(&mut self, topic: &str) {
        for topics in self.groups.values_mut() {
            self.bytes -= topics.remove(topic).as_ref().map_or(0, sum_memory_bytes);
        }
    }
}

fn sum_memory_bytes(partitions: &CommitsByPartition) -> usize {
    partitions.values().map(Committed::get_memory_bytes).sum()
}
