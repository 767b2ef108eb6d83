//! The commits that have no final result yet, their callers, and the backoff of those that failed. It does no I/O.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use keylane_core::TopicPartition;
use keylane_core::membership::AssignmentId;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::Commit;
use super::offset_commit::QueuedCommit;
use crate::backoff::Backoff;
use crate::{Error, Result};

pub(super) type ResultReceiver = oneshot::Receiver<Result<()>>;
pub(super) type CommitKey = (TopicPartition, AssignmentId);

pub(super) fn get_key(commit: &Commit) -> CommitKey {
    (commit.partition.clone(), commit.assignment)
}

/// The result of one attempt.
pub(super) enum AttemptResult {
    Final(Result<()>),
    Retry(Error),
}

/// A caller that waits for the result of one commit.
pub(super) struct Waiter {
    deadline: Instant,
    reply: oneshot::Sender<Result<()>>,
}

impl Waiter {
    pub(super) fn new(deadline: Instant) -> (Self, ResultReceiver) {
        let (reply, receiver) = oneshot::channel();
        (Self { deadline, reply }, receiver)
    }

    fn send_result(self, result: Result<()>) {
        // The caller need not wait for its result.
        let _ = self.reply.send(result);
    }
}

struct PendingEntry {
    /// The newest commit of its key. The callers of those that it replaced share its result.
    queued: QueuedCommit,
    /// Never empty, and in the order of their deadlines.
    waiters: VecDeque<Waiter>,
    /// Set once an attempt has failed. It then waits for `PendingCommits::retry_at`.
    last_error: Option<Error>,
}

pub(super) struct PendingCommits {
    entries: BTreeMap<CommitKey, PendingEntry>,
    /// One backoff for all failed commits, so that their retries share a request.
    backoff: Backoff,
    retry_at: Instant,
}

impl PendingCommits {
    pub(super) fn new(backoff: Backoff) -> Self {
        Self { entries: BTreeMap::new(), backoff, retry_at: Instant::now() }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn add(&mut self, queued: QueuedCommit, waiter: Waiter) {
        match self.entries.entry(get_key(&queued.commit)) {
            Entry::Occupied(mut entry) => {
                entry.get_mut().queued = queued;
                entry.get_mut().waiters.push_back(waiter);
            }
            Entry::Vacant(entry) => {
                entry.insert(PendingEntry { queued, waiters: VecDeque::from([waiter]), last_error: None });
            }
        }
    }

    /// A receiver for the result of each pending commit of `partitions`, or of all partitions.
    pub(super) fn watch(&mut self, partitions: Option<&BTreeSet<TopicPartition>>) -> Vec<ResultReceiver> {
        let mut receivers = Vec::new();
        for entry in self.entries.values_mut() {
            if partitions.is_none_or(|partitions| partitions.contains(&entry.queued.commit.partition))
                && let Some(newest) = entry.waiters.back()
            {
                let (waiter, receiver) = Waiter::new(newest.deadline);
                entry.waiters.push_back(waiter);
                receivers.push(receiver);
            }
        }
        receivers
    }

    pub(super) fn end_backoff(&mut self) {
        self.retry_at = Instant::now();
    }

    /// When the backoff ends or a waiter expires.
    pub(super) fn get_next_deadline(&self) -> Option<Instant> {
        let oldest_waiters = self.entries.values().filter_map(|entry| entry.waiters.front());
        oldest_waiters.map(|waiter| waiter.deadline.min(self.retry_at)).min()
    }

    /// The commits to send now, and the latest deadline of their callers.
    pub(super) fn list_due(&self) -> Option<(Vec<&QueuedCommit>, Instant)> {
        let is_retry_due = self.retry_at <= Instant::now();
        let due = self.entries.values().filter(|entry| is_retry_due || entry.last_error.is_none());
        let deadline = due.clone().filter_map(|entry| entry.waiters.back()).map(|waiter| waiter.deadline).max()?;
        Some((due.map(|entry| &entry.queued).collect(), deadline))
    }

    pub(super) fn apply_outcomes(&mut self, outcomes: Vec<(CommitKey, AttemptResult)>) {
        let mut has_first_failure = false;
        let mut has_repeated_failure = false;
        for (key, outcome) in outcomes {
            let Entry::Occupied(mut entry) = self.entries.entry(key) else { continue };
            match outcome {
                AttemptResult::Final(result) => {
                    for waiter in entry.remove().waiters {
                        waiter.send_result(result.clone());
                    }
                }
                AttemptResult::Retry(error) => match entry.get_mut().last_error.replace(error) {
                    None => has_first_failure = true,
                    Some(_) => has_repeated_failure = true,
                },
            }
        }
        if has_first_failure {
            self.backoff.reset();
        }
        if has_first_failure || has_repeated_failure {
            self.retry_at = Instant::now() + self.backoff.next_delay();
        }
    }

    /// Gives the last error to the callers whose deadline has passed, and drops the commits that have no caller left.
    pub(super) fn expire_waiters(&mut self) {
        let now = Instant::now();
        self.entries.retain(|_, entry| {
            while let Some(error) = &entry.last_error
                && let Some(waiter) = entry.waiters.pop_front_if(|waiter| waiter.deadline <= now)
            {
                waiter.send_result(Err(error.clone()));
            }
            !entry.waiters.is_empty()
        });
    }
}
