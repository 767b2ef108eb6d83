//! Which broker coordinates a group. All connections of a member share this, so they never use different ones.
//!
//! A broker that is cut off from its controller does not learn that it was replaced. It keeps naming itself and
//! accepting heartbeats while its successor evicts the member. So other brokers must confirm a coordinator.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::messages::MetadataRequest;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use crate::client::request_coordinator;
use crate::{BrokerMetadata, Client, Error, ErrorKind, Result};

/// How many other brokers are queried. With the coordinator, two are enough to outvote one stale broker.
const PEER_COUNT: usize = 2;
const PEER_TIMEOUT: Duration = Duration::from_secs(1);

/// What a member must learn from connections other than the one for its heartbeats.
pub(super) enum CoordinatorEvent {
    /// Another broker coordinates the group, possibly since `verified_at`.
    Moved { verified_at: Instant },
    /// A request sent with this member id and generation (or epoch) got a fencing error.
    Fenced { member_id: String, generation: i32, error: Error },
}

#[derive(Clone)]
pub(super) struct CoordinatorLocation {
    pub(super) broker: BrokerMetadata,
    /// Cancelled when another broker is found to be the coordinator.
    pub(super) moved: CancellationToken,
    /// The start of the last lookup that returned `broker`.
    verified_at: Instant,
    needs_lookup: bool,
    /// Set while no other broker confirms `broker`: when one last did, or when `broker` last stored a commit.
    unconfirmed_since: Option<Instant>,
    /// Whether `broker` failed to replicate the last commit.
    has_failed_write: bool,
    /// Whether `broker` must not be used until another broker confirms it.
    needs_confirmation: bool,
}

/// The result of checking a candidate coordinator with other brokers.
enum Verification {
    /// One of them agrees, or there is no other broker.
    Confirmed,
    /// They do not respond, or their disagreement may be due to stale metadata.
    Unconfirmed,
    ReplacedBy(BrokerMetadata),
}

pub(super) struct Coordinator {
    client: Client,
    group: Arc<str>,
    location: Mutex<Option<CoordinatorLocation>>,
    /// Spreads the members' queries over the brokers, while each member keeps querying the same ones.
    peer_offset: usize,
    events: Mutex<Option<mpsc::UnboundedSender<CoordinatorEvent>>>,
}

impl Coordinator {
    pub(super) fn new(client: &Client, group: Arc<str>) -> Self {
        Self {
            client: client.clone(),
            group,
            location: Mutex::default(),
            peer_offset: client.next_random() as usize,
            events: Mutex::default(),
        }
    }

    pub(super) fn subscribe(&self) -> mpsc::UnboundedReceiver<CoordinatorEvent> {
        let (sender, receiver) = mpsc::unbounded_channel();
        *self.events.lock() = Some(sender);
        receiver
    }

    pub(super) fn emit_event(&self, event: CoordinatorEvent) {
        if let Some(events) = &*self.events.lock() {
            // A member that has ended has no lease to end.
            let _ = events.send(event);
        }
    }

    pub(super) fn get_broker(&self) -> Option<BrokerMetadata> {
        self.location.lock().as_ref().map(|location| location.broker.clone())
    }

    /// Makes the next call of `find_location` send a lookup.
    pub(super) fn invalidate(&self) {
        if let Some(location) = &mut *self.location.lock() {
            location.needs_lookup = true;
        }
    }

    /// The known coordinator, or the result of one lookup.
    pub(super) async fn find_location(&self) -> Result<CoordinatorLocation> {
        if let Some(location) = self.location.lock().clone().filter(|location| !location.needs_lookup) {
            return Ok(location);
        }
        let started_at = Instant::now();
        let candidate = self.client.find_coordinator(&self.group).await?;
        let verification = self.query_peers(&candidate).await;
        let mut location = self.location.lock();
        let location = self.update_location(&mut location, candidate, verification, started_at);
        if location.needs_confirmation {
            let message = format!(
                "broker {} stores no commits of group {}, and no other broker confirms that it is the coordinator",
                location.broker.id, self.group
            );
            return Err(Error::new(ErrorKind::NoLeader, message).with_broker(&location.broker));
        }
        location.needs_lookup = false;
        Ok(location.clone())
    }

    /// Checks that the known coordinator has not been replaced.
    pub(super) async fn verify_location(&self) {
        let Some(current) = self.get_broker() else { return };
        let started_at = Instant::now();
        let verification = self.query_peers(&current).await;
        let mut location = self.location.lock();
        if location.as_ref().is_some_and(|location| location.broker == current) {
            self.update_location(&mut location, current, verification, started_at);
        }
    }

    /// Records whether the coordinator could replicate a commit, which a replaced one cannot.
    pub(super) fn record_write(&self, is_replicated: bool) {
        if let Some(location) = &mut *self.location.lock() {
            location.has_failed_write = !is_replicated;
            if is_replicated && let Some(since) = &mut location.unconfirmed_since {
                *since = Instant::now();
            }
        }
    }

    /// The time after which the coordinator's heartbeat responses prove nothing, if it neither stores commits nor is
    /// confirmed by another broker. The client may then be on its side of a network partition.
    pub(super) fn get_trust_limit(&self) -> Option<Instant> {
        self.location.lock().as_ref().filter(|location| location.has_failed_write)?.unconfirmed_since
    }

    /// When the coordinator was last confirmed, if neither it nor any other broker responds now. It may have been
    /// replaced since, and its last heartbeat responses then prove nothing.
    pub(super) fn get_unreachable_trust_limit(&self) -> Option<Instant> {
        self.location.lock().as_ref().filter(|location| location.needs_lookup)?.unconfirmed_since
    }

    /// Call this when the lease has expired. A coordinator that is no longer trusted could return the same assignment
    /// to a member that rejoins, since that needs no write.
    pub(super) fn handle_lease_expiry(&self) {
        if let Some(location) = &mut *self.location.lock()
            && location.has_failed_write
            && location.unconfirmed_since.is_some()
        {
            location.needs_confirmation = true;
            location.needs_lookup = true;
        }
    }

    /// Stores the result of a lookup that began at `started_at`, unless a later lookup has ended first.
    fn update_location<'a>(
        &self,
        location: &'a mut Option<CoordinatorLocation>,
        candidate: BrokerMetadata,
        verification: Verification,
        started_at: Instant,
    ) -> &'a mut CoordinatorLocation {
        let (broker, is_confirmed) = match verification {
            Verification::Confirmed => (candidate, true),
            Verification::Unconfirmed => (candidate, false),
            Verification::ReplacedBy(successor) => (successor, true),
        };
        let is_replaced = |known: &mut CoordinatorLocation| known.broker != broker && known.verified_at <= started_at;
        if let Some(replaced) = location.take_if(is_replaced) {
            tracing::debug!(group = &*self.group, "the coordinator moved to broker {}", broker.id);
            self.emit_event(CoordinatorEvent::Moved { verified_at: replaced.verified_at });
            replaced.moved.cancel();
        }
        let location = location.get_or_insert_with(|| CoordinatorLocation {
            broker,
            moved: CancellationToken::new(),
            verified_at: started_at,
            needs_lookup: false,
            unconfirmed_since: None,
            has_failed_write: false,
            needs_confirmation: false,
        });
        if location.verified_at <= started_at {
            if is_confirmed {
                location.unconfirmed_since = None;
                location.needs_confirmation = false;
            } else {
                location.unconfirmed_since.get_or_insert(location.verified_at);
            }
            location.verified_at = started_at;
        }
        location
    }

    /// A replacement needs evidence that stale metadata cannot explain.
    async fn query_peers(&self, candidate: &BrokerMetadata) -> Verification {
        let query = |peer: BrokerMetadata| async move { Some((self.query_coordinator(&peer).await?, peer)) };
        let mut responses: FuturesUnordered<_> = self.choose_peers(candidate).into_iter().map(query).collect();
        if responses.is_empty() {
            return Verification::Confirmed;
        }
        let mut disagreements = Vec::new();
        while let Some(response) = responses.next().await {
            match response {
                Some((named, _)) if named.id == candidate.id => return Verification::Confirmed,
                Some(disagreement) => disagreements.push(disagreement),
                None => {}
            }
        }
        for (successor, peer) in &disagreements {
            let has_majority = disagreements.iter().filter(|(named, _)| named == successor).count() == PEER_COUNT;
            if (has_majority || self.reports_as_fenced(peer, candidate).await)
                && self.query_coordinator(successor).await.is_some_and(|named| named.id == successor.id)
            {
                return Verification::ReplacedBy(successor.clone());
            }
        }
        Verification::Unconfirmed
    }

    fn choose_peers(&self, candidate: &BrokerMetadata) -> Vec<BrokerMetadata> {
        let cluster = self.client.get_cluster();
        let others = Vec::from_iter(cluster.brokers.values().filter(|broker| broker.id != candidate.id));
        let rotated = others.iter().cycle().skip(self.peer_offset % others.len().max(1));
        rotated.take(PEER_COUNT.min(others.len())).map(|&broker| broker.clone()).collect()
    }

    /// The coordinator according to `peer`, or `None` if it names none in time.
    async fn query_coordinator(&self, peer: &BrokerMetadata) -> Option<BrokerMetadata> {
        let query = async { request_coordinator(&self.client.get_connection_to(peer).await?, &self.group).await };
        timeout(PEER_TIMEOUT, query).await.ok()?.ok()
    }

    /// Whether the metadata of `peer` omits `broker`, as it does once the controller has fenced it.
    async fn reports_as_fenced(&self, peer: &BrokerMetadata, broker: &BrokerMetadata) -> bool {
        let request = MetadataRequest::default().with_topics(Some(Vec::new()));
        let query = async { self.client.get_connection_to(peer).await?.send(&request).await };
        match timeout(PEER_TIMEOUT, query).await {
            Ok(Ok(response)) => response.brokers.iter().all(|listed| listed.node_id.0 != broker.id),
            Ok(Err(_)) | Err(_) => false,
        }
    }
}
