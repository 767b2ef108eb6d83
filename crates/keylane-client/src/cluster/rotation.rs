//! Chooses the broker that metadata is read from.
//!
//! A broker that is cut off from its controller returns the same stale metadata indefinitely, with no error. That looks
//! like a cluster without changes, so the source rotates whenever its responses make no progress.

use std::time::Duration;

use tokio::time::Instant;

use super::Cluster;
use crate::Address;
use crate::connection::Connection;

/// After this long without a change, the next request goes to another broker.
const MAX_UNCHANGED_TIME: Duration = Duration::from_secs(1);
/// The number of brokers in the rotation. Each costs a connection.
pub(super) const ROTATION_SIZE: usize = 3;

pub(super) struct SourceRotation {
    /// Fixes this client's order of the brokers, so that clients spread over the cluster and reuse their connections.
    seed: u64,
    address: Option<Address>,
    /// `None` after a failure or a stale response.
    connection: Option<Connection>,
    progressed_at: Instant,
}

impl SourceRotation {
    pub(super) fn new(seed: u64) -> Self {
        Self { seed, address: None, connection: None, progressed_at: Instant::now() }
    }

    /// The current source's connection, unless it is time to rotate. [`keep_source`](Self::keep_source) gives it back.
    pub(super) fn take_connection(&mut self) -> Option<Connection> {
        let connection = self.connection.take().filter(|connection| !connection.is_closed());
        if connection.is_some() && self.progressed_at.elapsed() < MAX_UNCHANGED_TIME {
            return connection;
        }
        self.progressed_at = Instant::now();
        None
    }

    /// The listed brokers in the order to try them, starting after the current source.
    pub(super) fn list_candidates(&self, cluster: &Cluster) -> Vec<Address> {
        let mut addresses = self.sort_addresses(cluster.list_addresses().cloned().collect());
        let rotation_size = addresses.len().min(ROTATION_SIZE);
        let rotation = &mut addresses[..rotation_size];
        if let Some(index) = rotation.iter().position(|address| Some(address) == self.address.as_ref()) {
            rotation.rotate_left(index + 1);
        }
        addresses
    }

    /// `addresses` in this client's order.
    pub(super) fn sort_addresses(&self, mut addresses: Vec<Address>) -> Vec<Address> {
        fastrand::Rng::with_seed(self.seed).shuffle(&mut addresses);
        addresses
    }

    /// Records which broker a request goes to.
    pub(super) fn set_address(&mut self, address: &Address) {
        self.address = Some(address.clone());
    }

    /// Keeps a source whose response was not stale.
    pub(super) fn keep_source(&mut self, connection: Connection, has_progressed: bool) {
        self.connection = Some(connection);
        if has_progressed {
            self.progressed_at = Instant::now();
        }
    }
}
