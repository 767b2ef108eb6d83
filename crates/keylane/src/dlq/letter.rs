//! One dead letter, with its headers decoded.

use bytes::Bytes;
use keylane_wire::{Header, RecordView};

use super::header_format::{DecodedHeaders, decode_headers};
use super::origin::{Origin, Reason};

/// A record in a dead-letter topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// Its partition in the dead-letter topic.
    pub partition: i32,
    /// Its offset in the dead-letter topic.
    pub offset: i64,
    /// Its timestamp: when it was dead-lettered, except that Kafka Connect keeps the original's.
    pub timestamp_ms: i64,
    /// The original key.
    pub key: Option<Bytes>,
    /// The original value.
    pub value: Option<Bytes>,
    /// The original headers, without those that describe the failure.
    pub headers: Vec<(Bytes, Option<Bytes>)>,
    /// The [`id`](crate::RawRecord::id) that it failed with, if keylane wrote it.
    pub id: Option<String>,
    /// Where it last failed.
    pub origin: Origin,
    /// Why it last failed.
    pub reason: Reason,
}

impl DeadLetter {
    pub(super) fn new(partition: i32, record: &RecordView, buffer: &Bytes) -> Self {
        let headers: Vec<Header<'_>> = record.headers(buffer).collect();
        let DecodedHeaders { origin, reason, id, own_headers } = decode_headers(&headers);
        let to_bytes = |bytes: &[u8]| buffer.slice_ref(bytes);
        Self {
            partition,
            offset: record.offset,
            timestamp_ms: record.timestamp_ms,
            key: record.key(buffer).map(to_bytes),
            value: record.value(buffer).map(to_bytes),
            headers: own_headers.into_iter().map(|(name, value)| (to_bytes(name), value.map(to_bytes))).collect(),
            id,
            origin,
            reason,
        }
    }

    /// Returns [`headers`](Self::headers) as the slices that a producer takes.
    pub fn iter_headers(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        self.headers.iter().map(|(name, value)| (&name[..], value.as_deref()))
    }
}
