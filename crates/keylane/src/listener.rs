//! The settings of a listener: its subscription, its ordering and its failure policy.

use std::fmt;
use std::hash::{BuildHasher, Hash};
use std::sync::Arc;
use std::time::Duration;

use keylane_client::Subscription;
use keylane_core::scheduler::{ExhaustedAction, FaultKind, Policy};
use keylane_core::{OrderMode, Retry};

use crate::dead_letter::template::TopicTemplate;
use crate::failure::{ErrorRules, is_of_type};
use crate::record::RawRecord;
use crate::table::OpenTable;

/// Which records of a partition are processed sequentially.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Order {
    /// Records with the same key. Records without a key share one lane.
    #[default]
    Key,
    /// All records of the partition.
    Partition,
    /// None: every record can run concurrently with every other.
    None,
}

/// What happens to a record with no attempts left, if the listener has no dead-letter topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exhausted {
    /// The record blocks its lane, and is retried once a minute indefinitely. Other lanes continue.
    #[default]
    Hold,
    /// The record is logged and counts as finished, so it is lost.
    Skip,
    /// The app stops with an error, and the record stays unfinished.
    Stop,
}

/// When progress is committed. A shutdown or a rebalance always commits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitMode {
    /// At this interval, or less often if commits would exceed 64 KiB/s. The default is 250 ms.
    Interval(Duration),
    /// Once this many records have finished, and after 5 s at the latest.
    Count(u64),
    /// After each record, and its lane waits until the commit is acknowledged.
    EachRecord,
}

impl Default for CommitMode {
    fn default() -> Self {
        Self::Interval(Duration::from_millis(250))
    }
}

pub(crate) type LaneFunction = Arc<dyn Fn(&RawRecord) -> u64 + Send + Sync>;

/// How a record is mapped to its lane.
#[derive(Clone)]
pub(crate) enum LanePolicy {
    Order(Order),
    /// The hash of the user's function, from [`Listener::lanes`].
    Custom(LaneFunction),
}

impl fmt::Debug for LanePolicy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Order(order) => order.fmt(f),
            Self::Custom(_) => f.write_str("Custom"),
        }
    }
}

/// What happens to a record with no attempts left.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ExhaustedPolicy {
    Hold,
    Skip,
    Stop,
    /// The name of the topic, with its placeholders.
    DeadLetter(String),
}

impl From<Exhausted> for ExhaustedPolicy {
    fn from(exhausted: Exhausted) -> Self {
        match exhausted {
            Exhausted::Hold => Self::Hold,
            Exhausted::Skip => Self::Skip,
            Exhausted::Stop => Self::Stop,
        }
    }
}

/// Where records wait until they are finished.
#[derive(Clone)]
#[cfg_attr(not(feature = "postgres"), expect(dead_code, reason = "only PostgreSQL provides a table"))]
pub(crate) enum Storage {
    Kafka,
    /// The inbox table of `Listener::store_first`.
    Table(OpenTable),
    /// `store_first` was given an unusable database. Validation reports this message.
    Invalid(String),
}

/// A subscription, and the policy for handling its records. Invalid settings are reported when the app is run.
#[derive(Clone)]
#[must_use]
pub struct Listener {
    pub(crate) subscription: Subscription,
    pub(crate) name: String,
    pub(crate) group: Option<String>,
    pub(crate) is_broadcast: bool,
    pub(crate) members: usize,
    pub(crate) lane_policy: LanePolicy,
    pub(crate) concurrency: usize,
    pub(crate) rate: Option<f64>,
    pub(crate) retry: Retry,
    pub(crate) error_rules: ErrorRules,
    pub(crate) uses_breaker: bool,
    pub(crate) timeout: Duration,
    pub(crate) dead_letter_partitions: Option<i32>,
    pub(crate) exhausted_policy: ExhaustedPolicy,
    /// Whether a dead-letter topic was combined with `Exhausted::Skip` or `Exhausted::Stop`, which validation rejects.
    pub(crate) has_exhausted_conflict: bool,
    pub(crate) commit: CommitMode,
    pub(crate) storage: Storage,
    pub(crate) kafka_overrides: Vec<(String, String)>,
}

/// Omits the values of Kafka settings and the inbox's URL, which can contain passwords.
impl fmt::Debug for Listener {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Listener")
            .field("name", &self.name)
            .field("subscription", &self.subscription)
            .field("group", &self.group)
            .field("is_broadcast", &self.is_broadcast)
            .field("members", &self.members)
            .field("lanes", &self.lane_policy)
            .field("concurrency", &self.concurrency)
            .field("rate", &self.rate)
            .field("retry", &self.retry)
            .field("timeout", &self.timeout)
            .field("on_exhausted", &self.exhausted_policy)
            .field("commit", &self.commit)
            .finish_non_exhaustive()
    }
}

impl Listener {
    /// Listens to one topic, which must exist.
    pub fn new(topic: impl Into<String>) -> Self {
        Self::topics([topic])
    }

    /// Listens to several topics, which must exist.
    pub fn topics(topics: impl IntoIterator<Item: Into<String>>) -> Self {
        let topics: Vec<String> = topics.into_iter().map(Into::into).collect();
        Self::with_subscription(topics.join(","), Subscription::Topics(topics))
    }

    /// Listens to every topic whose whole name matches a regular expression, except the app's dead-letter topics.
    pub fn pattern(pattern: impl Into<String>) -> Self {
        let pattern = pattern.into();
        Self::with_subscription(pattern.clone(), Subscription::Pattern { pattern, except: Vec::new() })
    }

    fn with_subscription(name: String, subscription: Subscription) -> Self {
        Self {
            subscription,
            name,
            group: None,
            is_broadcast: false,
            members: 1,
            lane_policy: LanePolicy::Order(Order::default()),
            concurrency: 64,
            rate: None,
            retry: Retry::default(),
            error_rules: ErrorRules { by_type: Vec::new(), default_kind: FaultKind::Transient },
            uses_breaker: true,
            timeout: Duration::from_secs(300),
            dead_letter_partitions: None,
            exhausted_policy: Exhausted::default().into(),
            has_exhausted_conflict: false,
            commit: CommitMode::default(),
            storage: Storage::Kafka,
            kafka_overrides: Vec::new(),
        }
    }

    /// Sets the name used in logs, metrics and [`Control`](crate::Control). The default is its topics or its pattern.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the consumer group, overriding the app's.
    pub fn group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Delivers every record to every instance, through a temporary group that starts at the end of the topic.
    pub fn broadcast(self) -> Self {
        Self { is_broadcast: true, ..self }
    }

    /// Joins the group this many times, to take a larger share of its partitions. The members share the concurrency.
    pub fn members(self, members: usize) -> Self {
        Self { members, ..self }
    }

    /// Sets which records are processed sequentially. This replaces a function set with [`lanes`](Self::lanes).
    pub fn order(self, order: Order) -> Self {
        Self { lane_policy: LanePolicy::Order(order), ..self }
    }

    /// Processes records of a partition sequentially if `get_lane` returns equal values for them. This takes precedence
    /// over an earlier [`order`](Self::order).
    ///
    /// The function may change between deploys, so these lanes cannot be parked and their attempts are not stored.
    pub fn lanes<L: Hash>(self, get_lane: impl Fn(&RawRecord) -> L + Send + Sync + 'static) -> Self {
        let hasher = xxhash_rust::xxh3::Xxh3DefaultBuilder;
        Self { lane_policy: LanePolicy::Custom(Arc::new(move |record| hasher.hash_one(get_lane(record)))), ..self }
    }

    /// Sets the maximum number of concurrent calls. The default is 64.
    pub fn concurrency(self, concurrency: usize) -> Self {
        Self { concurrency, ..self }
    }

    /// Starts at most this many records per second in this process, retries included.
    pub fn rate(self, per_second: impl Into<f64>) -> Self {
        Self { rate: Some(per_second.into()), ..self }
    }

    /// Sets the maximum number of attempts and the backoff.
    pub fn retry(self, retry: Retry) -> Self {
        Self { retry, ..self }
    }

    /// Does not retry errors of type `E`, or errors caused by one.
    pub fn permanent_on<E: std::error::Error + Send + Sync + 'static>(self) -> Self {
        self.with_rule::<E>(FaultKind::Permanent)
    }

    /// Retries errors of type `E`, or errors caused by one, even after [`permanent_by_default`](Self::permanent_by_default).
    pub fn retry_on<E: std::error::Error + Send + Sync + 'static>(self) -> Self {
        self.with_rule::<E>(FaultKind::Transient)
    }

    fn with_rule<E: std::error::Error + Send + Sync + 'static>(mut self, kind: FaultKind) -> Self {
        self.error_rules.by_type.push((is_of_type::<E>, kind));
        self
    }

    /// Does not retry errors that neither the handler nor [`retry_on`](Self::retry_on) marks as retriable.
    pub fn permanent_by_default(mut self) -> Self {
        self.error_rules.default_kind = FaultKind::Permanent;
        self
    }

    /// Enables or disables the circuit breaker. Without it, an outage consumes the attempts of valid records.
    pub fn outage_breaker(self, is_enabled: bool) -> Self {
        Self { uses_breaker: is_enabled, ..self }
    }

    /// Sets how long a call, with its ack, may take before it is cancelled and counts as failed. The default is 5 min.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Writes records with no attempts left to this topic, which is created if it is missing.
    ///
    /// In the name, `{topic}` stands for the failed record's topic and `{group}` for the listener's group.
    pub fn dead_letter(self, topic: impl Into<String>) -> Self {
        let replaces_policy = matches!(self.exhausted_policy, ExhaustedPolicy::Skip | ExhaustedPolicy::Stop);
        Self {
            has_exhausted_conflict: self.has_exhausted_conflict || replaces_policy,
            exhausted_policy: ExhaustedPolicy::DeadLetter(topic.into()),
            ..self
        }
    }

    /// Returns the name given to [`dead_letter`](Self::dead_letter), with its placeholders.
    pub(crate) fn get_dead_letter_topic(&self) -> Option<&str> {
        match &self.exhausted_policy {
            ExhaustedPolicy::DeadLetter(topic) => Some(topic),
            _ => None,
        }
    }

    /// Requires that `group` is resolved, as it is in a `Plan`.
    pub(crate) fn get_dead_letter_template(&self) -> TopicTemplate {
        TopicTemplate::new(self.get_dead_letter_topic(), self.group.as_deref().unwrap_or_default())
    }

    pub(crate) fn get_order_mode(&self) -> OrderMode {
        match self.lane_policy {
            LanePolicy::Custom(_) => OrderMode::Custom,
            LanePolicy::Order(Order::Key) => OrderMode::Key,
            LanePolicy::Order(Order::Partition) => OrderMode::Partition,
            LanePolicy::Order(Order::None) => OrderMode::None,
        }
    }

    /// The settings that the scheduler applies. `lane_bytes` is the memory limit for records in lanes.
    pub(crate) fn build_scheduler_policy(&self, lane_bytes: usize) -> Policy {
        Policy {
            order: self.get_order_mode(),
            retry: self.retry,
            on_exhausted: match self.exhausted_policy {
                ExhaustedPolicy::DeadLetter(_) => ExhaustedAction::DeadLetter,
                ExhaustedPolicy::Hold => ExhaustedAction::Hold,
                ExhaustedPolicy::Skip => ExhaustedAction::Skip,
                ExhaustedPolicy::Stop => ExhaustedAction::Stop,
            },
            uses_breaker: self.uses_breaker,
            commits_each_record: self.commit == CommitMode::EachRecord,
            lane_bytes,
        }
    }

    /// Sets the partition count of a dead-letter topic that has to be created. Unless set, it is the source's.
    pub fn dead_letter_partitions(self, partitions: i32) -> Self {
        Self { dead_letter_partitions: Some(partitions), ..self }
    }

    /// Sets what happens to a record with no attempts left, as an alternative to a [dead letter](Self::dead_letter).
    pub fn on_exhausted(self, on_exhausted: Exhausted) -> Self {
        match self.exhausted_policy {
            ExhaustedPolicy::DeadLetter(_) => Self { has_exhausted_conflict: on_exhausted != Exhausted::Hold, ..self },
            _ => Self { exhausted_policy: on_exhausted.into(), ..self },
        }
    }

    /// Sets when progress is committed.
    pub fn commit(self, commit: CommitMode) -> Self {
        Self { commit, ..self }
    }

    /// Sets a Kafka client property for this listener, such as `auto.offset.reset`.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.kafka_overrides.push((name.into(), value.into()));
        self
    }
}
