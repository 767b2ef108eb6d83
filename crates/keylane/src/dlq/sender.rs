//! Sends the records of a planned replay, and stores which of them the targets acknowledged.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::time::Duration;

use keylane_client::{Error, ErrorKind, Result};
use tokio::time::{Instant, sleep_until};

use super::destination::Write;
use super::history::{Checkpoint, MAX_UNSAVED_LETTERS};
use super::letter::DeadLetter;
use super::replay::{CheckpointKey, Replay};
use super::report::{Rejection, ReplayError, ReplayReport};
use crate::dead_letter::writer::{RecordWriter, is_record_rejection};

/// After a crash, at most this much of a replay is sent again.
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(250);
const MAX_PENDING_LETTERS: usize = 10_000;
/// How far the rate limiter may catch up after a delay. It covers late timers without allowing a burst.
const MAX_CATCH_UP: Duration = Duration::from_millis(20);
/// Each dead letter for a leaderless partition takes room in the history. After this many in one partition of the
/// dead-letter topic, the rest of that partition is left to the next replay.
const MAX_DEFERRED_LETTERS: usize = 100;

impl Replay {
    /// Sends the records until all are acknowledged or `stop` ends, and returns how many it sent. `progress` is called
    /// with that count as it rises.
    ///
    /// It checks its permissions before it writes, and continues past a record that the target rejects. On every exit
    /// it stores its progress, so that the next replay sends only the rest.
    pub async fn run(mut self, stop: impl Future<Output = ()>, progress: impl FnMut(u64)) -> Result<u64, ReplayError> {
        self.check().await?;
        Sender::new(self, progress).run(stop).await
    }
}

/// A dead letter that has been scanned and is not in a checkpoint yet.
struct PendingLetter {
    partition: i32,
    offset: i64,
    /// The checkpoints whose filter it matches.
    checkpoint_keys: Vec<CheckpointKey>,
    was_sent_before: bool,
    /// `None` if this replay does not send it.
    write: Option<Write>,
}

struct Sender<P> {
    replay: Replay,
    writer: RecordWriter,
    /// In the order of the scan.
    pending: Vec<PendingLetter>,
    checkpoints: BTreeMap<CheckpointKey, Checkpoint>,
    /// By partition of the dead-letter topic.
    deferred_counts: BTreeMap<i32, usize>,
    /// For each checkpoint whose history is full, the first offset that it has no room for.
    offset_limits: BTreeMap<CheckpointKey, i64>,
    /// The partitions that have reached such a limit. No later dead letter may advance their checkpoints.
    stopped_partitions: BTreeSet<i32>,
    /// Whether any dead letter has been left unsent.
    has_unsent: bool,
    next_send_at: Instant,
    report: ReplayReport,
    progress: P,
}

impl<P: FnMut(u64)> Sender<P> {
    fn new(replay: Replay, progress: P) -> Self {
        let client = &replay.letters.client;
        let filters = replay.checkpoint_filters.iter();
        let mut unavailable = Vec::new();
        for topic in &replay.missing_topics {
            let message = format!("cannot write to topic {topic:?}: it does not exist");
            unavailable.push(Error::new(ErrorKind::UnknownTopic, message));
        }
        Self {
            writer: RecordWriter::new(client, client.settings().producer.clone()),
            pending: Vec::new(),
            checkpoints: filters.map(|(key, filter)| (key.clone(), Checkpoint::new(filter.clone()))).collect(),
            deferred_counts: BTreeMap::new(),
            offset_limits: BTreeMap::new(),
            stopped_partitions: BTreeSet::new(),
            has_unsent: false,
            next_send_at: Instant::now(),
            report: ReplayReport { planned_count: replay.count(), unavailable, ..ReplayReport::default() },
            progress,
            replay,
        }
    }

    async fn run(mut self, stop: impl Future<Output = ()>) -> Result<u64, ReplayError> {
        let result = self.send_letters(stop).await;
        let result = result.and(self.store_progress().await).and(self.check_history_capacity());
        self.report.unavailable.extend(self.replay.letters.list_unavailable_partitions(&self.replay.options.filter));
        let report = ReplayReport { error: result.err(), ..self.report };
        if report.error.is_none() && report.rejections.is_empty() && report.unavailable.is_empty() {
            return Ok(report.sent_count);
        }
        Err(ReplayError::Incomplete(Box::new(report)))
    }

    fn check_history_capacity(&self) -> Result<()> {
        if self.stopped_partitions.is_empty() {
            return Ok(());
        }
        let message = format!(
            "stopped early in partition(s) {:?} of {}, whose history is full of unsent dead letters: remove the cause \
             that keeps them unsent",
            self.stopped_partitions, self.replay.letters.topic
        );
        Err(Error::new(ErrorKind::MetadataTooLarge, message))
    }

    async fn send_letters(&mut self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut scan = self.replay.letters.scan(self.replay.options.filter.clone());
        let mut stop = pin!(stop);
        let mut stored_at = Instant::now();
        loop {
            let next_letter = async {
                // A timer takes a millisecond even when it is overdue.
                if self.next_send_at > Instant::now() && self.report.sent_count < self.report.planned_count {
                    sleep_until(self.next_send_at).await;
                }
                scan.next().await
            };
            let letter = tokio::select! {
                biased;
                () = &mut stop => None,
                letter = next_letter => letter?,
            };
            let Some(letter) = letter else { return Ok(()) };
            self.send_letter(&letter).await?;
            let has_failed =
                matches!(self.pending.last(), Some(PendingLetter { write: Some(Write::Done(Err(_))), .. }));
            let is_due = self.next_send_at.saturating_duration_since(stored_at) >= CHECKPOINT_INTERVAL;
            let max_pending_count = if self.has_unsent { MAX_UNSAVED_LETTERS } else { MAX_PENDING_LETTERS };
            if is_due || has_failed || self.pending.len() >= max_pending_count {
                self.store_progress().await?;
                stored_at = Instant::now();
            }
        }
    }

    async fn send_letter(&mut self, letter: &DeadLetter) -> Result<()> {
        let Replay { options, history, targets, checkpoint_filters, .. } = &mut self.replay;
        let Some((topic, group)) = options.get_route(letter) else { return Ok(()) };
        if self.offset_limits.iter().any(|(key, &limit)| key.partition == letter.partition && letter.offset >= limit) {
            self.stopped_partitions.insert(letter.partition);
        }
        let deferred_count = self.deferred_counts.entry(letter.partition).or_default();
        if *deferred_count >= MAX_DEFERRED_LETTERS || self.stopped_partitions.contains(&letter.partition) {
            return Ok(());
        }
        let was_sent_before = history.was_sent(letter, topic).await?;
        let mut write = None;
        if let Some(target) = targets.get(topic)
            && (options.again || !was_sent_before)
        {
            if let Err(error) = target.check_leader(target.select_partition(letter)) {
                *deferred_count += 1;
                if !self.report.unavailable.iter().any(|reported| reported.to_string() == error.to_string()) {
                    self.report.unavailable.push(error);
                }
            } else {
                let send_interval = Duration::from_secs(1) / options.rate.get();
                self.next_send_at = self.next_send_at.max(Instant::now() - MAX_CATCH_UP) + send_interval;
                write = Some(target.send(&self.writer, letter, group).await);
            }
        }
        self.has_unsent |= !was_sent_before && write.is_none();
        let first_key = CheckpointKey { partition: letter.partition, target: None };
        let filters = checkpoint_filters.range(first_key..).take_while(|(key, _)| key.partition == letter.partition);
        let checkpoint_keys =
            filters.filter(|(_, filter)| filter.matches(letter)).map(|(key, _)| key.clone()).collect();
        let (partition, offset) = (letter.partition, letter.offset);
        self.pending.push(PendingLetter { partition, offset, checkpoint_keys, was_sent_before, write });
        Ok(())
    }

    /// Waits for every pending write and stores the results. It then fails if a write failed for any reason but a
    /// rejection of its record, since further writes would fail too.
    async fn store_progress(&mut self) -> Result<()> {
        self.writer.flush().await;
        let (mut changed_keys, mut write_error) = (BTreeSet::new(), None);
        for PendingLetter { partition, offset, checkpoint_keys, was_sent_before, write } in self.pending.drain(..) {
            let result = match write {
                Some(Write::Pending(delivery)) => Some(delivery.await.map(drop)),
                Some(Write::Done(result)) => Some(result),
                None => None,
            };
            let is_sent = was_sent_before || matches!(result, Some(Ok(())));
            self.has_unsent |= !is_sent;
            match result {
                Some(Ok(())) => self.report.sent_count += 1,
                Some(Err(error)) if is_record_rejection(&error) => {
                    self.report.rejections.push(Rejection { partition, offset, error });
                }
                Some(Err(error)) => write_error = write_error.or(Some(error)),
                None => {}
            }
            for key in checkpoint_keys {
                if let Some(checkpoint) = self.checkpoints.get_mut(&key) {
                    checkpoint.advance(offset, is_sent);
                    changed_keys.insert(key);
                }
            }
        }
        (self.progress)(self.report.sent_count);
        for key in changed_keys {
            let history = self.replay.history.load_group(key.target.as_deref()).await?;
            let saved = history.save(key.partition, self.checkpoints[&key].clone()).await;
            let offset_limit = saved.map_err(|error| {
                error.with_context(format_args!(
                    "cannot store the progress in group {}, so the next replay repeats the last records",
                    history.group
                ))
            })?;
            match offset_limit {
                Some(offset_limit) => self.offset_limits.insert(key, offset_limit),
                None => self.offset_limits.remove(&key),
            };
        }
        write_error.map_or(Ok(()), Err)
    }
}
