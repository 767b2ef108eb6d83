//! DeleteTopics: removes topics, by name or id, with every group's commits for them.

use kafka_protocol::messages::delete_topics_request::{DeleteTopicState, DeleteTopicsRequest};
use kafka_protocol::messages::delete_topics_response::{DeletableTopicResult, DeleteTopicsResponse};

use super::context::{Context, get_error_code};

pub(super) fn handle(context: &Context<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let by_name = request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name)));
    let results = by_name.chain(request.topics).map(|topic| {
        let deleted = context.broker.update(|cluster| {
            context.check_injected_error()?;
            let name =
                cluster.resolve_topic_name(topic.name.as_ref().map_or("", |name| name), topic.topic_id)?.to_owned();
            cluster.delete_topic(&name)
        });
        let result = DeletableTopicResult::default().with_name(topic.name).with_error_code(get_error_code(&deleted));
        result.with_topic_id(deleted.unwrap_or(topic.topic_id))
    });
    DeleteTopicsResponse::default().with_responses(results.collect())
}
