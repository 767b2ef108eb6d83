//! The settings of one listener or producer. `listener_settings.rs` has the table of keys that fills them in.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use keylane_client::Subscription;

use super::http::HttpConfig;
use crate::dead_letter::template::TopicTemplate;
use crate::listener::{Exhausted, Listener};

/// The name of the listener that flags, or the top-level keys of a file, describe.
pub(super) const DEFAULT_LISTENER_NAME: &str = "default";
pub(super) const OFFSET_RESET: &str = "auto.offset.reset";

/// Kafka properties for one listener or producer, which override the app's.
pub type KafkaOverrides = BTreeMap<String, String>;

/// The settings of one listener. [`get`](Self::get) and [`set`](Self::set) access them by their keys.
#[derive(Clone)]
#[non_exhaustive]
pub struct ListenerConfig {
    /// The listener's name in the file, or that of its Spring binding.
    pub name: String,
    /// Where `keylane run` sends the records. The library does not use it.
    pub http: HttpConfig,
    /// Kafka properties for this listener alone.
    pub kafka: KafkaOverrides,
    /// Stores every other setting, so that the defaults are those of [`Listener::new`].
    pub(super) options: Listener,
    /// This and `on_exhausted` are inherited separately, so they are applied to the listener only when it is built.
    pub(super) dead_letter: Option<String>,
    pub(super) on_exhausted: Exhausted,
}

/// A named destination: an entry under `producers`, or a Spring output binding.
#[derive(Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerConfig {
    /// The producer's name in the file, or that of its Spring binding.
    pub name: String,
    /// The topic that it writes to.
    pub topic: String,
    /// Kafka properties for this producer alone.
    pub kafka: KafkaOverrides,
}

/// Omits the values of Kafka properties, which can be passwords.
impl fmt::Debug for ProducerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerConfig")
            .field("name", &self.name)
            .field("topic", &self.topic)
            .field("kafka", &self.kafka.keys())
            .finish()
    }
}

impl Default for ListenerConfig {
    fn default() -> Self {
        Self {
            name: DEFAULT_LISTENER_NAME.into(),
            http: HttpConfig::default(),
            kafka: KafkaOverrides::new(),
            options: Listener::topics(Vec::<String>::new()),
            dead_letter: None,
            on_exhausted: Exhausted::default(),
        }
    }
}

impl ListenerConfig {
    /// The dead-letter topic, with `{group}` expanded. `{topic}` is expanded too if the listener has only one topic.
    pub fn dead_letter_topic(&self) -> Option<String> {
        let group = self.options.group.as_ref().unwrap_or(&self.name);
        Some(TopicTemplate::new(Some(self.dead_letter.as_ref()?), group).describe(self.get_topics()))
    }

    /// The time limit of one call.
    pub fn get_handler_timeout(&self) -> Duration {
        self.options.timeout
    }

    /// Returns the subscribed topics. It is empty for a pattern, and while no topic is set.
    pub(super) fn get_topics(&self) -> &[String] {
        match &self.options.subscription {
            Subscription::Topics(topics) => topics,
            _ => &[],
        }
    }

    pub(super) fn get_pattern(&self) -> Option<&str> {
        match &self.options.subscription {
            Subscription::Pattern { pattern, .. } => Some(pattern),
            _ => None,
        }
    }
}
