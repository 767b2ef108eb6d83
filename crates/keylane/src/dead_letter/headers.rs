//! Builds the headers of a dead letter.

use keylane_wire::Header;

use super::header_names::{
    ATTEMPTS, EXCEPTION, EXCEPTION_CAUSE, EXCEPTION_CLASS, EXCEPTION_MESSAGE, ORIGINAL_GROUP, ORIGINAL_OFFSET,
    ORIGINAL_PARTITION, ORIGINAL_TIMESTAMP, ORIGINAL_TIMESTAMP_TYPE, ORIGINAL_TOPIC,
};
use crate::record::RawRecord;
use crate::replay_marker::ID;

const MAX_TEXT_BYTES: usize = 4096;

/// Returns the headers that record the origin of `record` and the `cause` and `message` of its failure.
pub(crate) fn build_failure_headers(record: &RawRecord, cause: &str, message: &str) -> Vec<(&'static str, Vec<u8>)> {
    let truncate = |text: &str| text.as_bytes()[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_vec();
    vec![
        (ORIGINAL_TOPIC, truncate(record.topic())),
        (ORIGINAL_PARTITION, record.partition().to_be_bytes().into()),
        (ORIGINAL_OFFSET, record.offset().to_be_bytes().into()),
        (ORIGINAL_TIMESTAMP, record.timestamp_ms().to_be_bytes().into()),
        (ORIGINAL_TIMESTAMP_TYPE, truncate(if record.is_log_append_time() { "LogAppendTime" } else { "CreateTime" })),
        (ORIGINAL_GROUP, record.group().into()),
        (EXCEPTION, truncate(EXCEPTION_CLASS)),
        (EXCEPTION_CAUSE, truncate(cause)),
        (EXCEPTION_MESSAGE, truncate(message)),
        (ID, record.id().into()),
        (ATTEMPTS, record.attempt().to_string().into()),
    ]
}

/// Returns the headers of `record`, followed by `added`. A replay marker is removed, so that repeated replays do not
/// accumulate markers.
pub(crate) fn merge_headers<'a>(record: &'a RawRecord, added: &'a [(&'static str, Vec<u8>)]) -> Vec<Header<'a>> {
    let own_count = record.headers().len() - record.get_replay_marker().map_or(0, |marker| marker.header_count);
    let added = added.iter().map(|(name, value)| (name.as_bytes(), Some(value.as_slice())));
    record.headers().take(own_count).chain(added).collect()
}
