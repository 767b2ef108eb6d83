//! Opens connections, and keeps one per broker for short requests to share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;

use super::Connection;
use super::context::ConnectionContext;
use crate::connector::race_attempts;
use crate::{Address, Result, Settings, Transport};

pub(crate) struct ConnectionPool {
    pub(crate) context: Arc<ConnectionContext>,
    shared: Mutex<BTreeMap<Address, Connection>>,
}

impl ConnectionPool {
    /// Connections will run on the runtime that this is called on.
    pub(crate) fn new(settings: Settings, transport: Arc<dyn Transport>) -> Result<Self> {
        Ok(Self { context: Arc::new(ConnectionContext::new(settings, transport)?), shared: Mutex::default() })
    }

    pub(crate) async fn open_dedicated(&self, address: &Address) -> Result<Connection> {
        Connection::open(&self.context, address).wait_until_established().await
    }

    pub(crate) async fn get_shared(&self, address: &Address) -> Result<Connection> {
        self.get_or_open(address).wait_until_established().await
    }

    fn get_or_open(&self, address: &Address) -> Connection {
        let mut shared = self.shared.lock();
        shared.retain(|_, connection| !connection.is_closed());
        shared.entry(address.clone()).or_insert_with(|| Connection::open(&self.context, address)).clone()
    }

    /// A shared connection to one of `addresses`: the first that is already established, or else the first to connect.
    pub(crate) async fn get_any(&self, addresses: &[Address]) -> Result<Connection> {
        let open = |address: &Address| self.shared.lock().get(address).filter(|found| found.is_established()).cloned();
        match addresses.iter().find_map(open) {
            Some(connection) => Ok(connection),
            None => self.connect_to_first(addresses).await,
        }
    }

    /// A shared connection to one of `addresses`, which are tried in order.
    pub(crate) async fn connect_to_first(&self, addresses: &[Address]) -> Result<Connection> {
        race_attempts(addresses.iter().map(|address| self.connect_to_any_ip(address)).collect()).await
    }

    /// Tries the next IP address if one accepts but fails the handshake, for callers that make only one attempt.
    async fn connect_to_any_ip(&self, address: &Address) -> Result<Connection> {
        loop {
            let connection = self.get_or_open(address);
            let state = connection.state.clone();
            match connection.wait_until_established().await {
                Err(error) if error.is_retriable() && state.has_next_ip.load(Ordering::Relaxed) => {}
                result => return result,
            }
        }
    }

    /// Drops the pool's handle to every shared connection.
    pub(crate) fn clear(&self) {
        self.shared.lock().clear();
    }
}
