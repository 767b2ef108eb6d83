//! Heartbeat: renews a member's session, and reports a rebalance in progress.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{HeartbeatRequest, HeartbeatResponse};
use tokio::time::Instant;

use super::context::{Context, get_error_code};
use crate::group::MemberIdentity;

pub(super) fn handle(context: &Context<'_>, request: HeartbeatRequest) -> HeartbeatResponse {
    let instance_id = request.group_instance_id.as_deref();
    let identity = MemberIdentity { member_id: &request.member_id, instance_id, generation: request.generation_id };
    let mut cluster = context.broker.lock_cluster();
    let cluster = cluster.get_coordinator_state(context.request.node, &request.group_id);
    let group = context.get_member_group(cluster, &request.group_id);
    let result = group.and_then(|group| group.handle_heartbeat(identity, Instant::now()));
    // Kafka renews the session when it responds with this error, and members rely on that, so an injected one must too.
    if context.check_injected_error() == Err(ResponseError::RebalanceInProgress)
        && let Some(group) = cluster.get_group(&request.group_id, Instant::now())
    {
        group.handle_heartbeat(identity, Instant::now()).ok();
    }
    HeartbeatResponse::default().with_error_code(get_error_code(&result))
}
