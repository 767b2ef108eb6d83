//! The headers that describe a record to an HTTP handler.

use std::borrow::Cow;

use hyper::header::{CONTENT_LENGTH, HeaderMap, HeaderName, HeaderValue};
use hyper::http;
use keylane::{RawRecord, TraceContext};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

const TOPIC: HeaderName = HeaderName::from_static("kafka-topic");
const PARTITION: HeaderName = HeaderName::from_static("kafka-partition");
const OFFSET: HeaderName = HeaderName::from_static("kafka-offset");
const TIMESTAMP: HeaderName = HeaderName::from_static("kafka-timestamp");
const ATTEMPT: HeaderName = HeaderName::from_static("kafka-attempt");
const KEY: HeaderName = HeaderName::from_static("kafka-key");
const TOMBSTONE: HeaderName = HeaderName::from_static("kafka-tombstone");
const IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// The headers above, and `Content-Length` and `Host`.
const RECORD_HEADER_COUNT: usize = 10;

/// All but RFC 3986's unreserved characters, so that a decoder for paths and one for forms give the same bytes.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// Whether keylane sets this header for each record, so that a fixed value for it would be a mistake.
pub(super) fn is_reserved(name: &HeaderName) -> bool {
    name.as_str().starts_with("kafka-")
        || [IDEMPOTENCY_KEY, CONTENT_LENGTH, hyper::header::TRANSFER_ENCODING].contains(name)
}

/// Returns `fixed`, followed by the position, key and headers of `record`. It fails if they exceed the limits of HTTP
/// headers.
pub(super) fn build_headers(fixed: &HeaderMap, record: &RawRecord) -> Result<HeaderMap, http::Error> {
    let mut headers = HeaderMap::with_capacity(fixed.len() + RECORD_HEADER_COUNT);
    headers.extend(fixed.iter().map(|(name, value)| (name.clone(), value.clone())));
    headers.insert(CONTENT_LENGTH, record.raw_value().map_or(0, <[u8]>::len).into());
    headers.insert(TOPIC, HeaderValue::from_str(record.topic())?);
    headers.insert(PARTITION, record.partition().into());
    headers.insert(OFFSET, record.offset().into());
    headers.insert(TIMESTAMP, record.timestamp_ms().into());
    headers.insert(ATTEMPT, record.attempt().into());
    headers.insert(IDEMPOTENCY_KEY, record.id().try_into()?);
    if let Some(key) = record.key() {
        headers.insert(KEY, encode_header_value(key)?);
    }
    if record.raw_value().is_none() {
        headers.insert(TOMBSTONE, HeaderValue::from_static("true"));
    }
    if let Some(context) = TraceContext::current() {
        for (name, value) in context.headers() {
            headers.insert(name, HeaderValue::from_str(value)?);
        }
    }
    for (name, value) in record.headers() {
        let name = HeaderName::try_from(format!("kafka-header-{}", percent_encode(name, ESCAPED)))?;
        headers.try_append(name, encode_header_value(value.unwrap_or_default())?)?;
    }
    Ok(headers)
}

fn encode_header_value(bytes: &[u8]) -> Result<HeaderValue, http::Error> {
    Ok(HeaderValue::from_str(&Cow::from(percent_encode(bytes, ESCAPED)))?)
}
