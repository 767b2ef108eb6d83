//! The key by which `once` recognizes a duplicate record. It is stored, so its format must never change.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use crate::record::RawRecord;

/// An index entry has a size limit, so a longer id is stored as its hash.
const MAX_PLAIN_ID_BYTES: usize = 200;

type EventIdFunction = Arc<dyn Fn(&RawRecord) -> Option<Vec<u8>> + Send + Sync>;

#[derive(Clone, Default)]
pub(super) struct Identity {
    /// Empty, or a name and a slash.
    pub scope: Arc<str>,
    pub event_id: Option<EventIdFunction>,
}

impl Identity {
    pub(super) fn compute_key(&self, record: &RawRecord) -> String {
        let (scope, topic) = (&self.scope, record.topic());
        let Some(id) = self.event_id.as_ref().and_then(|get_id| get_id(record)).filter(|id| !id.is_empty()) else {
            return format!("{scope}{}", record.id());
        };
        // A topic name contains neither `:` nor `#`, so the formats cannot collide.
        match str::from_utf8(&id) {
            Ok(text) if id.len() <= MAX_PLAIN_ID_BYTES && !text.contains('\0') => format!("{scope}{topic}:{text}"),
            _ => format!("{scope}{topic}#{:032x}", xxh3_128(&id)),
        }
    }
}
