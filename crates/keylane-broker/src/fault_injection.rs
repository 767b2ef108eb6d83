//! The methods of [`Broker`] that inject faults into requests, nodes and logs.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::broker::expect_success;
use crate::cluster::Cluster;
use crate::log::Log;
use crate::topic::Partition;
use crate::{Api, Broker, Fault, RequestInfo};

impl Broker {
    /// Calls `hook` for every later request. Hooks run in the order in which they were added, until one returns a
    /// fault. A hook may call the broker's methods.
    pub fn intercept(&self, hook: impl FnMut(&RequestInfo<'_>) -> Option<Fault> + Send + 'static) {
        self.hooks.lock().push(Arc::new(Mutex::new(hook)));
    }

    /// Applies `fault` to the next `count` requests of type `api`.
    pub fn fail_next(&self, api: Api, mut count: usize, fault: Fault) {
        self.intercept(move |request| {
            if request.api != api || count == 0 {
                return None;
            }
            count -= 1;
            Some(fault)
        });
    }

    /// Removes all hooks. Stalled connections stay stalled.
    pub fn clear_faults(&self) {
        self.hooks.lock().clear();
    }

    pub(crate) fn find_fault(&self, request: &RequestInfo<'_>) -> Option<Fault> {
        let hooks = self.hooks.lock().clone();
        hooks.iter().find_map(|hook| hook.lock()(request))
    }

    /// Stops `node`: closes its connections and refuses new ones. The next live node takes over its partitions and
    /// groups.
    #[track_caller]
    pub fn take_down(&self, node: i32) {
        self.check_node(node);
        self.update(|cluster| cluster.take_down(node, Instant::now()));
    }

    /// Starts `node` again. It takes over only the partitions and groups that no live node serves.
    #[track_caller]
    pub fn bring_up(&self, node: i32) {
        self.check_node(node);
        self.update(|cluster| cluster.bring_up(node, Instant::now()));
    }

    /// Stops metadata updates to `node`, until [`restore_metadata`](Self::restore_metadata). Its Metadata and
    /// FindCoordinator responses and its leader epoch checks stay as they are now. It still serves what it leads.
    ///
    /// If one of its partitions or groups then moves, it does not notice. It serves fetches, heartbeats and committed
    /// offsets from the state that it had at the move. Produce requests and commits time out.
    #[track_caller]
    pub fn freeze_metadata(&self, node: i32) {
        self.check_node(node);
        self.update(|cluster| cluster.freeze_metadata(node));
    }

    /// Disconnects `node` from the cluster but not from clients, until [`restore_metadata`](Self::restore_metadata). Its
    /// metadata is [frozen](Self::freeze_metadata), the other nodes stop listing it, and the next one takes over its
    /// partitions and groups.
    #[track_caller]
    pub fn isolate(&self, node: i32) {
        self.check_node(node);
        self.update(|cluster| cluster.isolate(node, Instant::now()));
    }

    /// Closes the connections of `node` and lets it accept new ones with an empty metadata cache, until
    /// [`restore_metadata`](Self::restore_metadata). It lists no brokers, knows no topic and coordinates no group. If it
    /// was up, no leader or leader epoch changes.
    #[track_caller]
    pub fn restart_without_metadata(&self, node: i32) {
        self.check_node(node);
        self.update(|cluster| cluster.restart_without_metadata(node, Instant::now()));
    }

    /// Gives a frozen, isolated or restarted `node` the current metadata. Its connections stay open.
    #[track_caller]
    pub fn restore_metadata(&self, node: i32) {
        self.check_node(node);
        self.update(|cluster| cluster.restore_metadata(node, Instant::now()));
    }

    /// Discards all further traffic on the open connections of `node` without closing them, as a NAT that has lost its
    /// table does. New connections work.
    #[track_caller]
    pub fn drop_connections_silently(&self, node: i32) {
        self.check_node(node);
        if let Some(connections) = self.lock_cluster().silent_drops.remove(&node) {
            connections.cancel();
        }
    }

    /// Leaves a partition without a leader, in a new epoch, until [`move_leader`](Self::move_leader).
    #[track_caller]
    pub fn remove_leader(&self, topic: &str, partition: i32) {
        let result =
            self.run_election(|cluster| cluster.get_partition_mut(topic, partition).map(Partition::remove_leader));
        expect_success(topic, result);
    }

    /// Makes `node` a partition's leader, in a new epoch. While that node is down, the partition has no leader.
    #[track_caller]
    pub fn move_leader(&self, topic: &str, partition: i32, node: i32) {
        self.check_node(node);
        let result =
            self.run_election(|cluster| cluster.get_partition_mut(topic, partition).map(|state| state.elect(node)));
        expect_success(topic, result);
    }

    /// Makes `node` the coordinator of `group`. Members keep their ids and generation, and their session timers
    /// restart.
    #[track_caller]
    pub fn move_coordinator(&self, group: &str, node: i32) {
        self.check_node(node);
        let now = Instant::now();
        let result =
            self.run_election(|cluster| cluster.get_or_create_group(group, now).map(|state| state.move_to(node, now)));
        expect_success(group, result);
    }

    /// Simulates an unclean election: drops the batch that holds `offset` and all later ones, and starts a new leader
    /// epoch. Returns the new end offset.
    #[track_caller]
    pub fn truncate(&self, topic: &str, partition: i32, offset: i64) -> i64 {
        expect_success(
            topic,
            self.run_election(|cluster| cluster.rewrite_log(topic, partition, |log| log.truncate(offset))),
        );
        self.end_offset(topic, partition)
    }

    /// Simulates retention: drops the records before `offset`.
    #[track_caller]
    pub fn delete_records(&self, topic: &str, partition: i32, offset: i64) {
        expect_success(topic, self.update(|cluster| cluster.delete_records(topic, partition, offset)));
    }

    /// Simulates the log cleaner: keeps the newest record of each key, and all records without a key. Batches keep
    /// their offset ranges, and empty ones are removed.
    #[track_caller]
    pub fn compact(&self, topic: &str, partition: i32) {
        expect_success(
            topic,
            expect_success(topic, self.update(|cluster| cluster.rewrite_log(topic, partition, Log::compact))),
        );
    }

    /// Deletes a group's commits, as when they expire.
    pub fn expire_offsets(&self, group: &str) {
        self.update(|cluster| cluster.offsets.remove_group(group));
    }

    /// Applies a change of leader, leader epoch or coordinator, which stale nodes do not learn of.
    fn run_election<T>(&self, change: impl FnOnce(&mut Cluster) -> T) -> T {
        self.update(|cluster| {
            cluster.update_snapshots();
            change(cluster)
        })
    }

    #[track_caller]
    fn check_node(&self, node: i32) {
        let node_count = self.settings.nodes;
        assert!(
            (1..=node_count).contains(&node),
            "the embedded broker has nodes 1 to {node_count}, and no node {node}"
        );
    }
}
