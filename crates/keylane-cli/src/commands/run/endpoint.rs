//! POSTs records over keep-alive connections, and maps each response to the record's outcome.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER, USER_AGENT};
use hyper::{Method, Request, StatusCode, Uri};
use keylane::config::{HttpConfig, without_secrets};
use keylane::{Failure, Record};

use super::request;
use crate::error::{Error, Result};
use crate::http_client::{self, HttpClient};

/// How much of an error response's body is included in the log and the dead letter.
const EXCERPT_BYTES: usize = 200;
/// The timeout for a response's body. If it expires the connection is closed, and the outcome is unchanged.
const BODY_TIMEOUT: Duration = Duration::from_millis(250);
/// The statuses that are attributed to the record. Any other can be caused by a wrong URL or token, which is an outage.
const PERMANENT_STATUSES: [StatusCode; 3] =
    [StatusCode::BAD_REQUEST, StatusCode::PAYLOAD_TOO_LARGE, StatusCode::UNPROCESSABLE_ENTITY];

/// What the endpoints of one listener share: connections and fixed headers.
#[derive(Clone)]
pub(super) struct Sender {
    client: HttpClient,
    headers: HeaderMap,
    handler_timeout: Duration,
}

pub(super) struct Endpoint {
    sender: Sender,
    uri: Uri,
    redacted_url: String,
}

impl Sender {
    pub(super) fn new(http: &HttpConfig, handler_timeout: Duration) -> Result<Self> {
        let uses_tls = http.url.iter().chain(http.routes.values()).any(|url| url.starts_with("https:"));
        let client = http_client::build_client(http.ca.as_deref(), uses_tls)?;
        Ok(Self { client, headers: build_fixed_headers(http)?, handler_timeout })
    }

    pub(super) fn create_endpoint(&self, url: &str) -> Result<Endpoint> {
        Ok(Endpoint { sender: self.clone(), uri: http_client::parse_uri(url)?, redacted_url: without_secrets(url) })
    }
}

impl Endpoint {
    pub(super) async fn post(self: Arc<Self>, mut record: Record<Option<Bytes>>) -> Result<(), Failure> {
        let headers = request::build_headers(&self.sender.headers, &record).map_err(|error| {
            Failure::permanent(format!("the record's headers do not fit into an HTTP request: {error}"))
        })?;
        let mut request = Request::new(Full::new(record.value.take().unwrap_or_default()));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = headers;

        let started_at = Instant::now();
        let response = self.sender.client.request(request).await.map_err(|error| {
            let cause = http_client::get_root_cause(&error);
            let message = format!("no response from {}: {cause}", self.redacted_url);
            // A record that never reached the handler cannot be at fault. One that did may have crashed it.
            if error.is_connect() { Failure::outage(message) } else { Failure::retry(message) }.with_cause("No Answer")
        })?;
        let (head, body) = response.into_parts();
        // Waiting for the body must not exhaust the handler's timeout, which would turn a success into a retry.
        let body_timeout = BODY_TIMEOUT.min(self.sender.handler_timeout.saturating_sub(started_at.elapsed()) / 2);
        if head.status.is_success() {
            read_body(body, 0, body_timeout).await;
            return Ok(());
        }
        let excerpt =
            keylane_core::to_single_line(String::from_utf8_lossy(&read_body(body, EXCERPT_BYTES, body_timeout).await));
        let separator = if excerpt.trim().is_empty() { "" } else { ": " };
        let message = format!("HTTP {} from {}{separator}{}", head.status, self.redacted_url, excerpt.trim());
        let failure = if PERMANENT_STATUSES.contains(&head.status) {
            Failure::permanent(message)
        } else if let Some(delay) = parse_retry_after(&head.headers) {
            Failure::retry(message).retry_after(delay)
        } else {
            Failure::retry(message)
        };
        Err(failure.with_cause(head.status.canonical_reason().unwrap_or("Unknown Status")))
    }
}

/// Returns the first `keep_bytes` of `body`. A connection is reused only once its body has been read. The status has
/// decided the outcome already, so an error or a timeout here changes nothing.
async fn read_body(mut body: Incoming, keep_bytes: usize, timeout: Duration) -> Vec<u8> {
    let mut kept = Vec::new();
    let reading = async {
        while let Some(Ok(frame)) = body.frame().await {
            if let Some(data) = frame.data_ref() {
                kept.extend(data.iter().take(keep_bytes - kept.len()));
            }
        }
    };
    let _ = tokio::time::timeout(timeout, reading).await;
    kept
}

fn parse_retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let parse_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(parse_date)
}

fn build_fixed_headers(http: &HttpConfig) -> Result<HeaderMap> {
    let defaults = [
        (USER_AGENT.as_str(), concat!("keylane/", env!("CARGO_PKG_VERSION"))),
        (CONTENT_TYPE.as_str(), &http.content_type),
    ];
    let mut headers = HeaderMap::new();
    for (name, value) in
        defaults.into_iter().chain(http.headers.iter().map(|(name, value)| (name.as_str(), value.as_str())))
    {
        let make_header_error = |reason: &dyn std::fmt::Display| {
            Error::usage(format_args!("the HTTP header {name} cannot be sent: {reason}"))
        };
        let name = HeaderName::try_from(name).map_err(|error| make_header_error(&error))?;
        if request::is_reserved(&name) {
            return Err(make_header_error(&"keylane sets it for each record"));
        }
        headers
            .try_insert(
                name,
                HeaderValue::from_str(value).map_err(|_| make_header_error(&"its value must be printable ASCII"))?,
            )
            .map_err(|error| make_header_error(&error))?;
    }
    Ok(headers)
}
