//! Distinguishes a topic from earlier topics of the same name, also on brokers that give no topic ids.

/// Marks a value as a local count of recreations, which follows it in big-endian order. Kafka's ids are random.
const LOCAL_PREFIX: [u8; 12] = [0xff; 12];

/// The latest topic that was seen under a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TopicIdentity {
    /// The topic's id or, if the name was first seen without one, a local count. It changes only with a recreation,
    /// and not when a broker upgrade assigns an id.
    pub(crate) value: [u8; 16],
    pub(crate) topic_id: Option<[u8; 16]>,
    pub(super) is_deleted: bool,
}

impl TopicIdentity {
    pub(super) fn new(topic_id: Option<[u8; 16]>) -> Self {
        Self { value: topic_id.unwrap_or(make_local_value(0)), topic_id, is_deleted: false }
    }

    /// The identity of the topic that has replaced this one.
    pub(super) fn make_successor(&self, topic_id: Option<[u8; 16]>) -> Self {
        match get_local_count(self.value) {
            Some(count) => Self { value: make_local_value(count + 1), topic_id, is_deleted: false },
            None => Self::new(topic_id),
        }
    }

    /// Whether this topic has replaced the one that had the id or identity value `earlier`.
    pub(crate) fn replaces(&self, earlier: [u8; 16]) -> bool {
        match get_local_count(earlier) {
            // The count restarts at 0 if the topic was not tracked for a while.
            Some(earlier_count) => get_local_count(self.value).is_some_and(|count| count > earlier_count),
            None => self.topic_id.is_some_and(|topic_id| topic_id != earlier),
        }
    }
}

fn make_local_value(count: u32) -> [u8; 16] {
    let mut value = [0; 16];
    value[..LOCAL_PREFIX.len()].copy_from_slice(&LOCAL_PREFIX);
    value[LOCAL_PREFIX.len()..].copy_from_slice(&count.to_be_bytes());
    value
}

fn get_local_count(value: [u8; 16]) -> Option<u32> {
    Some(u32::from_be_bytes(value.strip_prefix(&LOCAL_PREFIX)?.try_into().ok()?))
}
