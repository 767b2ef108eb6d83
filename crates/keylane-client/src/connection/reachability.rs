//! Distinguishes a slow broker from a broken network path, by opening a second socket while a response is overdue.
//!
//! TCP doubles its retransmission delay during a network partition, so after the repair an old connection can stay
//! silent for as long again. `TCP_USER_TIMEOUT` is no substitute: it also closes a connection to a healthy broker that
//! has stopped reading because of a quota or slow replicas.

use std::time::Duration;

use tokio::time::sleep;

use super::state::ConnectionState;
use crate::{Error, ErrorKind, Result};

/// How long a response is overdue before the path is checked, and the interval between checks.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// Allows for one lost SYN, which is sent again after a second.
const CHECK_TIMEOUT: Duration = Duration::from_millis(2500);

/// Awaits `read`, which the broker may delay by `wait` on purpose, unless the broker's host becomes unreachable.
pub(super) async fn read_while_reachable<T>(
    state: &ConnectionState,
    wait: Duration,
    read: impl Future<Output = std::io::Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        result = read => result.map_err(|error| state.convert_io_error(error)),
        error = wait_until_unreachable(state, wait) => Err(error),
    }
}

async fn wait_until_unreachable(state: &ConnectionState, wait: Duration) -> Error {
    let ConnectionState { context, address, .. } = state;
    let ip = state.ip.get().unwrap_or(&address.host);
    sleep(wait).await;
    loop {
        sleep(CHECK_INTERVAL).await;
        if !context.connector.is_reachable(ip, address.port, CHECK_TIMEOUT).await {
            let message =
                format!("lost the network path to {address}: no response to a request or to a new TCP connect");
            return Error::new(ErrorKind::TimedOut, message);
        }
    }
}
