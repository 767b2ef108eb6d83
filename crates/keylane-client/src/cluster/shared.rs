//! The state that the metadata handle shares with the refresh task. Lock order: `watchers`, then `snapshot`.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Cluster;
use super::tracked::TrackedTopics;
use crate::Address;
use crate::connection::ConnectionPool;

pub(super) struct MetadataState {
    pub(super) pool: Arc<ConnectionPool>,
    pub(super) tracked_topics: Mutex<TrackedTopics>,
    /// When the request behind the snapshot was started.
    pub(super) refreshed_at: Mutex<Instant>,
    snapshot: Mutex<Arc<Cluster>>,
    /// One channel per watcher, since a shared channel would wake them in a random order, which a seeded run could not
    /// replay.
    watchers: Mutex<Vec<watch::Sender<Arc<Cluster>>>>,
}

impl MetadataState {
    pub(super) fn new(pool: Arc<ConnectionPool>) -> Self {
        Self {
            pool,
            tracked_topics: Mutex::default(),
            refreshed_at: Mutex::new(Instant::now()),
            snapshot: Mutex::default(),
            watchers: Mutex::default(),
        }
    }

    pub(super) fn watch(&self) -> watch::Receiver<Arc<Cluster>> {
        let mut watchers = self.watchers.lock();
        let (watcher, receiver) = watch::channel(self.get_snapshot());
        watchers.retain(|watcher| !watcher.is_closed());
        watchers.push(watcher);
        receiver
    }

    pub(super) fn get_snapshot(&self) -> Arc<Cluster> {
        self.snapshot.lock().clone()
    }

    /// Replaces the snapshot, and wakes the watchers if `has_changed`.
    pub(super) fn publish(&self, cluster: Arc<Cluster>, has_changed: bool) {
        let mut watchers = self.watchers.lock();
        *self.snapshot.lock() = cluster.clone();
        if has_changed {
            watchers.retain(|watcher| watcher.send(cluster.clone()).is_ok());
        }
    }

    /// The bootstrap addresses always come last, so the client finds the cluster again when all its brokers have moved.
    pub(super) fn append_bootstrap_servers(&self, mut addresses: Vec<Address>) -> Vec<Address> {
        for address in &self.pool.context.settings.bootstrap_servers {
            if !addresses.contains(address) {
                addresses.push(address.clone());
            }
        }
        addresses
    }
}
