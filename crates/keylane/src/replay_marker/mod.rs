//! The headers that mark a replayed record with its group and id. No I/O.
//!
//! Services copy headers from their input to their output, so a marker includes a checksum of the record that it was
//! written for, and is ignored on any other. Stored markers must stay valid, so the checksum never changes.

pub(crate) mod marked_groups;

use keylane_client::TopicPartition;
use keylane_wire::{Header, RecordView};
use xxhash_rust::xxh3::Xxh3Default;

/// The record's [`id`](crate::RawRecord::id).
pub const ID: &str = "keylane-id";
/// On a replayed record: the group that is to handle it, which other keylane groups respect. Empty means every group.
///
/// A service may have copied it from another record; [`is_replayed`](crate::RawRecord::is_replayed) verifies it.
pub const REPLAY_GROUP: &str = "keylane-replay-group";
/// On a replayed record: its timestamp and a checksum, which bind [`REPLAY_GROUP`] and [`ID`] to that record.
pub const REPLAY_CHECK: &str = "keylane-replay-check";

const BROADCAST_SUFFIX: &str = "-broadcast";
/// The hexadecimal digits that make the group of a broadcast listener unique to one run.
const BROADCAST_RANDOM_LENGTH: usize = 16;
const ID_LENGTH: usize = 32;

/// The parts of a record, other than its headers, that a marker is bound to.
pub(crate) struct MarkedRecord<'a> {
    pub topic: &'a str,
    pub partition: i32,
    /// The producer's timestamp. `None` if `LogAppendTime` has overwritten it.
    pub create_time_ms: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
}

/// A marker that is valid for the record that has it.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct ReplayMarker<'a> {
    /// The group that is to handle the record. Empty means every group.
    pub group: &'a [u8],
    /// The id that the record had when it failed.
    pub id: Option<&'a str>,
    /// How many of the record's last headers make up the marker.
    pub header_count: usize,
    /// `false` for the first format, which has no checksum.
    pub is_verified: bool,
}

impl<'a> ReplayMarker<'a> {
    /// Returns the marker of the record at `view` in `buffer`, if it was written for that record in `partition`.
    #[inline]
    pub(crate) fn parse(
        partition: &TopicPartition,
        view: &RecordView,
        buffer: &'a [u8],
        create_time_ms: Option<i64>,
    ) -> Option<Self> {
        view.headers(buffer).last_value(REPLAY_GROUP)?;
        let record = MarkedRecord {
            topic: &partition.topic,
            partition: partition.partition,
            create_time_ms,
            key: view.key(buffer),
            value: view.value(buffer),
        };
        Self::parse_slice(&record, &view.headers(buffer).collect::<Vec<_>>())
    }

    fn parse_slice(record: &MarkedRecord<'_>, headers: &[Header<'a>]) -> Option<Self> {
        let has_check = headers.iter().any(|(name, _)| *name == REPLAY_CHECK.as_bytes());
        let mut rest = headers;
        let (group, id) = if has_check {
            let check = pop_header(&mut rest, REPLAY_CHECK)?;
            let (timestamp_ms, _) = str::from_utf8(check).ok()?.split_once(':')?;
            let timestamp_ms = record.create_time_ms.or(timestamp_ms.parse().ok())?;
            if check != compute_check(record, timestamp_ms, rest).as_bytes() {
                return None;
            }
            let id = pop_header(&mut rest, ID);
            (pop_header(&mut rest, REPLAY_GROUP)?, id)
        } else {
            // The first format always ends with the id and then the group. The current one has them in the opposite
            // order, so a copy without the checksum is not mistaken for it.
            (pop_header(&mut rest, REPLAY_GROUP)?, pop_header(&mut rest, ID))
        };
        Some(Self {
            group,
            id: id.and_then(parse_id),
            header_count: headers.len() - rest.len(),
            is_verified: has_check,
        })
    }

    /// Whether a listener in `group` handles the record.
    pub(crate) fn is_for_group(&self, group: &str) -> bool {
        let marked_group = String::from_utf8_lossy(self.group);
        marked_group.is_empty() || get_stable_group(&marked_group) == get_stable_group(group)
    }
}

/// Removes the last of `headers` if it has this `name` and a value, and returns the value.
fn pop_header<'a>(headers: &mut &[Header<'a>], name: &str) -> Option<&'a [u8]> {
    let (&(last_name, value), rest) = headers.split_last()?;
    let value = value.filter(|_| last_name == name.as_bytes())?;
    *headers = rest;
    Some(value)
}

/// Returns `bytes` as text if it has the form of a record id.
pub(crate) fn parse_id(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|id| id.len() == ID_LENGTH && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// Returns the value of [`REPLAY_CHECK`] for `record`, with `headers` before it.
pub(crate) fn compute_check(record: &MarkedRecord<'_>, timestamp_ms: i64, headers: &[Header<'_>]) -> String {
    let mut hash = Xxh3Default::new();
    hash.update(&record.partition.to_be_bytes());
    hash.update(&timestamp_ms.to_be_bytes());
    let header_parts = headers.iter().flat_map(|&(name, value)| [Some(name), value]);
    for part in [Some(record.topic.as_bytes()), record.key, record.value].into_iter().chain(header_parts) {
        hash.update(&part.map_or(-1, |part| part.len() as i64).to_be_bytes());
        hash.update(part.unwrap_or_default());
    }
    format!("{timestamp_ms}:{:016x}", hash.digest())
}

/// Returns `GROUP-broadcast` for the group of a broadcast listener, which differs in every run. Any other `group` is
/// returned unchanged.
pub(crate) fn get_stable_group(group: &str) -> &str {
    match group.rsplit_once('-') {
        Some((prefix, random))
            if prefix.ends_with(BROADCAST_SUFFIX)
                && random.len() == BROADCAST_RANDOM_LENGTH
                && random.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
        {
            prefix
        }
        _ => group,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const RECORD_ID: &str = "0123456789abcdef0123456789abcdef";
    const RECORD: MarkedRecord<'_> =
        MarkedRecord { topic: "orders", partition: 1, create_time_ms: Some(1000), key: Some(b"k"), value: Some(b"v") };
    /// The stored format: this checksum must never change.
    const HEADERS: [Header<'_>; 4] = [
        (b"type", Some(b"Paid")),
        (b"keylane-replay-group", Some(b"billing")),
        (b"keylane-id", Some(RECORD_ID.as_bytes())),
        (b"keylane-replay-check", Some(b"1000:cf61e72cbdae59ee")),
    ];

    #[test]
    fn marker_is_valid_on_the_record_that_it_was_written_for() {
        assert_eq!(Some(compute_check(&RECORD, 1000, &HEADERS[..3]).as_bytes()), HEADERS[3].1);
        let expected = ReplayMarker { group: b"billing", id: Some(RECORD_ID), header_count: 3, is_verified: true };
        for record in [RECORD, MarkedRecord { create_time_ms: None, ..RECORD }] {
            assert_eq!(ReplayMarker::parse_slice(&record, &HEADERS).as_ref(), Some(&expected));
        }
    }

    #[test]
    fn marker_is_ignored_if_any_part_of_the_record_differs() {
        for record in [
            MarkedRecord { topic: "invoices", ..RECORD },
            MarkedRecord { partition: 0, ..RECORD },
            MarkedRecord { create_time_ms: Some(1001), ..RECORD },
            MarkedRecord { key: None, ..RECORD },
            MarkedRecord { value: Some(b"w"), ..RECORD },
        ] {
            assert_eq!(ReplayMarker::parse_slice(&record, &HEADERS), None);
        }
        let [own, group, id, check] = HEADERS;
        for headers in [&[group, id, check][..], &[own, group, id], &[own, group, id, check, own], &[check, id, group]]
        {
            assert_eq!(ReplayMarker::parse_slice(&RECORD, headers), None);
        }
    }
}
