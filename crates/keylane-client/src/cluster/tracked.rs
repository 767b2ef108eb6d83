//! The topics that Metadata requests name. A topic that nothing pins is dropped some time after its last use.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::Instant;

/// The default of Java's `metadata.max.idle.ms`.
const MAX_IDLE: Duration = Duration::from_secs(300);

/// Keeps a topic in every snapshot until the last clone is dropped.
#[derive(Clone, Debug, Default)]
pub(crate) struct TopicPin {
    has_been_fetched: Arc<AtomicBool>,
}

impl TopicPin {
    /// Records that this client has permission to read the topic.
    pub(crate) fn mark_fetched(&self) {
        self.has_been_fetched.store(true, Ordering::Relaxed);
    }

    pub(crate) fn has_been_fetched(&self) -> bool {
        self.has_been_fetched.load(Ordering::Relaxed)
    }
}

#[derive(Default)]
pub(super) struct TrackedTopics {
    /// Each with the time of its last use.
    topics: BTreeMap<Arc<str>, (TopicPin, Instant)>,
    pub(super) includes_all: bool,
}

/// The topics of one Metadata request.
pub(super) struct TopicSelection {
    pub(super) names: BTreeSet<Arc<str>>,
    pub(super) includes_all: bool,
}

impl TrackedTopics {
    /// Returns the topic's pin, and whether the topic was not tracked before.
    pub(super) fn track_topic(&mut self, name: &str, now: Instant) -> (TopicPin, bool) {
        if let Some((pin, used_at)) = self.topics.get_mut(name) {
            *used_at = now;
            return (pin.clone(), false);
        }
        let pin = TopicPin::default();
        self.topics.insert(name.into(), (pin.clone(), now));
        (pin, true)
    }

    /// Drops the idle topics, and returns the others.
    pub(super) fn select_topics(&mut self, now: Instant) -> TopicSelection {
        self.topics.retain(|_, (pin, used_at)| {
            if Arc::strong_count(&pin.has_been_fetched) > 1 {
                *used_at = now;
            }
            now - *used_at < MAX_IDLE
        });
        TopicSelection { names: self.topics.keys().cloned().collect(), includes_all: self.includes_all }
    }
}
