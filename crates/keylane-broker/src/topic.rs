//! A topic's partitions and settings, and the rules for its name.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use crate::Builder;
use crate::error::RequestError;
use crate::log::Log;

const MAX_NAME_LENGTH: usize = 249;
const MAX_MESSAGE_BYTES: &str = "max.message.bytes";

/// Topic configs by their Kafka names. Only `max.message.bytes` has an effect; the others are stored for
/// DescribeConfigs.
pub(crate) type Configs = BTreeMap<String, String>;

#[derive(Debug, Clone)]
pub(crate) struct Topic {
    pub(crate) id: Uuid,
    pub(crate) replication_factor: i16,
    pub(crate) configs: Configs,
    pub(crate) partitions: Vec<Partition>,
}

#[derive(Debug, Clone)]
pub(crate) struct Partition {
    pub(crate) leader: i32,
    /// No replica is eligible to lead. `leader` is then the last leader.
    pub(crate) is_offline: bool,
    pub(crate) log: Log,
}

impl Topic {
    pub(crate) fn get_max_message_bytes(&self, settings: &Builder) -> usize {
        let topic_limit = self.configs.get(MAX_MESSAGE_BYTES).and_then(|value| value.parse().ok());
        topic_limit.unwrap_or(settings.max_message_bytes)
    }
}

impl Partition {
    pub(crate) fn elect(&mut self, leader: i32) {
        self.leader = leader;
        self.is_offline = false;
        self.log.begin_epoch();
    }

    /// As in Kafka, the change to no leader has an epoch of its own.
    pub(crate) fn remove_leader(&mut self) {
        self.is_offline = true;
        self.log.begin_epoch();
    }
}

pub(crate) fn list_default_configs(settings: &Builder) -> [(&'static str, String); 5] {
    [
        ("cleanup.policy", "delete".to_owned()),
        (MAX_MESSAGE_BYTES, settings.max_message_bytes.to_string()),
        ("message.timestamp.type", "CreateTime".to_owned()),
        ("retention.bytes", "-1".to_owned()),
        ("retention.ms", "-1".to_owned()),
    ]
}

pub(crate) fn check_name(name: &str) -> Result<(), RequestError> {
    let is_legal = |character: char| character.is_ascii_alphanumeric() || "._-".contains(character);
    if matches!(name, "" | "." | "..") || name.len() > MAX_NAME_LENGTH || !name.chars().all(is_legal) {
        let message = format!("a topic name is 1 to {MAX_NAME_LENGTH} ASCII letters, digits, '.', '_' or '-'");
        return Err(RequestError::new(ResponseError::InvalidTopicException, message));
    }
    Ok(())
}

pub(crate) fn check_configs(configs: &Configs) -> Result<(), RequestError> {
    if configs.get(MAX_MESSAGE_BYTES).is_some_and(|value| value.parse::<u32>().is_err()) {
        return Err(RequestError::new(ResponseError::InvalidConfig, format!("{MAX_MESSAGE_BYTES} must be a number")));
    }
    Ok(())
}
