//! Describes the configuration of topics and brokers.

use std::collections::BTreeMap;

use kafka_protocol::messages::DescribeConfigsRequest;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;

use super::{Admin, take_single_entry};
use crate::connection::Connection;
use crate::protocol::to_str_bytes;
use crate::{Error, Result};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;

/// One setting of a topic or broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConfigEntry {
    /// Its value, unless it is unset or sensitive.
    pub value: Option<String>,
    /// Where the value comes from.
    pub source: ConfigSource,
}

/// Where a setting's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConfigSource {
    /// It was set on the topic.
    Topic,
    /// It was set on a broker or on the cluster.
    Broker,
    /// It has its default value.
    Default,
}

impl Admin {
    /// Returns all settings of `topic`, by name.
    pub async fn describe_topic_configs(&self, topic: &str) -> Result<BTreeMap<String, ConfigEntry>> {
        self.client
            .run_with_retries(|| async {
                // This broker may not know a new topic yet, so only the client's metadata decides that it is missing.
                let configs =
                    describe_configs(self.client.get_any_connection().await?, TOPIC_RESOURCE, topic, "topic").await;
                if configs.as_ref().is_err_and(Error::is_retriable) {
                    self.client.describe_topic(topic).await?;
                }
                configs
            })
            .await
            .map_err(|error| error.with_topic(topic))
    }

    /// Returns all settings of the broker with the id `broker`, by name.
    pub async fn describe_broker_configs(&self, broker: i32) -> Result<BTreeMap<String, ConfigEntry>> {
        let name = broker.to_string();
        self.client
            .run_with_retries(|| async {
                describe_configs(self.client.get_connection(broker).await?, BROKER_RESOURCE, &name, "broker").await
            })
            .await
            .map_err(|error| error.with_broker_id(broker))
    }
}

async fn describe_configs(
    connection: Connection,
    resource_type: i8,
    name: &str,
    resource_kind: &str,
) -> Result<BTreeMap<String, ConfigEntry>> {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(resource_type)
        .with_resource_name(to_str_bytes(name))
        .with_configuration_keys(None);
    let entry = take_single_entry(
        connection.send(&DescribeConfigsRequest::default().with_resources(vec![resource])).await?.results,
    )?;
    Error::check_code_with_message(entry.error_code, entry.error_message.as_deref(), || {
        format!("cannot read the settings of {resource_kind} {name:?}")
    })?;
    let entries = entry.configs.into_iter().map(|config| {
        let source = match config.config_source {
            1 => ConfigSource::Topic,
            2..=4 => ConfigSource::Broker,
            _ => ConfigSource::Default,
        };
        (config.name.to_string(), ConfigEntry { value: config.value.map(|value| value.to_string()), source })
    });
    Ok(entries.collect())
}
