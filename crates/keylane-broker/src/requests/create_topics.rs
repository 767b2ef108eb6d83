//! CreateTopics. A manual replica assignment sets only the counts, since every node holds all the data.

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreateTopicsRequest};
use kafka_protocol::messages::create_topics_response::{CreatableTopicResult, CreateTopicsResponse};

use super::context::Context;
use crate::error::RequestError;
use crate::topic::{self, Configs};

const BROKER_DEFAULT: i32 = -1;

pub(super) fn handle(context: &Context<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let result = create_topic(context, &topic, request.validate_only).unwrap_or_else(|error| {
            CreatableTopicResult::default().with_error_code(error.code()).with_error_message(error.message())
        });
        result.with_name(topic.name)
    });
    CreateTopicsResponse::default().with_topics(topics.collect())
}

fn create_topic(
    context: &Context<'_>,
    requested: &CreatableTopic,
    validate_only: bool,
) -> Result<CreatableTopicResult, RequestError> {
    context.check_injected_error()?;
    let (partitions, replication_factor) = match requested.assignments.first() {
        Some(first) => (requested.assignments.len() as i32, first.broker_ids.len().try_into().unwrap_or(i16::MAX)),
        None => (requested.num_partitions, requested.replication_factor),
    };
    let partitions = if partitions == BROKER_DEFAULT { context.broker.settings.default_partitions } else { partitions };
    let replication_factor = if i32::from(replication_factor) == BROKER_DEFAULT { 1 } else { replication_factor };
    let configs: Configs = requested
        .configs
        .iter()
        .filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string())))
        .collect();
    topic::check_configs(&configs)?;

    let result = CreatableTopicResult::default().with_error_message(None);
    let result = result.with_num_partitions(partitions).with_replication_factor(replication_factor);
    context.broker.update(|cluster| {
        if validate_only {
            return cluster.check_new_topic(&requested.name, partitions, replication_factor).map(|()| result);
        }
        Ok(result.with_topic_id(cluster.create_topic(&requested.name, partitions, replication_factor, configs)?))
    })
}
