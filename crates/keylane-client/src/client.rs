//! The client handle, which owns the settings, connections, metadata, runtime handle and random number generator.

use std::fmt;
use std::sync::Arc;

use kafka_protocol::messages::{FindCoordinatorRequest, MetadataRequest};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use crate::backoff::Backoff;
use crate::cluster::{Cluster, Metadata, TopicPin, parse_topics};
use crate::connection::{Connection, ConnectionPool};
use crate::error::RecoveryAction;
use crate::protocol::to_str_bytes;
use crate::{
    Address, BrokerMetadata, ClientMetrics, Error, ErrorKind, Result, Settings, Tcp, TopicMetadata, Transport,
};

/// A client of one Kafka cluster. Clones share its connections and metadata.
///
/// All of its tasks run on the runtime on which it was connected, whichever runtime calls it later.
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    pool: Arc<ConnectionPool>,
    metadata: Metadata,
    random: Mutex<fastrand::Rng>,
}

impl Client {
    /// Connects over TCP. It fails without retrying if no bootstrap server responds; later outages are retried.
    pub async fn connect(settings: Settings) -> Result<Self> {
        Self::connect_with(settings, Arc::new(Tcp), fastrand::u64(..)).await
    }

    /// Connects over `transport`, and seeds all random choices with `seed`.
    pub async fn connect_with(settings: Settings, transport: Arc<dyn Transport>, seed: u64) -> Result<Self> {
        settings.validate()?;
        let pool = Arc::new(ConnectionPool::new(settings, transport)?);
        let mut random = fastrand::Rng::with_seed(seed);
        let metadata = Metadata::start(pool.clone(), random.u64(..)).await.map_err(|error| match error.kind() {
            ErrorKind::Unreachable | ErrorKind::Disconnected | ErrorKind::TimedOut => error.with_hint(
                "check that Kafka runs there, and bootstrap.servers (--bootstrap-server) and security.protocol",
            ),
            _ => error,
        })?;
        Ok(Self(Arc::new(Inner { pool, metadata, random: Mutex::new(random) })))
    }

    /// The settings that it was connected with.
    pub fn settings(&self) -> &Settings {
        &self.0.pool.context.settings
    }

    /// The cluster id, or an empty string if the brokers report none.
    pub fn cluster_id(&self) -> &str {
        self.0.pool.context.cluster_id.get().map_or("", String::as_str)
    }

    /// Request latency, bytes, throttle time and connections so far.
    pub fn metrics(&self) -> ClientMetrics {
        self.0.pool.context.metrics.lock().clone()
    }

    /// Completes if one of the client's background tasks panics. The client is unusable from then on.
    #[doc(hidden)]
    pub fn wait_for_panic(&self) -> impl Future<Output = Error> + Send + use<> {
        self.0.pool.context.spawner.wait_for_panic()
    }

    /// Returns the next number of the client's seeded generator.
    #[doc(hidden)]
    pub fn next_random(&self) -> u64 {
        self.0.random.lock().u64(..)
    }

    /// Lists the live brokers, from fresh metadata.
    pub async fn list_brokers(&self) -> Result<Vec<BrokerMetadata>> {
        Ok(self.run_with_retries(|| self.refresh_metadata()).await?.brokers.values().cloned().collect())
    }

    /// Describes the topic `name` from fresh metadata. It never creates the topic.
    pub async fn describe_topic(&self, name: &str) -> Result<TopicMetadata> {
        self.track_topic(name);
        self.run_with_retries(|| async {
            self.refresh_metadata().await?.get_topic(name).cloned().map_err(make_unknown_topic_final)
        })
        .await
    }

    /// Returns a value that identifies the topic `name` in the cached metadata, and changes when the topic is
    /// recreated.
    ///
    /// It is the topic id or, if the brokers have no topic ids, a value local to this client.
    #[doc(hidden)]
    pub fn get_topic_identity(&self, name: &str) -> Option<[u8; 16]> {
        Some(self.get_cluster().get_identity(name)?.value)
    }

    /// Describes every topic that the principal may describe, sorted by name.
    pub async fn list_topics(&self) -> Result<Vec<TopicMetadata>> {
        let request = MetadataRequest::default().with_topics(None).with_allow_auto_topic_creation(false);
        let response = self
            .run_with_retries(|| async {
                let response = self.get_any_connection().await?.send(&request).await?;
                Error::check_code(response.error_code, || "cannot list the topics").map(|()| response)
            })
            .await?;
        let mut topics: Vec<_> = parse_topics(&response).filter_map(|(_, topic)| topic.ok()).collect();
        topics.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(topics)
    }

    pub(crate) fn spawn<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        self.0.pool.context.spawner.spawn(task)
    }

    pub(crate) fn create_backoff(&self) -> Backoff {
        Backoff::new(self.settings().retry_backoff, self.settings().retry_backoff_max, self.next_random())
    }

    /// Repeats `attempt` while its error is retriable, for up to `default.api.timeout.ms`.
    pub(crate) async fn run_with_retries<T, F: Future<Output = Result<T>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let api_timeout = self.settings().api_timeout;
        let deadline = Instant::now() + api_timeout;
        let mut backoff = self.create_backoff();
        let mut last_error = Error::new(ErrorKind::TimedOut, "the cluster did not respond");
        let attempts = async {
            loop {
                match attempt().await {
                    Err(error) if error.is_retriable() => last_error = error,
                    result => return result,
                }
                if last_error.get_default_action() == RecoveryAction::Refresh {
                    self.request_refresh();
                }
                backoff.wait().await;
            }
        };
        let result = timeout_at(deadline, attempts).await;
        result.unwrap_or_else(|_| Err(last_error.with_note(format_args!("gave up after {api_timeout:?}"))))
    }

    /// The latest metadata snapshot. It contains only the tracked topics.
    pub(crate) fn get_cluster(&self) -> Arc<Cluster> {
        self.0.metadata.get_snapshot()
    }

    pub(crate) fn watch_cluster(&self) -> watch::Receiver<Arc<Cluster>> {
        self.0.metadata.watch()
    }

    pub(crate) fn metadata(&self) -> &Metadata {
        &self.0.metadata
    }

    /// Includes a topic in the snapshots of the next few minutes.
    pub(crate) fn track_topic(&self, name: &str) {
        self.0.metadata.track_topic(name);
    }

    /// Includes a topic in every snapshot until the pin is dropped.
    pub(crate) fn pin_topic(&self, name: &str) -> TopicPin {
        self.0.metadata.track_topic(name)
    }

    pub(crate) fn track_all_topics(&self) {
        self.0.metadata.track_all_topics();
    }

    /// Schedules a metadata refresh. Requests are coalesced and rate-limited.
    pub(crate) fn request_refresh(&self) {
        self.0.metadata.request_refresh();
    }

    /// Makes one attempt to get a snapshot that is newer than this call.
    pub(crate) async fn refresh_metadata(&self) -> Result<Arc<Cluster>> {
        self.0.metadata.refresh().await
    }

    /// Returns a fresh snapshot that includes the topics `names`.
    pub(crate) async fn load_topics(&self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Arc<Cluster>> {
        for name in names {
            self.track_topic(name.as_ref());
        }
        self.run_with_retries(|| self.refresh_metadata()).await
    }

    /// Opens a dedicated connection, for requests that the broker holds or that must not queue behind others.
    pub(crate) async fn open_connection(&self, node: i32) -> Result<Connection> {
        self.open_connection_to(self.get_cluster().get_broker(node)?).await
    }

    pub(crate) async fn open_connection_to(&self, broker: &BrokerMetadata) -> Result<Connection> {
        self.0.pool.open_dedicated(&broker.address).await.map_err(|error| error.with_broker(broker))
    }

    /// Returns the shared connection to broker `node`, for short requests.
    pub(crate) async fn get_connection(&self, node: i32) -> Result<Connection> {
        self.get_connection_to(self.get_cluster().get_broker(node)?).await
    }

    pub(crate) async fn get_connection_to(&self, broker: &BrokerMetadata) -> Result<Connection> {
        self.0.pool.get_shared(&broker.address).await.map_err(|error| error.with_broker(broker))
    }

    pub(crate) async fn get_any_connection(&self) -> Result<Connection> {
        self.0.metadata.get_any_connection(self.next_random()).await
    }

    /// Makes one attempt to find the broker that coordinates `group`.
    pub(crate) async fn find_coordinator(&self, group: &str) -> Result<BrokerMetadata> {
        request_coordinator(&self.get_any_connection().await?, group).await
    }
}

/// Sends one FindCoordinator request for `group` on `connection`.
pub(crate) async fn request_coordinator(connection: &Connection, group: &str) -> Result<BrokerMetadata> {
    let response = connection.send(&FindCoordinatorRequest::default().with_key(to_str_bytes(group))).await?;
    Error::check_code(response.error_code, || format!("cannot find the coordinator of group {group:?}"))?;
    let port = u16::try_from(response.port)
        .map_err(|_| Error::new(ErrorKind::NoLeader, format!("group {group:?} has no coordinator yet")))?;
    Ok(BrokerMetadata {
        id: response.node_id.0,
        address: Address { host: response.host.to_string(), port },
        rack: None,
    })
}

/// Makes `UnknownTopic` non-retriable, for a caller that named the topic and needs to know that it does not exist.
pub(crate) fn make_unknown_topic_final(error: Error) -> Error {
    if error.kind() == ErrorKind::UnknownTopic { error.into_final() } else { error }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("cluster_id", &self.cluster_id()).finish_non_exhaustive()
    }
}
