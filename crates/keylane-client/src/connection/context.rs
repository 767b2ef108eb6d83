//! What all of a client's connections share: settings, credentials, the cluster's identity, metrics and logs.

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::broker_liveness::BrokerLiveness;
use super::log::ConnectionLog;
use super::stall_counts::StallCounts;
use crate::connector::Connector;
use crate::security::Security;
use crate::spawner::Spawner;
use crate::{ClientMetrics, Result, Settings, Transport};

/// The shared state that opening a connection needs.
pub(crate) struct ConnectionContext {
    pub(crate) settings: Settings,
    pub(crate) spawner: Spawner,
    /// Set by the first broker that responds.
    pub(crate) cluster_id: OnceLock<String>,
    pub(crate) broker_liveness: BrokerLiveness,
    pub(crate) metrics: Mutex<ClientMetrics>,
    pub(super) connector: Arc<Connector>,
    pub(super) security: Security,
    pub(super) log: ConnectionLog,
    pub(super) stall_counts: StallCounts,
    /// When a connection last turned out to have been dropped silently.
    pub(super) drop_detected_at: watch::Sender<Option<Instant>>,
}

impl ConnectionContext {
    /// Connections will run on the runtime that this is called on.
    pub(super) fn new(settings: Settings, transport: Arc<dyn Transport>) -> Result<Self> {
        let connector = Arc::new(Connector::new(&settings, transport));
        Ok(Self {
            security: Security::new(&settings, &connector)?,
            settings,
            spawner: Spawner::new(),
            cluster_id: OnceLock::new(),
            broker_liveness: BrokerLiveness::default(),
            metrics: Mutex::default(),
            connector,
            log: ConnectionLog::default(),
            stall_counts: StallCounts::default(),
            drop_detected_at: watch::Sender::new(None),
        })
    }
}
