//! Nodes whose metadata is behind the cluster's, and what they serve.
//!
//! A stale node keeps a snapshot of the cluster, and decides from it which partitions it leads and which groups it
//! coordinates. Where the cluster still agrees, it serves the shared state. Where the cluster has elected another node,
//! it serves reads from the snapshot, and cannot replicate a write.

use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::cluster::{Cluster, StaleNode};

impl Cluster {
    /// Stops metadata updates to `node`. Does nothing if it is down or already stale.
    pub(crate) fn freeze_metadata(&mut self, node: i32) {
        if let Some(connections) = self.live_nodes.get(&node).cloned()
            && !self.stale_nodes.contains_key(&node)
        {
            self.stale_nodes.insert(node, StaleNode { snapshot: self.create_snapshot(), connections });
        }
    }

    pub(crate) fn isolate(&mut self, node: i32, now: Instant) {
        self.freeze_metadata(node);
        self.fence(node, now);
    }

    pub(crate) fn restart_without_metadata(&mut self, node: i32, now: Instant) {
        self.bring_up(node, now);
        let connections = CancellationToken::new();
        if let Some(previous) = self.live_nodes.insert(node, connections.clone()) {
            previous.cancel();
        }
        self.reload_groups(node, now);
        let mut snapshot = Cluster::new(self.settings.clone());
        snapshot.live_nodes.clear();
        self.stale_nodes.insert(node, StaleNode { snapshot, connections });
    }

    pub(crate) fn restore_metadata(&mut self, node: i32, now: Instant) {
        if !self.has_metadata(node) {
            self.reload_groups(node, now);
        }
        if let Some(stale) = self.stale_nodes.remove(&node)
            && !self.is_up(node)
        {
            self.register(node, stale.connections, now);
        }
    }

    fn reload_groups(&mut self, node: i32, now: Instant) {
        self.move_groups(node, node, now);
    }

    /// Whether `node` has received any metadata since it started.
    pub(crate) fn has_metadata(&self, node: i32) -> bool {
        self.stale_nodes.get(&node).is_none_or(|stale| stale.snapshot.is_up(node))
    }

    /// The cluster as the metadata of `node` describes it.
    pub(crate) fn get_view(&self, node: i32) -> &Cluster {
        self.stale_nodes.get(&node).map_or(self, |stale| &stale.snapshot)
    }

    /// Whether the metadata of `node` has the current topic id and leader epoch of a partition.
    pub(crate) fn has_current_epoch(&self, node: i32, topic: &str, index: i32) -> bool {
        let get_epoch = |cluster: &Cluster| {
            Some((cluster.get_topic(topic).ok()?.id, cluster.get_partition(topic, index).ok()?.log.leader_epoch()))
        };
        !self.stale_nodes.contains_key(&node) || get_epoch(self.get_view(node)) == get_epoch(self)
    }

    /// Whether `node` coordinates `group` according to its own metadata.
    pub(crate) fn acts_as_coordinator(&self, node: i32, group: &str) -> bool {
        self.has_metadata(node) && self.get_view(node).get_coordinator(group) == node
    }

    /// The state from which `node` serves a request about `group` that needs no replicated write: its snapshot if
    /// another node has taken the group over without its knowledge.
    pub(crate) fn get_coordinator_state(&mut self, node: i32, group: &str) -> &mut Cluster {
        if self.acts_as_coordinator(node, group) && self.get_coordinator(group) != node {
            return &mut self
                .stale_nodes
                .get_mut(&node)
                .expect("only a stale node disagrees with the cluster")
                .snapshot;
        }
        self
    }

    /// Copies the logs and groups that each stale node still serves into its snapshot. Call this before an election, so
    /// that a replaced leader or coordinator keeps what it had at that moment.
    pub(crate) fn update_snapshots(&mut self) {
        for node in self.stale_nodes.keys().copied().collect::<Vec<_>>() {
            let mut logs = Vec::new();
            for (name, topic) in &self.topics {
                for (index, partition) in (0..).zip(&topic.partitions) {
                    if partition.leader == node && self.has_current_epoch(node, name, index) {
                        logs.push((name.clone(), index, partition.log.clone()));
                    }
                }
            }
            let mut groups = self.groups.clone();
            groups.retain(|id, group| group.coordinator == node && self.acts_as_coordinator(node, id));

            let Some(StaleNode { snapshot, .. }) = self.stale_nodes.get_mut(&node) else { continue };
            for (name, index, log) in logs {
                if let Ok(partition) = snapshot.get_partition_mut(&name, index) {
                    partition.log = log;
                }
            }
            for (id, group) in groups {
                snapshot.offsets.copy_group(&id, &self.offsets);
                snapshot.groups.insert(id, group);
            }
        }
    }
}
