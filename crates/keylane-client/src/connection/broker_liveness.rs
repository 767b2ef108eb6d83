//! Fails requests to an unresponsive broker as soon as the metadata omits it, which is long before they time out.
//!
//! A suspended or disconnected broker closes no connection. The controller removes it from the metadata after
//! `broker.session.timeout.ms`.

use std::collections::BTreeSet;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use crate::{Address, Error, ErrorKind};

/// How long a broker may be unresponsive before other brokers are queried, and the interval between those queries.
pub(crate) const UNRESPONSIVE_TIMEOUT: Duration = Duration::from_secs(1);

/// The state that the connections share with the metadata task.
#[derive(Default)]
pub(crate) struct BrokerLiveness {
    pub(crate) refresh_requested: Notify,
    /// The addresses that metadata has listed and no longer does. A bootstrap address may never have been listed.
    removed: Mutex<BTreeSet<Address>>,
    /// Not a watch, which wakes its waiters in a random order that a seeded run could not replay.
    updated: Notify,
}

impl BrokerLiveness {
    /// Applies a Metadata response, even one that changes nothing.
    pub(crate) fn apply_broker_list<'a>(
        &self,
        previous: impl Iterator<Item = &'a Address>,
        current: impl Iterator<Item = &'a Address>,
    ) {
        let mut removed = self.removed.lock();
        removed.extend(previous.cloned());
        for address in current {
            removed.remove(address);
        }
        self.updated.notify_waiters();
    }

    /// Awaits `response`, which the broker may delay by `wait`, unless fresh metadata shows that the broker has left
    /// the cluster.
    pub(super) async fn run_unless_removed<T>(
        &self,
        address: &Address,
        wait: Duration,
        response: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let removal = async {
            sleep(UNRESPONSIVE_TIMEOUT).await;
            loop {
                self.updated.notified().await;
                if self.removed.lock().contains(address) {
                    break;
                }
            }
        };
        let refresh_loop = async {
            sleep(wait).await;
            loop {
                sleep(UNRESPONSIVE_TIMEOUT).await;
                self.refresh_requested.notify_one();
            }
        };
        tokio::select! {
            biased;
            response = response => response,
            () = removal => Err(Error::new(ErrorKind::Disconnected, format!("{address} does not respond and has left the cluster"))),
            never = refresh_loop => never,
        }
    }
}
