//! The task that refreshes the cluster snapshot, on demand and by age, and retries through outages.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataResponse;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, sleep_until};

use super::Cluster;
use super::confirm::ChangeConfirmer;
use super::request::{check_started, request_metadata};
use super::rotation::{ROTATION_SIZE, SourceRotation};
use super::shared::MetadataState;
use super::tracked::TopicSelection;
use super::update::Update;
use crate::backoff::Backoff;
use crate::connection::{Connection, UNRESPONSIVE_TIMEOUT};
use crate::{Address, ErrorKind, Result};

pub(super) type Waiter = oneshot::Sender<Result<Arc<Cluster>>>;

pub(super) struct Refresher {
    shared: Arc<MetadataState>,
    rotation: SourceRotation,
    confirmer: ChangeConfirmer,
    has_snapshot: bool,
    was_stale: bool,
}

impl Refresher {
    pub(super) fn new(shared: Arc<MetadataState>, seed: u64) -> Self {
        let rotation = SourceRotation::new(seed);
        Self { shared, rotation, confirmer: ChangeConfirmer::default(), has_snapshot: false, was_stale: false }
    }

    pub(super) async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Waiter>, seed: u64) {
        let context = self.shared.pool.context.clone();
        let settings = &context.settings;
        let mut backoff = Backoff::new(settings.retry_backoff, settings.retry_backoff_max, seed);
        let mut outage: Option<ErrorKind> = None;
        let mut earliest = Instant::now();
        loop {
            let must_retry = outage.is_some() || self.was_stale;
            let latest = if must_retry { earliest } else { earliest.max(Instant::now() + settings.metadata_max_age) };
            let requested = async {
                sleep_until(earliest).await;
                context.broker_liveness.refresh_requested.notified().await;
            };
            // Waiters have their own backoff, so only the other requests are rate-limited.
            let mut waiters = Vec::new();
            tokio::select! {
                biased;
                count = queue.recv_many(&mut waiters, usize::MAX) => if count == 0 { return },
                () = requested => {}
                () = sleep_until(latest) => {}
            }
            let result = self.refresh().await;
            match &result {
                Ok(_) => {
                    if !self.was_stale {
                        backoff.reset();
                    }
                    if outage.take().is_some() {
                        tracing::info!("the cluster is responding again");
                    }
                }
                Err(error) if outage != Some(error.kind()) => {
                    outage = Some(error.kind());
                    tracing::warn!("{error}; trying again");
                }
                Err(_) => {}
            }
            earliest = Instant::now() + backoff.next_delay();
            for waiter in waiters {
                let _ = waiter.send(result.clone());
            }
        }
    }

    /// Makes one attempt at a new snapshot, and publishes it.
    pub(super) async fn refresh(&mut self) -> Result<Arc<Cluster>> {
        let started_at = Instant::now();
        let selection = self.shared.tracked_topics.lock().select_topics(started_at);
        let (connection, response) = self.request_from_source(&selection).await?;
        self.rotation.set_address(connection.address());

        let known = self.shared.get_snapshot();
        let mut update = Update::new(&known, &response, &selection);
        let peers = self.list_peers(connection.address(), update.list_addresses());
        self.confirmer.confirm_changes(&known, &mut update, &self.shared.pool, &peers).await;
        self.has_snapshot = true;
        self.was_stale = update.is_stale;
        let is_inconclusive = update.is_inconclusive;
        let cluster = Arc::new(update.finish());

        // KRaft names a random broker as the controller in each response, so that is no change.
        let have_topics_changed = cluster.topics != known.topics || cluster.identities != known.identities;
        let has_changed = have_topics_changed || cluster.brokers != known.brokers;
        if have_topics_changed {
            self.confirmer.clear_connections();
        }
        if self.was_stale {
            tracing::debug!("the metadata from {} is stale or unconfirmed", connection.address());
        } else {
            if !is_inconclusive {
                self.confirmer.add_connection(&connection);
            }
            self.rotation.keep_source(connection, has_changed);
        }
        self.shared.pool.context.broker_liveness.apply_broker_list(known.list_addresses(), cluster.list_addresses());
        self.shared.publish(cluster.clone(), has_changed);
        *self.shared.refreshed_at.lock() = started_at;
        Ok(cluster)
    }

    /// The brokers that confirm a change: `source`, and others of those that it lists.
    fn list_peers(&self, source: &Address, listed: Vec<Address>) -> Vec<Address> {
        let mut peers = self.rotation.sort_addresses(listed);
        peers.retain(|address| address != source);
        peers.insert(0, source.clone());
        peers.truncate(ROTATION_SIZE);
        peers
    }

    /// Requests metadata from the current source or, if that fails or does not respond, from another broker.
    async fn request_from_source(&mut self, selection: &TopicSelection) -> Result<(Connection, MetadataResponse)> {
        let mut candidates = self.rotation.list_candidates(&self.shared.get_snapshot());
        let connection = match self.rotation.take_connection() {
            Some(connection) => connection,
            None => {
                self.shared.pool.connect_to_first(&self.shared.append_bootstrap_servers(candidates.clone())).await?
            }
        };
        self.rotation.set_address(connection.address());
        candidates.retain(|address| address != connection.address());
        let request_from_other = async || {
            let connection = self.shared.pool.connect_to_first(&candidates).await?;
            self.request_from(connection, selection).await
        };
        let hedge = async {
            sleep(UNRESPONSIVE_TIMEOUT).await;
            request_from_other().await
        };
        let mut result = tokio::select! {
            biased;
            result = self.request_from(connection, selection) => result,
            Ok(response) = hedge, if !candidates.is_empty() => Ok(response),
        };
        if result.as_ref().is_err_and(|error| error.code() == Some(ResponseError::RebootstrapRequired.code())) {
            self.forget_brokers();
        } else if result.is_err()
            && !candidates.is_empty()
            && let Ok(response) = request_from_other().await
        {
            result = Ok(response);
        }
        result
    }

    async fn request_from(
        &self,
        connection: Connection,
        selection: &TopicSelection,
    ) -> Result<(Connection, MetadataResponse)> {
        let names = (!selection.includes_all).then_some(&selection.names);
        let response = request_metadata(&connection, names).await?;
        // The first snapshot has no topics, and only proves that a bootstrap server is reachable.
        if self.has_snapshot {
            check_started(&connection, &response)?;
        }
        Ok((connection, response))
    }

    fn forget_brokers(&mut self) {
        self.shared.pool.clear();
        self.confirmer.clear_connections();
        let cluster = Cluster { brokers: Default::default(), ..(*self.shared.get_snapshot()).clone() };
        self.shared.publish(Arc::new(cluster), true);
    }
}
