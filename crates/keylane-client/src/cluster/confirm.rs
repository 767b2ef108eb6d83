//! Confirms a deletion or recreation with further Metadata requests, so that no single response decides one.
//!
//! On one connection, a broker's metadata never regresses. A change is therefore real if a connection that returned the
//! current snapshot now returns the change. Otherwise, all other queried brokers must agree.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, timeout};

use super::request::request_topics;
use super::update::{Update, is_missing, needs_confirmation};
use super::{Cluster, TopicMetadata, Topics};
use crate::connection::{Connection, ConnectionPool, UNRESPONSIVE_TIMEOUT};
use crate::{Address, ErrorKind, Result};

/// How long a topic must be missing on new connections. A ZooKeeper controller that starts lists brokers before topics.
const MIN_MISSING_TIME: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ChangeConfirmer {
    /// The connections whose latest response was as new as the snapshot's topics.
    current_connections: Vec<Connection>,
    missing_since: BTreeMap<Arc<str>, Instant>,
}

impl ChangeConfirmer {
    /// Clears the connections. Call it when the snapshot's topics have changed.
    pub(super) fn clear_connections(&mut self) {
        self.current_connections.clear();
    }

    /// Records that the latest response on `connection` was as new as the snapshot.
    pub(super) fn add_connection(&mut self, connection: &Connection) {
        self.current_connections.retain(|other| !other.is_closed() && other.address() != connection.address());
        self.current_connections.push(connection.clone());
    }

    /// Confirms as many of the update's unconfirmed topics as it can. `peers` are the brokers to query, including the
    /// response's sender.
    pub(super) async fn confirm_changes(
        &mut self,
        known: &Cluster,
        update: &mut Update<'_>,
        pool: &ConnectionPool,
        peers: &[Address],
    ) {
        self.query_current_connections(known, update).await;
        self.missing_since.retain(|name, _| update.unconfirmed.contains_key(name));
        if update.unconfirmed.is_empty() {
            return;
        }
        let names = BTreeSet::from_iter(update.unconfirmed.keys().cloned());
        let query_peer = async |address| {
            let request = async { request_topics(&pool.get_shared(address).await?, &names).await };
            timeout(UNRESPONSIVE_TIMEOUT, request).await.ok()?.ok()
        };
        let responses: Vec<Option<Topics>> = join_all(Vec::from_iter(peers.iter().map(query_peer))).await;
        for (name, topic) in update.unconfirmed.clone() {
            let mut views = responses.iter().flatten().filter_map(|topics| topics.get(&name));
            let agreeing_count = views.clone().filter(|view| is_same_change(known, &name, &topic, view)).count();
            if update.is_first_lookup(&name) {
                let found = views.find(|view| view.is_ok());
                update.is_stale |= found.is_some();
                update.confirm_topic(name, found.cloned().unwrap_or(topic));
            } else if let Some(forbidden) = views.find(|view| is_forbidden(view)) {
                // A response for all topics omits the forbidden ones.
                update.confirm_topic(name, forbidden.clone());
            } else if agreeing_count == peers.len() && (topic.is_ok() || self.has_been_missing(&name)) {
                update.confirm_topic(name, topic);
            } else {
                update.is_stale = true;
            }
        }
    }

    async fn query_current_connections(&self, known: &Cluster, update: &mut Update<'_>) {
        let changed = update.unconfirmed.keys().filter(|name| !update.is_first_lookup(name));
        let names = BTreeSet::from_iter(changed.cloned());
        if names.is_empty() {
            return;
        }
        let query = |connection| timeout(UNRESPONSIVE_TIMEOUT, request_topics(connection, &names));
        let mut responses = FuturesUnordered::from_iter(self.current_connections.iter().map(query));
        while names.iter().any(|name| update.unconfirmed.contains_key(name))
            && let Some(response) = responses.next().await
        {
            let Ok(Ok(topics)) = response else { continue };
            for (name, view) in topics {
                if update.unconfirmed.get(&name).is_some_and(|topic| is_same_change(known, &name, topic, &view)) {
                    update.confirm_topic(name, view);
                }
            }
        }
    }

    fn has_been_missing(&mut self, name: &Arc<str>) -> bool {
        self.missing_since.entry(name.clone()).or_insert_with(Instant::now).elapsed() >= MIN_MISSING_TIME
    }
}

fn is_same_change(known: &Cluster, name: &str, first: &Result<TopicMetadata>, second: &Result<TopicMetadata>) -> bool {
    match (first, second) {
        (Ok(first), Ok(topic)) => first.id == topic.id && needs_confirmation(known, name, second),
        _ => is_missing(first) && is_missing(second),
    }
}

fn is_forbidden(topic: &Result<TopicMetadata>) -> bool {
    topic.as_ref().is_err_and(|error| error.kind() == ErrorKind::Auth)
}
