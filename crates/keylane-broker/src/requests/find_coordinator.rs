//! FindCoordinator: the node that serves a group.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::FindCoordinatorRequest;
use kafka_protocol::messages::find_coordinator_response::{Coordinator, FindCoordinatorResponse};
use kafka_protocol::protocol::StrBytes;

use super::context::Context;
use crate::error::RequestError;

const GROUP_KEY_TYPE: i8 = 0;

pub(super) fn handle(context: &Context<'_>, request: FindCoordinatorRequest) -> FindCoordinatorResponse {
    let describe_coordinator = |key: StrBytes| {
        let coordinator = match find_coordinator(context, request.key_type, &key) {
            Ok(node) => {
                let (host, port) = context.get_endpoint(node);
                Coordinator::default()
                    .with_node_id(node.into())
                    .with_host(host)
                    .with_port(port)
                    .with_error_message(None)
            }
            Err(error) => Coordinator::default()
                .with_node_id((-1).into())
                .with_port(-1)
                .with_error_code(error.code())
                .with_error_message(error.message()),
        };
        coordinator.with_key(key)
    };
    let response = FindCoordinatorResponse::default();
    if context.version() >= 4 {
        return response.with_coordinators(request.coordinator_keys.into_iter().map(describe_coordinator).collect());
    }
    let coordinator = describe_coordinator(request.key);
    response
        .with_node_id(coordinator.node_id)
        .with_host(coordinator.host)
        .with_port(coordinator.port)
        .with_error_code(coordinator.error_code)
        .with_error_message(coordinator.error_message)
}

fn find_coordinator(context: &Context<'_>, key_type: i8, key: &str) -> Result<i32, RequestError> {
    context.check_injected_error()?;
    if key_type != GROUP_KEY_TYPE {
        let message = "the embedded broker has no transactions or share groups; use real Kafka for them";
        return Err(RequestError::new(ResponseError::InvalidRequest, message));
    }
    let cluster = context.broker.lock_cluster();
    let cluster = cluster.get_view(context.request.node);
    let node = cluster.get_coordinator(key);
    if cluster.is_up(node) { Ok(node) } else { Err(ResponseError::CoordinatorNotAvailable.into()) }
}
