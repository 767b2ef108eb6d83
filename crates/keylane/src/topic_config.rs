//! Parses the configuration of a topic: its cleanup policy, retention and size limit.
//!
//! It is public only so that the `keylane` command can share it, and is not part of the stable API.

use std::collections::BTreeMap;

use keylane_client::{Client, ConfigEntry, ConfigSource, Result};

/// Kafka's default `max.message.bytes`.
pub(crate) const DEFAULT_MAX_MESSAGE_BYTES: i64 = (1 << 20) + 12;

/// The effective value of `retention.ms` or `retention.bytes`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    /// The broker deletes records beyond this number of milliseconds or bytes.
    Limited(u64),
    /// The value is negative, or `cleanup.policy` does not include `delete`.
    Unlimited,
    /// The broker did not report a value.
    Unknown,
}

impl Retention {
    /// Returns the limit, if there is one and it is known.
    pub fn get_limit(self) -> Option<u64> {
        match self {
            Self::Limited(limit) => Some(limit),
            Self::Unlimited | Self::Unknown => None,
        }
    }
}

/// The configuration of one topic, as DescribeConfigs returns it.
#[derive(Clone, Debug)]
pub struct TopicConfig(BTreeMap<String, ConfigEntry>);

impl TopicConfig {
    /// Requests the configuration of `topic`. This needs the DescribeConfigs ACL.
    pub async fn load(client: &Client, topic: &str) -> Result<Self> {
        client.admin().describe_topic_configs(topic).await.map(Self)
    }

    /// Returns the effective `retention.ms`.
    pub fn get_retention_ms(&self) -> Retention {
        self.get_retention("retention.ms")
    }

    /// Returns the effective `retention.bytes` or `retention.ms`, whichever `name` is.
    pub(crate) fn get_retention(&self, name: &str) -> Retention {
        if self.get_text("cleanup.policy").is_some_and(|policy| !policy.contains("delete")) {
            return Retention::Unlimited;
        }
        match self.get_number(name) {
            Some(limit) => u64::try_from(limit).map_or(Retention::Unlimited, Retention::Limited),
            None => Retention::Unknown,
        }
    }

    pub(crate) fn is_compacted(&self) -> bool {
        self.get_text("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
    }

    /// Returns `max.message.bytes` of `config`, or Kafka's default if it is unknown.
    pub(crate) fn get_max_message_bytes(config: Option<&Self>) -> i64 {
        config.and_then(|config| config.get_number("max.message.bytes")).unwrap_or(DEFAULT_MAX_MESSAGE_BYTES)
    }

    /// Returns the value of `name` if it is set on the topic itself, and not inherited from the broker.
    pub(crate) fn get_override(&self, name: &str) -> Option<&str> {
        self.0.get(name).filter(|entry| matches!(entry.source, ConfigSource::Topic))?.value.as_deref()
    }

    fn get_text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.value.as_deref()
    }

    fn get_number(&self, name: &str) -> Option<i64> {
        self.get_text(name)?.parse().ok()
    }
}
