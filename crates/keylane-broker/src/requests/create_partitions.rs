//! CreatePartitions: raises a topic's partition count.

use kafka_protocol::messages::create_partitions_request::{CreatePartitionsRequest, CreatePartitionsTopic};
use kafka_protocol::messages::create_partitions_response::{CreatePartitionsResponse, CreatePartitionsTopicResult};

use super::context::Context;
use crate::error::RequestError;

pub(super) fn handle(context: &Context<'_>, request: CreatePartitionsRequest) -> CreatePartitionsResponse {
    let results = request.topics.iter().map(|topic| {
        let result = CreatePartitionsTopicResult::default().with_name(topic.name.clone());
        match create_partitions(context, topic, request.validate_only) {
            Ok(()) => result,
            Err(error) => result.with_error_code(error.code()).with_error_message(error.message()),
        }
    });
    CreatePartitionsResponse::default().with_results(results.collect())
}

fn create_partitions(
    context: &Context<'_>,
    topic: &CreatePartitionsTopic,
    validate_only: bool,
) -> Result<(), RequestError> {
    context.check_injected_error()?;
    context.broker.update(|cluster| {
        if validate_only {
            return cluster.check_partition_count(cluster.get_topic(&topic.name)?.partitions.len(), topic.count);
        }
        cluster.create_partitions(&topic.name, topic.count)
    })
}
