//! The public handle of a broker, with its methods for setup, inspection and waiting.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::consumer_group::ConsumerGroup;
use crate::fault::Hook;
use crate::log::Log;
use crate::topic::Configs;
use crate::{Builder, Committed, GroupState};

/// An in-memory Kafka cluster. Clones are handles to the same one.
///
/// # Panics
///
/// The methods that set up or inspect a test's data panic when they are given a topic, partition or node that does not
/// exist, or when a client's equivalent request would fail. Nothing that a client sends makes a broker panic.
#[derive(Clone)]
pub struct Broker {
    pub(crate) settings: Arc<Builder>,
    pub(crate) hooks: Arc<Mutex<Vec<Hook>>>,
    cluster: Arc<Mutex<Cluster>>,
    change_notify: Arc<Notify>,
}

/// A snapshot of a group.
///
/// A KIP-848 group has no leader and no encoded assignments. Its `generation` is the group epoch, and its `state` is
/// `PreparingRebalance` until every member has its target assignment.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupView {
    /// The group's state.
    pub state: GroupState,
    /// The number of completed rebalances.
    pub generation: i32,
    /// The assignor that its members voted for.
    pub protocol: String,
    /// The leader's member id.
    pub leader: String,
    /// Each member's id, with the assignment that the leader gave it.
    pub members: BTreeMap<String, Bytes>,
}

impl From<&ConsumerGroup> for GroupView {
    fn from(group: &ConsumerGroup) -> Self {
        let state = if group.members.is_empty() {
            GroupState::Empty
        } else if group.is_stable() {
            GroupState::Stable
        } else {
            GroupState::PreparingRebalance
        };
        Self {
            state,
            generation: group.group_epoch,
            protocol: group.get_assignor().name().to_owned(),
            leader: String::new(),
            members: group.members.keys().map(|id| (id.clone(), Bytes::new())).collect(),
        }
    }
}

impl Builder {
    /// Builds the broker. This needs no runtime.
    pub fn build(self) -> Broker {
        let settings = Arc::new(self);
        let cluster = Arc::new(Mutex::new(Cluster::new(settings.clone())));
        Broker { settings, cluster, hooks: Arc::default(), change_notify: Arc::default() }
    }
}

impl Default for Broker {
    fn default() -> Self {
        Self::builder().build()
    }
}

impl fmt::Debug for Broker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Broker").field("settings", &self.settings).finish_non_exhaustive()
    }
}

impl Broker {
    /// Returns a broker with one node and the default settings. This needs no runtime.
    pub fn new() -> Self {
        Self::default()
    }

    /// Returns a builder with the default settings.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Locks the state without notifying waiters. Use `update` for a change that a pending request may be waiting for.
    pub(crate) fn lock_cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock()
    }

    /// Applies `change` to the state, then wakes every future from [`changed`](Self::changed).
    pub(crate) fn update<T>(&self, change: impl FnOnce(&mut Cluster) -> T) -> T {
        let result = change(&mut self.lock_cluster());
        self.change_notify.notify_waiters();
        result
    }

    /// Completes at the first write, commit, or change of a topic, group or node after this call. Call it before
    /// checking a condition, and await it afterwards. An expired session counts only once a request has detected it.
    pub fn changed(&self) -> impl Future<Output = ()> + Send + use<> {
        self.change_notify.clone().notified_owned()
    }

    /// Waits until `condition` is true. It is checked now, and whenever the broker has [`changed`](Self::changed).
    pub async fn until(&self, mut condition: impl FnMut(&Self) -> bool) {
        loop {
            let changed = self.changed();
            if condition(self) {
                return;
            }
            changed.await;
        }
    }

    /// Creates a topic. Partition 0 is led by node 1, partition 1 by node 2, and so on in rotation.
    #[track_caller]
    pub fn create_topic(&self, name: &str, partitions: i32) {
        expect_success(name, self.update(|cluster| cluster.create_topic(name, partitions, 1, Configs::new())));
    }

    /// Sets one of a topic's settings, such as `max.message.bytes`.
    #[track_caller]
    pub fn set_topic_config(&self, topic: &str, name: &str, value: &str) {
        expect_success(topic, self.lock_cluster().get_topic_mut(topic))
            .configs
            .insert(name.to_owned(), value.to_owned());
    }

    /// Raises a topic's partition count to `partitions`.
    #[track_caller]
    pub fn create_partitions(&self, name: &str, partitions: i32) {
        expect_success(name, self.update(|cluster| cluster.create_partitions(name, partitions)));
    }

    /// Deletes a topic and every group's commits for it.
    #[track_caller]
    pub fn delete_topic(&self, name: &str) {
        expect_success(name, self.update(|cluster| cluster.delete_topic(name)));
    }

    /// The names of all topics, sorted.
    pub fn topics(&self) -> Vec<String> {
        self.lock_cluster().topics.keys().cloned().collect()
    }

    /// A topic's partition count, or `None` if there is no such topic.
    pub fn partitions(&self, topic: &str) -> Option<i32> {
        self.lock_cluster().topics.get(topic).map(|topic| topic.partitions.len() as i32)
    }

    /// Appends encoded `batches` to a partition, and returns the base offset of the first. Only their framing is
    /// validated, so a test can store oversized or corrupt ones.
    #[track_caller]
    pub fn append(&self, topic: &str, partition: i32, batches: impl AsRef<[u8]>) -> i64 {
        let batches: Vec<_> = expect_success(topic, keylane_wire::batches(batches.as_ref()).collect());
        let offsets: Result<Vec<_>, _> =
            self.update(|cluster| batches.iter().map(|batch| cluster.append(topic, partition, batch)).collect());
        *expect_success(topic, expect_success(topic, offsets).first().ok_or("`batches` contains no complete batch"))
    }

    /// A partition's batches, as a fetch would return them.
    #[track_caller]
    pub fn read(&self, topic: &str, partition: i32) -> Vec<Bytes> {
        self.inspect_log(topic, partition, |log| log.iter_batches_from(0).cloned().collect())
    }

    /// The first offset that a partition still serves.
    #[track_caller]
    pub fn start_offset(&self, topic: &str, partition: i32) -> i64 {
        self.inspect_log(topic, partition, Log::start_offset)
    }

    /// The offset that a partition's next record will get.
    #[track_caller]
    pub fn end_offset(&self, topic: &str, partition: i32) -> i64 {
        self.inspect_log(topic, partition, Log::end_offset)
    }

    #[track_caller]
    fn inspect_log<T>(&self, topic: &str, partition: i32, inspect: impl FnOnce(&Log) -> T) -> T {
        inspect(&expect_success(topic, self.lock_cluster().get_partition(topic, partition)).log)
    }

    /// The node that leads a partition.
    #[track_caller]
    pub fn leader(&self, topic: &str, partition: i32) -> i32 {
        expect_success(topic, self.lock_cluster().get_partition(topic, partition)).leader
    }

    /// The node that coordinates a group.
    pub fn coordinator(&self, group: &str) -> i32 {
        self.lock_cluster().get_coordinator(group)
    }

    /// What a group last committed for a partition.
    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<Committed> {
        self.lock_cluster().offsets.get(group, topic, partition).cloned()
    }

    /// Stores a commit, whatever state the group is in.
    #[track_caller]
    pub fn commit(&self, group: &str, topic: &str, partition: i32, offset: i64, metadata: &str) {
        let committed = Committed { offset, leader_epoch: -1, metadata: metadata.to_owned() };
        let stored = self.update(|cluster| {
            cluster.get_partition(topic, partition)?;
            cluster.get_or_create_group(group, Instant::now())?;
            cluster.offsets.store(group, topic, partition, committed)
        });
        expect_success(topic, stored);
    }

    /// A group's state and members, or `None` if no member has joined it or committed for it.
    pub fn group(&self, id: &str) -> Option<GroupView> {
        let mut cluster = self.lock_cluster();
        let group = cluster.get_group(id, Instant::now())?;
        if let Some(group) = &group.consumer_group {
            return Some(GroupView::from(group));
        }
        Some(GroupView {
            state: group.state,
            generation: group.generation,
            protocol: group.protocol.clone(),
            leader: group.leader.clone(),
            members: group.members.iter().map(|(id, member)| (id.clone(), member.assignment.clone())).collect(),
        })
    }

    /// The bytes that count against the [memory limit](Builder::memory_limit).
    pub fn memory_used(&self) -> usize {
        self.lock_cluster().log_bytes
    }
}

/// Unwraps the result of a setup or inspection call about the topic or group `subject`. An error is a bug in the test.
#[track_caller]
pub(crate) fn expect_success<T>(subject: &str, result: Result<T, impl Display>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("the embedded broker rejected a call for '{subject}': {error}"),
    }
}
