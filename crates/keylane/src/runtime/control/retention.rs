//! Watches how close retention is to each partition's oldest unfinished record. At half of a limit it warns, and at
//! three quarters it has failing lanes evicted to the dead letters.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::join_all;
use keylane_client::internal::{BufferPool, FetchEventKind, Fetcher, LogLimiter};
use keylane_client::{ErrorKind, OffsetSpec, Position};
use keylane_core::TopicPartition;
use keylane_core::scheduler::PartitionHandle;
use tokio::time::{Instant, sleep, timeout_at};

use crate::runtime::shared::{Shared, get_now};
use crate::topic_config::TopicConfig;

const WARNING_FRACTION: f64 = 0.5;
const EVICTION_FRACTION: f64 = 0.75;
const TICK: Duration = Duration::from_secs(1);
/// Offsets by time are looked up 16 times per `retention.ms`, and at least at this interval.
const MAX_LOOKUP_INTERVAL: Duration = Duration::from_secs(5);
const MAX_LIMITS_AGE: Duration = Duration::from_secs(15);
const WARNING_INTERVAL: Duration = Duration::from_secs(600);
/// Kafka's default, which is assumed for a topic whose settings this user may not describe.
const DEFAULT_RETENTION: Duration = Duration::from_secs(7 * 24 * 3600);
/// A lane with attempts left is evicted once it has failed for an eighth of `retention.ms`, or for this long. The
/// oldest records of a backlog are always close to deletion, and one failure must not dead-letter them.
const MAX_FAILURE_DURATION: Duration = Duration::from_secs(3600);
/// The minimum failure duration under `retention.bytes`, where the remaining time is unknown.
const FAILURE_DURATION_BY_SIZE: Duration = Duration::from_secs(60);
/// Sizes are measured for this long in one check, with this much memory.
const MAX_MEASUREMENT_DURATION: Duration = Duration::from_secs(4);
const MEASUREMENT_BUFFER_BYTES: usize = 1 << 20;

/// The settings by which Kafka deletes a topic's records.
#[derive(Clone, Copy, Default)]
struct RetentionLimits {
    age: Option<Duration>,
    bytes: Option<u64>,
}

type Partitions = Vec<(PartitionHandle, TopicPartition)>;

pub(super) async fn watch_retention(shared: Arc<Shared>) {
    let mut watchers = BTreeMap::<Arc<str>, Arc<tokio::sync::Mutex<TopicWatcher>>>::new();
    loop {
        sleep(TICK).await;
        let mut by_topic = BTreeMap::<Arc<str>, Partitions>::new();
        shared.read(|state| {
            for (&handle, partition) in &state.partitions.started {
                let selected = by_topic.entry(partition.name().topic.clone()).or_default();
                let has_evicted_lanes =
                    || state.partitions.scheduler.get_partition(handle).is_some_and(|it| it.has_evicted_lanes());
                // A failing record stops the committed offset, unless evictions keep moving it.
                if partition.health.get_held_commit_age(get_now()).is_some_and(|age| age >= TICK || has_evicted_lanes())
                {
                    selected.push((handle, partition.name().clone()));
                }
            }
        });
        watchers.retain(|topic, _| by_topic.contains_key(topic));
        for (topic, partitions) in by_topic.into_iter().filter(|(_, partitions)| !partitions.is_empty()) {
            let create_watcher = || Arc::new(TopicWatcher::new(shared.clone(), topic.clone()).into());
            // A topic whose last check still waits for a broker is skipped, and delays no other topic.
            if let Ok(mut watcher) =
                watchers.entry(topic.clone()).or_insert_with(create_watcher).clone().try_lock_owned()
            {
                shared.control_tasks.spawn(async move { watcher.check_partitions(&partitions).await });
            }
        }
    }
}

struct TopicWatcher {
    shared: Arc<Shared>,
    topic: Arc<str>,
    limits: RetentionLimits,
    limits_loaded_at: Option<Instant>,
    has_warned_of_permission: bool,
    next_lookup_at: Instant,
    /// By partition number.
    log_limiters: BTreeMap<i32, LogLimiter>,
}

impl TopicWatcher {
    fn new(shared: Arc<Shared>, topic: Arc<str>) -> Self {
        Self {
            shared,
            topic,
            limits: RetentionLimits::default(),
            limits_loaded_at: None,
            has_warned_of_permission: false,
            next_lookup_at: Instant::now(),
            log_limiters: BTreeMap::new(),
        }
    }

    async fn check_partitions(&mut self, partitions: &Partitions) {
        if self.limits_loaded_at.is_none_or(|loaded_at| loaded_at.elapsed() >= MAX_LIMITS_AGE) {
            self.load_limits().await;
        }
        if let Some(max_bytes) = self.limits.bytes {
            self.check_size(partitions, max_bytes);
            self.measure_unread_range(partitions).await;
        }
        if let Some(max_age) = self.limits.age
            && self.next_lookup_at <= Instant::now()
        {
            self.next_lookup_at = Instant::now() + (max_age / 16).min(MAX_LOOKUP_INTERVAL);
            self.check_age(partitions, max_age).await;
        }
    }

    async fn load_limits(&mut self) {
        let topic = &*self.topic;
        match TopicConfig::load(self.shared.client(), topic).await {
            Ok(config) => {
                let age = config.get_retention_ms().get_limit().map(Duration::from_millis);
                self.limits = RetentionLimits { age, bytes: config.get_retention("retention.bytes").get_limit() };
            }
            Err(error) if error.kind() == ErrorKind::Auth => {
                self.limits.age.get_or_insert(DEFAULT_RETENTION);
                if !self.has_warned_of_permission {
                    self.has_warned_of_permission = true;
                    tracing::warn!(topic, "cannot read the topic's retention, so assuming 7 days: {error}");
                }
            }
            // The fetcher reports an outage, and the next check retries.
            Err(error) => return tracing::debug!(topic, "cannot read the topic's retention: {error}"),
        }
        self.limits_loaded_at = Some(Instant::now());
    }

    fn check_size(&mut self, partitions: &Partitions, max_bytes: u64) {
        for (handle, partition) in partitions {
            let find_offset = |fraction: f64| {
                self.shared.read(|state| {
                    let source = state.partitions.started.get(handle)?.source.as_kafka()?;
                    source.log_size.find_start_of_last((max_bytes as f64 * fraction) as u64, source.end_offset?)
                })
            };
            if let (Some(warning_offset), Some(eviction_offset)) =
                (find_offset(WARNING_FRACTION), find_offset(EVICTION_FRACTION))
            {
                self.warn_if_commit_below(
                    *handle,
                    partition,
                    warning_offset,
                    format_args!("retention.bytes={max_bytes}"),
                );
                self.evict_lanes_below(*handle, eviction_offset, FAILURE_DURATION_BY_SIZE);
            }
        }
    }

    /// Fetches a range that the main read will not, only to learn its size: an earlier owner read it, or the
    /// partition admits nothing. Record sizes can vary too much to estimate it from the mean.
    async fn measure_unread_range(&self, partitions: &Partitions) {
        let find_gap = |(handle, partition): &(PartitionHandle, TopicPartition)| {
            self.shared.read(|state| {
                let (started, view) =
                    (state.partitions.started.get(handle)?, state.partitions.scheduler.get_partition(*handle)?);
                let source = started.source.as_kafka().filter(|source| !source.is_stopped)?;
                view.find_stuck_lanes(1).first()?.error?;
                let end_offset = if source.is_fetching() { view.get_frontier() } else { source.end_offset? };
                Some((*handle, partition.clone(), source.log_size.find_gap(started.committed..end_offset)?))
            })
        };
        let Some((handle, partition, mut gap)) = partitions.iter().find_map(find_gap) else { return };
        let (fetcher, mut events) = Fetcher::new(self.shared.client(), BufferPool::new(0), MEASUREMENT_BUFFER_BYTES);
        fetcher.start(&partition, Position::at(gap.start));
        let deadline = Instant::now() + MAX_MEASUREMENT_DURATION;
        while !gap.is_empty()
            && let Ok(Some(event)) = timeout_at(deadline, events.recv()).await
        {
            let (next_offset, bytes) = match event.kind {
                FetchEventKind::Data(fetch) => (fetch.next_offset(), fetch.remaining_bytes()),
                FetchEventKind::Moved { to, .. } => (to.offset, 0),
                FetchEventKind::LogRange { .. } => continue,
                FetchEventKind::Failed(_) => return,
            };
            self.shared.update(|state| {
                if let Some(source) = state.partitions.get_kafka_source(handle) {
                    source.log_size.add_sample(gap.start..next_offset, bytes);
                }
            });
            gap.start = next_offset;
        }
    }

    async fn check_age(&mut self, partitions: &Partitions, max_age: Duration) {
        let names: Vec<TopicPartition> = partitions.iter().map(|(_, partition)| partition.clone()).collect();
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let lookups = [WARNING_FRACTION, EVICTION_FRACTION].map(|fraction| {
            let timestamp_ms = since_epoch.saturating_sub(max_age.mul_f64(fraction)).as_millis() as i64;
            self.shared.client().list_offsets(&names, OffsetSpec::Timestamp(timestamp_ms)).into_future()
        });
        let results = join_all(lookups).await;
        for (index, (handle, partition)) in partitions.iter().enumerate() {
            if let Ok(offset) = results[0][index].1 {
                self.warn_if_commit_below(
                    *handle,
                    partition,
                    offset,
                    format_args!("retention.ms={}", max_age.as_millis()),
                );
            }
            if let Ok(offset) = results[1][index].1 {
                self.evict_lanes_below(*handle, offset, (max_age / 8).min(MAX_FAILURE_DURATION));
            }
        }
    }

    fn warn_if_commit_below(
        &mut self,
        handle: PartitionHandle,
        name: &TopicPartition,
        end_offset: i64,
        setting: std::fmt::Arguments,
    ) {
        let committed = self.shared.read(|state| Some(state.partitions.started.get(&handle)?.committed));
        let Some(offset) = committed.filter(|&offset| offset < end_offset) else { return };
        let TopicPartition { topic, partition } = name;
        let limiter = self.log_limiters.entry(*partition).or_insert_with(|| LogLimiter::new(1, WARNING_INTERVAL));
        if limiter.try_acquire(Instant::now()).is_some() {
            tracing::warn!(%topic, partition, offset, "an unfinished record is past half of its retention ({setting}); if it keeps failing, it and its lane are dead-lettered at three quarters");
        }
    }

    fn evict_lanes_below(&self, handle: PartitionHandle, end_offset: i64, min_failure_duration: Duration) {
        self.shared.update(|state| {
            state.partitions.scheduler.evict_expiring_lanes(handle, end_offset, min_failure_duration, get_now())
        });
    }
}
