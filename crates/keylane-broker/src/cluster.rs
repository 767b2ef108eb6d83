//! The state that all nodes share: topics, groups, commits, and which node serves what. It does no I/O.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use keylane_wire::Batch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use crate::error::RequestError;
use crate::group::Group;
use crate::log::Log;
use crate::offsets::Offsets;
use crate::topic::{self, Configs, Partition, Topic};
use crate::{Builder, batch};

const MAX_PARTITIONS: usize = 100_000;
const MAX_GROUPS: usize = 10_000;

/// A node whose metadata is behind the cluster's. `stale.rs` defines what it serves.
#[derive(Debug)]
pub(crate) struct StaleNode {
    pub(crate) snapshot: Cluster,
    /// Closes the node's connections. An isolated node is not in `Cluster::live_nodes`, yet accepts connections.
    pub(crate) connections: CancellationToken,
}

#[derive(Debug)]
pub(crate) struct Cluster {
    pub(crate) settings: Arc<Builder>,
    /// The nodes that are up, each with the token that closes its connections.
    pub(crate) live_nodes: BTreeMap<i32, CancellationToken>,
    pub(crate) stale_nodes: BTreeMap<i32, StaleNode>,
    /// For each node, the token that silently drops the connections that are open now.
    pub(crate) silent_drops: BTreeMap<i32, CancellationToken>,
    pub(crate) topics: BTreeMap<String, Topic>,
    topic_names: BTreeMap<Uuid, String>,
    pub(crate) groups: BTreeMap<String, Group>,
    pub(crate) offsets: Offsets,
    pub(crate) log_bytes: usize,
    partition_count: usize,
    last_id: u64,
}

impl Cluster {
    pub(crate) fn new(settings: Arc<Builder>) -> Self {
        Self {
            live_nodes: (1..=settings.nodes).map(|node| (node, CancellationToken::new())).collect(),
            settings,
            stale_nodes: BTreeMap::new(),
            silent_drops: BTreeMap::new(),
            topics: BTreeMap::new(),
            topic_names: BTreeMap::new(),
            groups: BTreeMap::new(),
            offsets: Offsets::default(),
            log_bytes: 0,
            partition_count: 0,
            last_id: 0,
        }
    }

    /// A copy for a stale node. The batches are shared, not copied.
    pub(crate) fn create_snapshot(&self) -> Self {
        Self {
            live_nodes: self.live_nodes.clone(),
            topics: self.topics.clone(),
            topic_names: self.topic_names.clone(),
            groups: self.groups.clone(),
            offsets: self.offsets.clone(),
            ..Self::new(self.settings.clone())
        }
    }

    /// Returns a new unique id. Ids are sequential, so their order is the same in every run.
    pub(crate) fn allocate_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    pub(crate) fn is_up(&self, node: i32) -> bool {
        self.live_nodes.contains_key(&node)
    }

    /// Returns the first live node from `node` on, wrapping around, or `node` if none is live.
    fn find_live_node(&self, node: i32) -> i32 {
        self.live_nodes.range(node..).chain(&self.live_nodes).next().map_or(node, |(&live, _)| live)
    }

    fn choose_node(&self, index: usize) -> i32 {
        self.find_live_node((index % self.settings.nodes as usize) as i32 + 1)
    }

    pub(crate) fn take_down(&mut self, node: i32, now: Instant) {
        if let Some(connections) = self.get_connection_token(node) {
            connections.cancel();
        }
        self.fence(node, now);
        self.stale_nodes.remove(&node);
    }

    /// The token that closes the connections of `node`, or `None` if it accepts none.
    pub(crate) fn get_connection_token(&self, node: i32) -> Option<CancellationToken> {
        self.live_nodes.get(&node).or_else(|| Some(&self.stale_nodes.get(&node)?.connections)).cloned()
    }

    /// Removes `node` from the live nodes, and elects the next live one for its partitions and groups.
    pub(crate) fn fence(&mut self, node: i32, now: Instant) {
        if self.live_nodes.remove(&node).is_none() {
            return;
        }
        if self.has_metadata(node) {
            for group in self.groups.values_mut().filter(|group| group.coordinator == node) {
                group.advance(now);
            }
        }
        self.fail_over(node, self.find_live_node(node), now);
    }

    pub(crate) fn bring_up(&mut self, node: i32, now: Instant) {
        self.restore_metadata(node, now);
        let connections = self.get_connection_token(node).unwrap_or_default();
        self.register(node, connections, now);
    }

    /// Adds `node` to the live nodes, and elects it for the partitions and groups of the nodes that are not live.
    pub(crate) fn register(&mut self, node: i32, connections: CancellationToken, now: Instant) {
        let offline_nodes: Vec<_> = (1..=self.settings.nodes).filter(|&other| !self.is_up(other)).collect();
        self.live_nodes.insert(node, connections);
        for other in offline_nodes {
            self.fail_over(other, node, now);
        }
    }

    fn fail_over(&mut self, from: i32, to: i32, now: Instant) {
        self.update_snapshots();
        for partition in self.topics.values_mut().flat_map(|topic| &mut topic.partitions) {
            if partition.leader == from && !partition.is_offline {
                partition.elect(to);
            }
        }
        self.move_groups(from, to, now);
    }

    pub(crate) fn move_groups(&mut self, from: i32, to: i32, now: Instant) {
        for group in self.groups.values_mut().filter(|group| group.coordinator == from) {
            group.move_to(to, now);
        }
    }

    pub(crate) fn check_new_topic(
        &self,
        name: &str,
        partitions: i32,
        replication_factor: i16,
    ) -> Result<(), RequestError> {
        topic::check_name(name)?;
        if self.topics.contains_key(name) {
            return Err(RequestError::new(ResponseError::TopicAlreadyExists, format!("topic '{name}' already exists")));
        }
        let live_count = self.live_nodes.len();
        if replication_factor < 1 || replication_factor as usize > live_count.max(1) {
            let message =
                format!("a replication factor of {replication_factor} is not possible on {live_count} broker(s)");
            return Err(RequestError::new(ResponseError::InvalidReplicationFactor, message));
        }
        self.check_partition_count(0, partitions)
    }

    pub(crate) fn check_partition_count(&self, current_count: usize, requested_count: i32) -> Result<(), RequestError> {
        let message = match usize::try_from(requested_count).unwrap_or(0).saturating_sub(current_count) {
            0 => format!("the partition count must be above {current_count}, and {requested_count} was requested"),
            added if self.partition_count + added > MAX_PARTITIONS => {
                format!("the embedded broker holds at most {MAX_PARTITIONS} partitions")
            }
            _ => return Ok(()),
        };
        Err(RequestError::new(ResponseError::InvalidPartitions, message))
    }

    pub(crate) fn create_topic(
        &mut self,
        name: &str,
        partitions: i32,
        replication_factor: i16,
        configs: Configs,
    ) -> Result<Uuid, RequestError> {
        self.check_new_topic(name, partitions, replication_factor)?;
        // The top bit keeps the id clear of the small ones that Kafka reserves.
        let id = Uuid::from_u64_pair(self.settings.seed | 1 << 63, self.allocate_id());
        self.topic_names.insert(id, name.to_owned());
        self.topics.insert(name.to_owned(), Topic { id, replication_factor, configs, partitions: Vec::new() });
        self.create_partitions(name, partitions)?;
        Ok(id)
    }

    pub(crate) fn create_partitions(&mut self, name: &str, partitions: i32) -> Result<(), RequestError> {
        let current_count = self.get_topic(name)?.partitions.len();
        self.check_partition_count(current_count, partitions)?;
        let added: Vec<_> = (current_count..partitions as usize)
            .map(|index| Partition { leader: self.choose_node(index), is_offline: false, log: Log::default() })
            .collect();
        self.partition_count += added.len();
        self.get_topic_mut(name)?.partitions.extend(added);
        Ok(())
    }

    pub(crate) fn delete_topic(&mut self, name: &str) -> Result<Uuid, ResponseError> {
        self.update_snapshots();
        let topic = self.topics.remove(name).ok_or(ResponseError::UnknownTopicOrPartition)?;
        self.topic_names.remove(&topic.id);
        self.partition_count -= topic.partitions.len();
        self.log_bytes -= topic.partitions.iter().map(|partition| partition.log.get_memory_bytes()).sum::<usize>();
        self.offsets.remove_topic(name);
        Ok(topic.id)
    }

    /// Resolves a topic that a request identifies by `name` or, in newer versions, by a non-nil `id`.
    pub(crate) fn resolve_topic_name<'a>(&'a self, name: &'a str, id: Uuid) -> Result<&'a str, ResponseError> {
        if id.is_nil() {
            return Ok(name);
        }
        self.topic_names.get(&id).map(String::as_str).ok_or(ResponseError::UnknownTopicId)
    }

    pub(crate) fn get_topic(&self, name: &str) -> Result<&Topic, ResponseError> {
        self.topics.get(name).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub(crate) fn get_topic_mut(&mut self, name: &str) -> Result<&mut Topic, ResponseError> {
        self.topics.get_mut(name).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub(crate) fn get_partition(&self, topic: &str, index: i32) -> Result<&Partition, ResponseError> {
        self.get_topic(topic)?.partitions.get(index as usize).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    pub(crate) fn get_partition_mut(&mut self, topic: &str, index: i32) -> Result<&mut Partition, ResponseError> {
        self.get_topic_mut(topic)?.partitions.get_mut(index as usize).ok_or(ResponseError::UnknownTopicOrPartition)
    }

    /// Returns a partition's log if `node` is its leader and `epoch` is the current leader epoch or negative. Both
    /// checks use the metadata of `node`, which may be stale.
    pub(crate) fn get_leader_log(&self, node: i32, topic: &str, index: i32, epoch: i32) -> Result<&Log, ResponseError> {
        let state = if self.has_current_epoch(node, topic, index) { self } else { self.get_view(node) };
        let partition = state.get_partition(topic, index)?;
        match epoch.cmp(&partition.log.leader_epoch()) {
            Ordering::Less if epoch >= 0 => Err(ResponseError::FencedLeaderEpoch),
            Ordering::Greater => Err(ResponseError::UnknownLeaderEpoch),
            _ if partition.leader != node || partition.is_offline => Err(ResponseError::NotLeaderOrFollower),
            _ => Ok(&partition.log),
        }
    }

    /// Appends `batch` unless that would exceed the memory limit, and returns its base offset.
    pub(crate) fn append(&mut self, topic: &str, index: i32, batch: &Batch<'_>) -> Result<i64, RequestError> {
        let (log_bytes, limit) = (self.log_bytes + batch::get_memory_bytes(batch.bytes()), self.settings.memory_limit);
        if log_bytes > limit {
            // Not a storage error: clients would retry that for minutes and then report a timeout.
            let message = format!(
                "the embedded broker is full: its limit is {limit} bytes; delete a topic or raise the memory limit"
            );
            return Err(RequestError::new(ResponseError::PolicyViolation, message));
        }
        let base_offset = self.get_partition_mut(topic, index)?.log.append(batch);
        self.log_bytes = log_bytes;
        Ok(base_offset)
    }

    /// Advances a log's start offset to `offset`, and returns the new start offset.
    pub(crate) fn delete_records(&mut self, topic: &str, index: i32, offset: i64) -> Result<i64, ResponseError> {
        let log = &mut self.get_partition_mut(topic, index)?.log;
        if !(0..=log.end_offset()).contains(&offset) {
            return Err(ResponseError::OffsetOutOfRange);
        }
        let freed_bytes = log.delete_before(offset);
        let start_offset = log.start_offset();
        self.log_bytes -= freed_bytes;
        Ok(start_offset)
    }

    /// Applies `rewrite` to a log, and updates `log_bytes`.
    pub(crate) fn rewrite_log<T>(
        &mut self,
        topic: &str,
        index: i32,
        rewrite: impl FnOnce(&mut Log) -> T,
    ) -> Result<T, ResponseError> {
        let log = &mut self.get_partition_mut(topic, index)?.log;
        let previous_bytes = log.get_memory_bytes();
        let result = rewrite(log);
        let current_bytes = log.get_memory_bytes();
        self.log_bytes = self.log_bytes + current_bytes - previous_bytes;
        Ok(result)
    }

    pub(crate) fn get_coordinator(&self, group: &str) -> i32 {
        let by_name = || self.choose_node(group.bytes().map(usize::from).sum());
        self.groups.get(group).map_or_else(by_name, |group| group.coordinator)
    }

    /// Returns a group after firing its timers up to `now`. The timers are suspended while its coordinator is down or
    /// has no metadata.
    pub(crate) fn get_group(&mut self, id: &str, now: Instant) -> Option<&mut Group> {
        let coordinator = self.groups.get(id)?.coordinator;
        let is_loaded = self.is_up(coordinator) && self.has_metadata(coordinator);
        let group = self.groups.get_mut(id)?;
        if is_loaded {
            group.advance(now);
        }
        Some(group)
    }

    pub(crate) fn get_or_create_group(&mut self, id: &str, now: Instant) -> Result<&mut Group, ResponseError> {
        if !self.groups.contains_key(id) && self.groups.len() < MAX_GROUPS {
            let group = Group::new(self.get_coordinator(id), self.settings.initial_rebalance_delay);
            self.groups.insert(id.to_owned(), group);
        }
        self.get_group(id, now).ok_or(ResponseError::PolicyViolation)
    }
}
