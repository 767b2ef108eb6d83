//! What a connection's handles and its task share, and the encoding of requests and responses.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};

use super::activity::Activity;
use super::context::ConnectionContext;
use super::misrouting::MisroutingDetector;
use super::request::{InFlightRequest, QueuedRequest, RequestOptions};
use super::stall_policy::StallPolicy;
use crate::protocol::{Api, BrokerVersions, to_str_bytes};
use crate::{Address, Error, ErrorKind, Result};

/// Opens another connection to an address, and returns whether its handshake succeeds.
pub(super) type HandshakeCheck = fn(&Arc<ConnectionContext>, &Address) -> BoxFuture<'static, bool>;

pub(super) struct ConnectionState {
    pub(super) context: Arc<ConnectionContext>,
    pub(super) address: Address,
    /// The one of the host's IP addresses that accepted the connection.
    pub(super) ip: OnceLock<String>,
    /// Whether, if the handshake fails, another attempt may reach an IP address that has not been tried.
    pub(super) has_next_ip: AtomicBool,
    pub(super) versions: OnceLock<BrokerVersions>,
    pub(super) throttled_until: Mutex<Option<Instant>>,
    pub(super) handshake_completed: Arc<Notify>,
    pub(super) activity: Activity,
    /// The likely cause if the broker disconnects now. Brokers give no reason for a protocol mismatch.
    pub(super) disconnect_hint: Mutex<&'static str>,
    pub(super) check_handshake: HandshakeCheck,
    client_id: StrBytes,
    next_correlation_id: AtomicI32,
    misrouting: Mutex<MisroutingDetector>,
    failure: OnceLock<Error>,
}

impl ConnectionState {
    pub(super) fn new(context: &Arc<ConnectionContext>, address: &Address, check_handshake: HandshakeCheck) -> Self {
        Self {
            context: context.clone(),
            address: address.clone(),
            ip: OnceLock::new(),
            has_next_ip: AtomicBool::new(false),
            versions: OnceLock::new(),
            throttled_until: Mutex::new(None),
            handshake_completed: Arc::default(),
            activity: Activity::new(),
            disconnect_hint: Mutex::default(),
            check_handshake,
            client_id: to_str_bytes(&context.settings.client_id),
            next_correlation_id: AtomicI32::new(0),
            misrouting: Mutex::new(MisroutingDetector::new(context.settings.retry_backoff_max)),
            failure: OnceLock::new(),
        }
    }

    /// Records why the connection takes no more requests. This must come before any request is dropped.
    pub(super) fn fail(&self, error: Error) -> Error {
        self.failure.get_or_init(|| error.with_broker_address(&self.address)).clone()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    pub(super) fn get_failure(&self) -> Error {
        self.failure.get().cloned().unwrap_or_else(Error::closed)
    }

    /// Makes the next connection to this host prefer its other IP addresses.
    pub(super) fn record_ip_failure(&self) {
        let is_first_failure = self.ip.get().is_some_and(|ip| self.context.connector.record_failure(&self.address, ip));
        self.has_next_ip.fetch_and(is_first_failure, Ordering::Relaxed);
    }

    pub(super) fn convert_io_error(&self, error: io::Error) -> Error {
        // Under TLS 1.3, a rejected client certificate is reported only at the first read.
        if self.versions.get().is_none()
            && let Some(tls_error) = self.context.security.explain_tls_error(&error, &self.address)
        {
            return tls_error.with_source(error);
        }
        let hint = *self.disconnect_hint.lock();
        let cause = match error.kind() {
            io::ErrorKind::UnexpectedEof => "the broker closed it".to_owned(),
            _ => error.to_string(),
        };
        Error::new(ErrorKind::Disconnected, format!("lost the connection to {}: {cause}{hint}", self.address))
            .with_source(error)
    }

    pub(super) fn make_timeout_error(&self, request: &InFlightRequest) -> Error {
        let InFlightRequest { api_name, timeout, .. } = request;
        Error::new(ErrorKind::TimedOut, format!("{} did not respond to {api_name} within {timeout:?}", self.address))
    }

    pub(super) fn get_version<R: Api>(&self) -> Result<i16> {
        self.versions.get().and_then(BrokerVersions::get_highest_version::<R>).ok_or_else(|| {
            let (address, name, versions) = (&self.address, R::get_name(), R::SUPPORTED_VERSIONS);
            let (low, high) = versions.into_inner();
            Error::new(
                ErrorKind::Unsupported,
                format!("the broker at {address} is too old for {name} v{low} to v{high}, or has it turned off"),
            )
            .with_broker_address(address)
        })
    }

    pub(super) fn encode_request<R: Api>(
        &self,
        request: &R,
        options: RequestOptions,
    ) -> Result<(QueuedRequest, i16, oneshot::Receiver<Bytes>)> {
        let version = options.version.map_or_else(|| self.get_version::<R>(), Ok)?;
        let correlation_id = self.next_correlation_id.fetch_add(1, Ordering::Relaxed);
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some(self.client_id.clone()));
        let header_version = R::header_version(version);
        let frame = header
            .compute_size(header_version)
            .and_then(|header_size| {
                let size = header_size + request.compute_size(version)?;
                let mut frame = Vec::with_capacity(4 + size);
                frame.extend_from_slice(&i32::try_from(size)?.to_be_bytes());
                header.encode(&mut frame, header_version)?;
                request.encode(&mut frame, version)?;
                Ok(frame)
            })
            .map_err(|error| {
                Error::new(ErrorKind::Protocol, format!("cannot encode {} v{version}: {error}", R::get_name()))
            })?;
        let (reply, response) = oneshot::channel();
        let RequestOptions { wait, stall_policy, allocator, .. } = options;
        let timeout = self.context.settings.request_timeout + wait;
        let in_flight = InFlightRequest {
            correlation_id,
            api_name: R::get_name(),
            sent_at: Instant::now(),
            wait,
            timeout,
            stall_policy: stall_policy.or_else(|| StallPolicy::for_api(R::KEY)),
            allocator,
            reply,
        };
        Ok((QueuedRequest { frame, in_flight, expects_response: true }, version, response))
    }

    pub(super) fn decode<R: Api>(&self, mut frame: Bytes, version: i16) -> Result<R::Response> {
        let (address, api_name) = (&self.address, R::get_name());
        let response = ResponseHeader::decode(&mut frame, R::Response::header_version(version))
            .and_then(|_| R::Response::decode(&mut frame, version))
            .map_err(|error| {
                let message = format!("{address} sent a malformed response to {api_name} v{version}: {error}");
                Error::new(ErrorKind::Protocol, message).with_broker_address(address).with_source(error)
            })?;
        if let Ok(throttle_ms @ 1..) = u64::try_from(R::get_throttle_ms(&response)) {
            let throttle_time = Duration::from_millis(throttle_ms);
            *self.throttled_until.lock() = Some(Instant::now() + throttle_time);
            self.context.metrics.lock().throttle_time += throttle_time;
            self.context.log.report_throttle(address, api_name, throttle_time);
        }
        if R::has_routing_error(&response) && self.misrouting.lock().record_error(Instant::now()) {
            // Requests that are in flight still get their responses. The socket closes with the last handle.
            let message = format!("{address} keeps rejecting {api_name} as meant for another broker; reconnecting");
            tracing::debug!("{message}");
            self.record_ip_failure();
            self.fail(Error::new(ErrorKind::WrongBroker, message));
        }
        Ok(response)
    }

    pub(super) async fn wait_for_throttle(&self) {
        while let Some(end) = self.get_throttle_end() {
            sleep_until(end).await;
        }
    }

    fn get_throttle_end(&self) -> Option<Instant> {
        self.throttled_until.lock().filter(|end| *end > Instant::now())
    }
}
