//! The handle on the cluster snapshot.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::Instant;

use super::refresh::{Refresher, Waiter};
use super::request::request_topics;
use super::rotation::ROTATION_SIZE;
use super::shared::MetadataState;
use super::tracked::TopicPin;
use super::{Cluster, make_unknown_topic_error};
use crate::connection::{Connection, ConnectionPool};
use crate::{Error, Result, TopicPartition};

/// The handle on the refresh task, which ends when this is dropped.
pub(crate) struct Metadata {
    shared: Arc<MetadataState>,
    waiters: mpsc::UnboundedSender<Waiter>,
}

impl Metadata {
    /// Reads the first snapshot, with one attempt on each bootstrap address, then starts the task.
    pub(crate) async fn start(pool: Arc<ConnectionPool>, seed: u64) -> Result<Self> {
        let shared = Arc::new(MetadataState::new(pool));
        let mut random = fastrand::Rng::with_seed(seed);
        let mut refresher = Refresher::new(shared.clone(), random.u64(..));
        refresher.refresh().await?;
        let (waiters, queue) = mpsc::unbounded_channel();
        shared.pool.context.spawner.spawn(refresher.run(queue, random.u64(..)));
        Ok(Self { shared, waiters })
    }

    pub(crate) fn get_snapshot(&self) -> Arc<Cluster> {
        self.shared.get_snapshot()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Arc<Cluster>> {
        self.shared.watch()
    }

    /// The age of the snapshot.
    pub(crate) fn get_age(&self) -> Duration {
        self.shared.refreshed_at.lock().elapsed()
    }

    /// Includes `topic` in later snapshots while the pin exists, and for a few minutes after.
    pub(crate) fn track_topic(&self, topic: &str) -> TopicPin {
        let (pin, is_new) = self.shared.tracked_topics.lock().track_topic(topic, Instant::now());
        if is_new {
            self.request_refresh();
        }
        pin
    }

    pub(crate) fn track_all_topics(&self) {
        let was_tracking_all = std::mem::replace(&mut self.shared.tracked_topics.lock().includes_all, true);
        if !was_tracking_all {
            self.request_refresh();
        }
    }

    pub(crate) fn request_refresh(&self) {
        self.shared.pool.context.broker_liveness.refresh_requested.notify_one();
    }

    pub(crate) async fn refresh(&self) -> Result<Arc<Cluster>> {
        let (waiter, refreshed) = oneshot::channel();
        let _ = self.waiters.send(waiter);
        refreshed.await.map_err(|_| Error::closed())?
    }

    pub(crate) async fn get_any_connection(&self, random: u64) -> Result<Connection> {
        let mut addresses = Vec::from_iter(self.get_snapshot().list_addresses().cloned());
        fastrand::Rng::with_seed(random).shuffle(&mut addresses);
        self.shared.pool.get_any(&self.shared.append_bootstrap_servers(addresses)).await
    }

    /// The first leader epoch above the snapshot's that a broker reports for `partition`, or else the snapshot's.
    ///
    /// It queries the partition's replicas, one of which leads any later epoch, and a few other brokers. The snapshot's
    /// epoch is returned only if all of them respond.
    pub(crate) async fn read_highest_leader_epoch(&self, partition: &TopicPartition) -> Result<i32> {
        let cluster = self.get_snapshot();
        let known = cluster.get_topic(&partition.topic)?.partition(partition.partition)?;
        let (replicas, others): (Vec<_>, Vec<_>) =
            cluster.brokers.values().partition(|broker| known.replicas.contains(&broker.id));
        let names = BTreeSet::from([partition.topic.clone()]);
        let mut responses = FuturesUnordered::new();
        for broker in replicas.into_iter().chain(others.into_iter().take(ROTATION_SIZE)) {
            responses
                .push(async { request_topics(&self.shared.pool.get_shared(&broker.address).await?, &names).await });
        }
        let mut result = Ok(known.leader_epoch);
        while let Some(response) = responses.next().await {
            let epoch = response.and_then(|mut topics| {
                let topic =
                    topics.remove(&partition.topic).ok_or_else(|| make_unknown_topic_error(&partition.topic))??;
                Ok(topic.partition(partition.partition)?.leader_epoch)
            });
            match epoch {
                Ok(epoch) if epoch > known.leader_epoch => return Ok(epoch),
                Ok(_) => {}
                Err(error) => {
                    let context = format!("cannot confirm the leader epoch of {partition}");
                    result = Err(error.with_context(context).with_partition(partition));
                }
            }
        }
        result
    }
}
