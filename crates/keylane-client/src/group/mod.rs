//! Consumer groups: membership over both of Kafka's protocols, commits and start positions.
//!
//! The decisions are in `keylane_core::membership`; this module does their I/O. Heartbeats, commits and joins each have
//! a dedicated connection, because a broker serves one request per connection at a time and a join can take minutes.

mod classic;
mod commit;
mod consumer_protocol;
mod coordinator;
mod coordinator_connection;
mod event;
mod failure;
mod heartbeat;
mod history;
mod lease;
mod lifecycle;
mod member;
mod member_snapshot;
mod member_state;
mod offset_reader;
mod offsets;
mod outage_log;
mod session_timeout;
mod start;
mod subscription;

use std::sync::Arc;

#[cfg(fuzzing)]
pub use classic::check_any_member_data;
pub(crate) use classic::decode_assignment;
pub use commit::Commit;
pub use event::{GroupEvent, RevocationGuard};
use keylane_core::TopicPartition;
pub(crate) use keylane_core::membership::AssignmentId;
pub use lease::Lease;
pub use member::Member;
pub use offset_reader::CommittedOffset;
pub use offsets::Offsets;
pub(crate) use outage_log::OutageLog;
pub use start::StartPosition;
pub(crate) use start::{get_delayed_start, get_first_start_spec};
pub use subscription::Subscription;

/// Groups `items` by topic, as requests list them.
fn group_by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a TopicPartition, T)>,
) -> impl Iterator<Item = (&'a Arc<str>, Vec<T>)> {
    let mut topics = std::collections::BTreeMap::<_, Vec<T>>::new();
    for (partition, item) in items {
        topics.entry(&partition.topic).or_default().push(item);
    }
    topics.into_iter()
}

/// Groups the indexes of `partitions` by topic.
fn group_indexes_by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
) -> impl Iterator<Item = (&'a Arc<str>, Vec<i32>)> {
    group_by_topic(partitions.into_iter().map(|partition| (partition, partition.partition)))
}

/// Formats `partitions` for a log line: `orders[0, 2] refunds[1]`.
fn format_partitions(partitions: &[TopicPartition]) -> String {
    group_indexes_by_topic(partitions)
        .map(|(topic, indexes)| format!("{topic}{indexes:?}"))
        .collect::<Vec<_>>()
        .join(" ")
}
