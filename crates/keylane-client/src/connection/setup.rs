//! One connection attempt: DNS, TCP and TLS, with its timeout, metrics and log lines.

use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::state::ConnectionState;
use crate::connector::Socket;
use crate::{Error, ErrorKind, Result, Stream};

/// An attempt that is still pending after this long is logged, well before its timeout.
const SLOW_SETUP: Duration = Duration::from_secs(3);

pub(super) struct Setup<'a> {
    state: &'a ConnectionState,
    started_at: Instant,
    /// What the attempt is waiting for; `None` once it has succeeded.
    step: Mutex<Option<&'static str>>,
}

impl<'a> Setup<'a> {
    pub(super) fn new(state: &'a ConnectionState) -> Self {
        Self { state, started_at: Instant::now(), step: Mutex::new(Some("DNS lookup")) }
    }

    /// Returns the stream, and the deadline for the rest of the setup.
    pub(super) async fn open_stream(&self) -> Result<(Box<dyn Stream>, Instant)> {
        let ConnectionState { context, address, .. } = self.state;
        let ips = context.connector.resolve_ips(address).await.map_err(|error| self.add_address(error))?;
        self.state.has_next_ip.store(ips.len() > 1, Ordering::Relaxed);
        *self.step.lock() = Some("TCP connect");
        let Socket { stream, ip, setup_deadline } =
            context.connector.connect(address, ips).await.map_err(|error| self.add_address(error))?;
        self.state.ip.get_or_init(|| ip);
        *self.step.lock() = Some("TLS handshake");
        let stream = self.limit_time(setup_deadline, context.security.encrypt(stream, address)).await?;
        *self.step.lock() = Some("Kafka handshake");
        Ok((stream, setup_deadline))
    }

    pub(super) async fn limit_time<T>(&self, deadline: Instant, step: impl Future<Output = Result<T>>) -> Result<T> {
        let connect_timeout = self.state.context.settings.connect_timeout;
        timeout_at(deadline, step).await.unwrap_or_else(|_| Err(self.make_timeout_error(connect_timeout)))
    }

    pub(super) async fn warn_if_slow(&self) -> Infallible {
        sleep(SLOW_SETUP).await;
        if self.step.lock().is_some() {
            let error = self.make_timeout_error(SLOW_SETUP);
            self.state.context.log.report_connect_failure(&self.state.address, self.started_at, &error);
        }
        std::future::pending().await
    }

    pub(super) fn record_success(&self) {
        let ConnectionState { context, address, .. } = self.state;
        *self.step.lock() = None;
        context.log.report_connect_success(address);
        let mut metrics = context.metrics.lock();
        metrics.successful_connects += 1;
        metrics.open_connections += 1;
    }

    pub(super) fn record_failure(&self, error: &Error) {
        let ConnectionState { context, address, .. } = self.state;
        self.state.record_ip_failure();
        context.metrics.lock().failed_connects += 1;
        // Until a first broker has responded, `Client::connect` returns the error instead.
        if context.metrics.lock().successful_connects > 0 {
            context.log.report_connect_failure(address, self.started_at, error);
        }
    }

    fn make_timeout_error(&self, elapsed: Duration) -> Error {
        let step = self.step.lock().unwrap_or_default();
        self.add_address(Error::new(ErrorKind::TimedOut, format!("no response to the {step} within {elapsed:?}")))
    }

    fn add_address(&self, error: Error) -> Error {
        let ConnectionState { context, address, .. } = self.state;
        let error = error.with_context(format_args!("cannot reach Kafka at {address}"));
        if context.settings.bootstrap_servers.contains(address) {
            return error;
        }
        // A broker in a container often advertises an address that only works inside it.
        error.with_hint("if that broker is up, check its advertised.listeners")
    }
}
