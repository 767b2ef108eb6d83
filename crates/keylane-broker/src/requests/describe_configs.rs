//! DescribeConfigs: the settings of a topic, a broker or a group.

use std::collections::BTreeMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::{DescribeConfigsRequest, DescribeConfigsResource};
use kafka_protocol::messages::describe_configs_response::{
    DescribeConfigsResourceResult, DescribeConfigsResponse, DescribeConfigsResult,
};

use super::context::{Context, get_error_code, to_protocol_string};
use crate::{Builder, topic};

const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const GROUP_RESOURCE: i8 = 32;
const TOPIC_CONFIG_SOURCE: i8 = 1;
const DEFAULT_CONFIG_SOURCE: i8 = 5;

pub(super) fn handle(context: &Context<'_>, request: DescribeConfigsRequest) -> DescribeConfigsResponse {
    let results = request.resources.into_iter().map(|resource| {
        let configs = describe_resource(context, &resource);
        DescribeConfigsResult::default()
            .with_resource_type(resource.resource_type)
            .with_resource_name(resource.resource_name)
            .with_error_code(get_error_code(&configs))
            .with_error_message(None)
            .with_configs(configs.unwrap_or_default())
    });
    DescribeConfigsResponse::default().with_results(results.collect())
}

fn describe_resource(
    context: &Context<'_>,
    resource: &DescribeConfigsResource,
) -> Result<Vec<DescribeConfigsResourceResult>, ResponseError> {
    context.check_injected_error()?;
    let (settings, cluster) = (&context.broker.settings, context.broker.lock_cluster());
    let with_default_source = |(name, value)| (name, (value, DEFAULT_CONFIG_SOURCE));
    let mut configs = BTreeMap::new();
    match resource.resource_type {
        TOPIC_RESOURCE => {
            configs.extend(topic::list_default_configs(settings).map(with_default_source));
            let overrides = &cluster.get_topic(&resource.resource_name)?.configs;
            configs.extend(overrides.iter().map(|(name, value)| (name.as_str(), (value.clone(), TOPIC_CONFIG_SOURCE))));
        }
        BROKER_RESOURCE => configs.extend(list_broker_configs(settings).map(with_default_source)),
        GROUP_RESOURCE => configs.extend(list_group_configs(settings).map(with_default_source)),
        _ => return Err(ResponseError::InvalidRequest),
    }
    if let Some(requested) = resource.configuration_keys.as_ref().filter(|keys| !keys.is_empty()) {
        configs.retain(|name, _| requested.iter().any(|key| key == *name));
    }
    let described = configs.into_iter().map(|(name, (value, source))| {
        let config = DescribeConfigsResourceResult::default().with_name(to_protocol_string(name));
        config.with_value(Some(value.into())).with_config_source(source)
    });
    Ok(described.collect())
}

fn list_group_configs(settings: &Builder) -> [(&'static str, String); 2] {
    [
        ("consumer.heartbeat.interval.ms", settings.consumer_heartbeat_interval.as_millis().to_string()),
        ("consumer.session.timeout.ms", settings.consumer_session_timeout.as_millis().to_string()),
    ]
}

fn list_broker_configs(settings: &Builder) -> [(&'static str, String); 9] {
    [
        ("auto.create.topics.enable", settings.auto_create_topics.to_string()),
        ("default.replication.factor", 1.to_string()),
        ("group.initial.rebalance.delay.ms", settings.initial_rebalance_delay.as_millis().to_string()),
        ("group.max.session.timeout.ms", settings.session_timeouts.end().as_millis().to_string()),
        ("group.min.session.timeout.ms", settings.session_timeouts.start().as_millis().to_string()),
        ("message.max.bytes", settings.max_message_bytes.to_string()),
        ("num.partitions", settings.default_partitions.to_string()),
        ("offset.metadata.max.bytes", settings.max_offset_metadata.to_string()),
        ("socket.request.max.bytes", settings.max_request_bytes.to_string()),
    ]
}
