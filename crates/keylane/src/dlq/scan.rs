//! Reads a dead-letter topic, one partition after another, up to the end that it had when it was opened.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use keylane_client::internal::{BufferPool, CompletedFetch, CursorId, FetchEvent, FetchEventKind, Fetcher};
use keylane_client::{Client, Error, ErrorKind, MoveReason, OffsetReset, OffsetSpec, Position, Result, TopicPartition};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{sleep, timeout};

use super::filter::Filter;
use super::letter::DeadLetter;
use crate::dead_letter::template::get_overflow_topic;
use crate::replay_marker::ReplayMarker;

const BUFFER_BYTES: usize = 8 << 20;
/// A long poll at the end of one partition would delay the next.
const FETCH_WAIT: Duration = Duration::from_millis(10);
/// How long a scan waits for data before it checks whether the partition is still available.
const AVAILABILITY_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The error of each unavailable partition. A partition stays here, so that no scan reads more than an earlier one.
type UnavailablePartitions = Arc<Mutex<BTreeMap<i32, Error>>>;

/// A snapshot of the offset ranges of a dead-letter topic. Records that arrive later are not part of it.
#[derive(Clone, Debug)]
pub struct DeadLetters {
    pub(super) client: Client,
    pub(super) topic: String,
    /// Each available partition with its offsets, in order.
    pub(super) ranges: Vec<(TopicPartition, Range<i64>)>,
    unavailable: UnavailablePartitions,
}

impl DeadLetters {
    /// Looks up where each partition of `topic` starts and ends. It fails only if no partition is available: scans
    /// skip the [others](Self::list_unavailable_partitions).
    pub async fn open(client: &Client, topic: &str) -> Result<Self> {
        let partitions = client.describe_topic(topic).await?.topic_partitions();
        let (starts, ends) = tokio::join!(
            client.list_offsets(&partitions, OffsetSpec::Earliest).wait_for_responses(),
            client.list_offsets(&partitions, OffsetSpec::Latest).wait_for_responses()
        );
        let (mut ranges, mut unavailable) = (Vec::new(), Vec::new());
        for ((partition, start), (_, end)) in starts.into_iter().zip(ends) {
            match (start, end) {
                (Ok(start), Ok(end)) => ranges.push((partition, start..end)),
                (Err(error), _) | (_, Err(error)) => unavailable.push((partition.partition, error)),
            }
        }
        match unavailable.first() {
            Some((_, error)) if ranges.is_empty() => Err(error.clone()),
            _ => {
                let unavailable = Arc::new(Mutex::new(BTreeMap::from_iter(unavailable)));
                Ok(Self { client: client.clone(), topic: topic.to_owned(), ranges, unavailable })
            }
        }
    }

    /// Returns an error for each partition that `filter` selects and that was unavailable when the topic was opened,
    /// or during a scan since.
    pub fn list_unavailable_partitions(&self, filter: &Filter) -> Vec<Error> {
        let unavailable = self.unavailable.lock();
        let selected =
            unavailable.iter().filter(|(index, _)| filter.partition.is_none_or(|requested| requested == **index));
        selected.map(|(_, error)| error.clone()).collect()
    }

    /// Returns the topic with the dead letters that this one rejected, if it exists and this user may describe it.
    pub async fn find_overflow_topic(&self) -> Result<Option<String>> {
        let overflow_topic = get_overflow_topic(&self.topic);
        match self.client.describe_topic(&overflow_topic).await {
            Ok(_) => Ok(Some(overflow_topic)),
            Err(error) if matches!(error.kind(), ErrorKind::UnknownTopic | ErrorKind::Auth) => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub(super) fn get_end_offset(&self, partition: i32) -> i64 {
        self.ranges.iter().find(|(candidate, _)| candidate.partition == partition).map_or(0, |(_, range)| range.end)
    }

    /// Returns the number of offsets that a full scan reads, such as for the length of a progress bar.
    pub fn get_offset_count(&self) -> u64 {
        self.ranges.iter().map(|(_, range)| (range.end - range.start).max(0) as u64).sum()
    }

    /// Starts reading the dead letters that match `filter`.
    pub fn scan(&self, filter: Filter) -> Scan {
        let mut settings = self.client.settings().fetch.clone();
        settings.min_bytes = 1;
        settings.max_wait = FETCH_WAIT;
        let (fetcher, events) = Fetcher::with_settings(
            &self.client,
            BufferPool::new(BUFFER_BYTES),
            BUFFER_BYTES,
            settings,
            OffsetReset::Earliest,
        );
        let ranges = self
            .ranges
            .iter()
            .filter(|(partition, _)| filter.partition.is_none_or(|requested| partition.partition == requested));
        let apply_offset_filter = |range: &Range<i64>| match filter.offset {
            Some(requested) => range.start.max(requested)..range.end.min(requested.saturating_add(1)),
            None => range.clone(),
        };
        Scan {
            remaining_ranges: ranges
                .map(|(partition, range)| (partition.clone(), apply_offset_filter(range)))
                .collect(),
            filter,
            fetcher,
            events,
            client: self.client.clone(),
            unavailable: self.unavailable.clone(),
            cursor: None,
            fetched: None,
            ready: VecDeque::new(),
            scanned_count: 0,
        }
    }
}

/// A read of [`DeadLetters`] in progress.
pub struct Scan {
    /// The unread range of each partition. The first is being read.
    remaining_ranges: VecDeque<(TopicPartition, Range<i64>)>,
    filter: Filter,
    fetcher: Fetcher,
    events: UnboundedReceiver<FetchEvent>,
    client: Client,
    unavailable: UnavailablePartitions,
    cursor: Option<CursorId>,
    fetched: Option<CompletedFetch>,
    ready: VecDeque<DeadLetter>,
    scanned_count: u64,
}

impl Scan {
    /// The next dead letter, by partition and then by offset. This method is cancel-safe.
    ///
    /// It skips the rest of a partition that becomes [unavailable](DeadLetters::list_unavailable_partitions).
    pub async fn next(&mut self) -> Result<Option<DeadLetter>> {
        while self.ready.is_empty() {
            let Some((partition, range)) = self.remaining_ranges.front_mut() else { break };
            if range.is_empty() || self.unavailable.lock().contains_key(&partition.partition) {
                self.fetcher.stop(partition);
                self.cursor = None;
                self.fetched = None;
                self.remaining_ranges.pop_front();
            } else if let Some(fetched) = self.fetched.as_mut().filter(|fetched| !fetched.is_exhausted()) {
                let mut records = Vec::new();
                let opened = fetched.decode_next(&mut records)?;
                // A record that was replayed for a group that consumes this topic is a copy of one of its dead letters.
                let is_copy = |record| {
                    let marker =
                        ReplayMarker::parse(partition, record, &opened.buffer, opened.get_create_time_ms(record));
                    marker.is_some_and(|marker| marker.is_verified && !marker.group.is_empty())
                };
                let records = records.iter().filter(|&record| range.contains(&record.offset) && !is_copy(record));
                let letters = records.map(|record| DeadLetter::new(partition.partition, record, &opened.buffer));
                self.ready.extend(letters.filter(|letter| self.filter.matches(letter)));
                self.scanned_count += (opened.next_offset.min(range.end) - range.start).max(0) as u64;
                range.start = opened.next_offset;
            } else {
                self.fetched = None;
                let cursor =
                    *self.cursor.get_or_insert_with(|| self.fetcher.start(partition, Position::at(range.start)));
                let event = tokio::select! {
                    biased;
                    Some(event) = self.events.recv() => event,
                    error = wait_until_unavailable(&self.client, partition) => {
                        self.unavailable.lock().insert(partition.partition, error);
                        continue;
                    }
                };
                match event.kind {
                    _ if event.cursor != cursor => {}
                    FetchEventKind::Data(fetched) => self.fetched = Some(fetched),
                    FetchEventKind::LogRange { .. } => {}
                    FetchEventKind::Moved { to, reason: MoveReason::Retention, .. } => range.start = to.offset,
                    FetchEventKind::Moved { reason: why, .. } => {
                        return Err(Error::new(
                            ErrorKind::NoOffset,
                            format!("cannot continue reading {partition}: {why}"),
                        )
                        .with_partition(partition));
                    }
                    FetchEventKind::Failed(error) => return Err(error),
                }
            }
        }
        Ok(self.ready.pop_front())
    }

    /// The number of offsets scanned so far, out of [`DeadLetters::get_offset_count`].
    pub fn scanned_count(&self) -> u64 {
        self.scanned_count
    }
}

/// Completes when `partition` has no reachable leader, and after `default.api.timeout.ms` at the latest.
async fn wait_until_unavailable(client: &Client, partition: &TopicPartition) -> Error {
    let check_repeatedly = async {
        loop {
            sleep(AVAILABILITY_CHECK_INTERVAL).await;
            let mut results = client.list_offsets(std::slice::from_ref(partition), OffsetSpec::Latest).await;
            if let Some((_, Err(error))) = results.pop() {
                return error;
            }
        }
    };
    timeout(client.settings().api_timeout, check_repeatedly).await.unwrap_or_else(|_| {
        let message = format!("cannot read {partition}: its broker does not respond");
        Error::new(ErrorKind::TimedOut, message).with_partition(partition)
    })
}

impl std::fmt::Debug for Scan {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Scan").field("unread", &self.remaining_ranges).finish_non_exhaustive()
    }
}
