//! Opens a stream to a host that may have several IP addresses, some of which are down or silent.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{Address, Error, ErrorKind, Result, Settings, SocketOptions, Stream, Transport};

/// How long a pending attempt delays the start of the next.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
const SYN_INTERVAL: Duration = Duration::from_secs(2);

pub(crate) struct Connector {
    transport: Arc<dyn Transport>,
    options: SocketOptions,
    connect_timeout: Duration,
    /// The IP addresses of each host that accepted a connection which did not work, oldest failure first.
    failed_ips: Mutex<BTreeMap<Address, Vec<String>>>,
}

/// A stream that is open, before TLS.
pub(crate) struct Socket {
    pub(crate) stream: Box<dyn Stream>,
    pub(crate) ip: String,
    /// When this IP address's `socket.connection.setup.timeout.ms` ends.
    pub(crate) setup_deadline: Instant,
}

impl Connector {
    pub(crate) fn new(settings: &Settings, transport: Arc<dyn Transport>) -> Self {
        Self {
            transport,
            options: SocketOptions { keepalive: settings.socket_keepalive },
            connect_timeout: settings.connect_timeout,
            failed_ips: Mutex::default(),
        }
    }

    /// The IP addresses of `address`, with those that failed most recently last. Nothing is cached.
    pub(crate) async fn resolve_ips(&self, address: &Address) -> Result<Vec<String>> {
        let result = match timeout(self.connect_timeout, self.transport.resolve_host(&address.host)).await {
            Ok(Ok(ips)) if ips.is_empty() => Err(io::Error::other("the name has no address")),
            Ok(result) => result,
            Err(_) => Err(io::Error::other(format!("no response within {:?}", self.connect_timeout))),
        };
        let mut ips = result.map_err(|error| {
            Error::new(ErrorKind::Unreachable, format!("DNS lookup of {} failed: {error}", address.host))
                .with_source(error)
        })?;
        if let Some(failed_ips) = self.failed_ips.lock().get_mut(address) {
            failed_ips.retain(|failed| ips.contains(failed));
            ips.sort_by_key(|ip| failed_ips.iter().position(|failed| failed == ip));
        }
        Ok(ips)
    }

    /// Connects to the first of `ips` that accepts. Each has its own timeout.
    pub(crate) async fn connect(&self, address: &Address, ips: Vec<String>) -> Result<Socket> {
        race_attempts(ips.into_iter().map(|ip| self.connect_to_ip(address, ip)).collect()).await
    }

    async fn connect_to_ip(&self, address: &Address, ip: String) -> Result<Socket> {
        let setup_deadline = Instant::now() + self.connect_timeout;
        let error = match timeout_at(setup_deadline, self.open_stream(&ip, address.port)).await {
            Ok(Ok(stream)) => return Ok(Socket { stream, ip, setup_deadline }),
            Ok(Err(error)) => Error::new(ErrorKind::Unreachable, &error).with_source(error),
            Err(_) => Error::new(
                ErrorKind::TimedOut,
                format!("no response to the TCP connect within {:?}", self.connect_timeout),
            ),
        };
        Err(if ip == address.host { error } else { error.with_context(ip) })
    }

    /// Starts another connect every `SYN_INTERVAL`, because the system's own retransmissions grow further apart.
    async fn open_stream(&self, ip: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        let mut pending = FuturesUnordered::new();
        loop {
            pending.push(self.transport.connect_with_options(ip, port, self.options));
            if let Ok(Some(result)) = timeout(SYN_INTERVAL, pending.next()).await {
                return result;
            }
        }
    }

    /// Whether the host at `ip` accepts or refuses a connection within `check_timeout`.
    pub(crate) async fn is_reachable(&self, ip: &str, port: u16, check_timeout: Duration) -> bool {
        match timeout(check_timeout, self.transport.connect_with_options(ip, port, self.options)).await {
            Ok(Ok(_)) => true,
            Ok(Err(error)) => {
                !matches!(error.kind(), io::ErrorKind::HostUnreachable | io::ErrorKind::NetworkUnreachable)
            }
            Err(_) => false,
        }
    }

    /// Makes the next connection to `address` try its other IP addresses before `ip`, which accepted but did not work.
    /// Returns whether this is the first failure of `ip`.
    pub(crate) fn record_failure(&self, address: &Address, ip: &str) -> bool {
        let mut failed_ips = self.failed_ips.lock();
        let failed_ips = failed_ips.entry(address.clone()).or_default();
        let is_first_failure = !failed_ips.iter().any(|failed| failed == ip);
        failed_ips.retain(|failed| failed != ip);
        failed_ips.push(ip.to_owned());
        is_first_failure
    }
}

/// Returns the first of `attempts` to succeed. Each starts when the previous one fails, or after `ATTEMPT_DELAY`.
pub(crate) async fn race_attempts<T>(attempts: Vec<impl Future<Output = Result<T>>>) -> Result<T> {
    let mut attempts = attempts.into_iter();
    let mut pending = FuturesUnordered::new();
    let mut failure: Option<Error> = None;
    loop {
        pending.extend(attempts.next());
        match timeout(ATTEMPT_DELAY, pending.next()).await {
            Ok(Some(Ok(value))) => return Ok(value),
            Ok(Some(Err(error))) => {
                // An error such as failed authentication is more informative than another address being down.
                let is_down = |error: &Error| matches!(error.kind(), ErrorKind::Unreachable | ErrorKind::Disconnected);
                if failure.as_ref().is_none_or(is_down) {
                    failure = Some(error);
                }
            }
            Ok(None) => return Err(failure.unwrap_or_else(|| Error::invalid_settings("bootstrap.servers is empty"))),
            Err(_) => {}
        }
    }
}
