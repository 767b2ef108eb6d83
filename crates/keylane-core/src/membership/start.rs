//! Why a partition has no committed offset. Only a group's first start on a topic may skip records.

use std::collections::BTreeSet;

/// The reason that a partition has no commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MissingCommitReason {
    /// The group has not read the topic before, so `auto.offset.reset` applies.
    FirstStart,
    /// The group has read the topic but not this partition: it was added later, or its offset expired.
    NewToGroup,
    /// The topic appeared after this member started, so none of its records is backlog.
    NewTopic,
    /// This member observed a commit for the partition, and it no longer exists.
    CommitDeleted,
    /// This member observed that the topic was deleted and created again.
    Recreated,
}

/// What a member has observed of one topic's commits.
///
/// The first observation decides whether this is the group's first start. A member makes it before it joins, when no
/// other member of its generation can have committed, so that their initial commits do not change the result.
#[derive(Debug)]
pub struct TopicHistory {
    id: Option<[u8; 16]>,
    /// Partitions that existed at the group's first start, and have had no commit since.
    unstarted: BTreeSet<i32>,
    started: BTreeSet<i32>,
    /// The reason for a partition that is in neither set.
    default_reason: MissingCommitReason,
}

impl TopicHistory {
    /// Records the first observation of a topic. `committed` lists the partitions that had a commit then.
    pub fn new(id: Option<[u8; 16]>, partition_count: i32, committed: impl IntoIterator<Item = i32>) -> Self {
        let started: BTreeSet<_> = committed.into_iter().collect();
        let unstarted = if started.is_empty() { (0..partition_count).collect() } else { BTreeSet::new() };
        Self { id, unstarted, started, default_reason: MissingCommitReason::NewToGroup }
    }

    /// A topic that did not exist when the member started. It has no `id` while it is still missing.
    pub fn for_new_topic(id: Option<[u8; 16]>) -> Self {
        Self { id, unstarted: BTreeSet::new(), started: BTreeSet::new(), default_reason: MissingCommitReason::NewTopic }
    }

    /// Records that the topic exists with `id`. A changed id means that it was recreated.
    pub fn record_topic_id(&mut self, id: Option<[u8; 16]>) {
        if self.id.zip(id).is_some_and(|(before, now)| before != now) {
            self.record_deletion();
        }
        self.id = id.or(self.id);
    }

    /// Records that the topic does not exist.
    pub fn record_deletion(&mut self) {
        let has_existed = self.id.is_some() || self.default_reason != MissingCommitReason::NewTopic;
        if has_existed {
            *self = Self { default_reason: MissingCommitReason::Recreated, ..Self::for_new_topic(None) };
        }
    }

    /// Records that `partition` has a commit.
    pub fn record_commit(&mut self, partition: i32) {
        self.unstarted.remove(&partition);
        self.started.insert(partition);
    }

    /// Whether a partition of the group's first start still has no observed commit.
    pub fn is_starting(&self) -> bool {
        !self.unstarted.is_empty()
    }

    /// Returns the reason that `partition` has no commit.
    pub fn get_missing_commit_reason(&self, partition: i32) -> MissingCommitReason {
        if self.unstarted.contains(&partition) {
            MissingCommitReason::FirstStart
        } else if self.started.contains(&partition) {
            MissingCommitReason::CommitDeleted
        } else {
            self.default_reason
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commit_of_one_partition_does_not_end_the_first_start_of_others() {
        let mut history = TopicHistory::new(None, 2, []);
        history.record_commit(0);
        let reasons = [0, 1, 2].map(|partition| history.get_missing_commit_reason(partition));
        assert_eq!(
            reasons,
            [MissingCommitReason::CommitDeleted, MissingCommitReason::FirstStart, MissingCommitReason::NewToGroup]
        );
    }

    #[test]
    fn existing_commit_rules_out_a_first_start() {
        assert_eq!(TopicHistory::new(None, 2, [0]).get_missing_commit_reason(1), MissingCommitReason::NewToGroup);
    }

    #[test]
    fn topic_created_later_is_not_a_first_start() {
        let mut history = TopicHistory::for_new_topic(None);
        history.record_deletion();
        history.record_topic_id(Some([1; 16]));
        assert_eq!(history.get_missing_commit_reason(0), MissingCommitReason::NewTopic);
    }

    #[test]
    fn recreated_topic_is_not_a_first_start() {
        let mut history = TopicHistory::new(Some([1; 16]), 2, []);
        history.record_topic_id(Some([1; 16]));
        assert_eq!(history.get_missing_commit_reason(0), MissingCommitReason::FirstStart);
        history.record_topic_id(Some([2; 16]));
        assert_eq!(history.get_missing_commit_reason(0), MissingCommitReason::Recreated);
    }
}
