//! JoinGroup: adds a member to the next generation, and waits for the other members.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::JoinGroupRequest;
use kafka_protocol::messages::join_group_response::{JoinGroupResponse, JoinGroupResponseMember};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::context::{Context, to_duration, to_protocol_string};
use crate::group::{JoinKind, JoinResult, MemberMetadata};

pub(super) async fn handle(context: &Context<'_>, request: JoinGroupRequest) -> JoinGroupResponse {
    let (join_kind, member_id) = resolve_member_id(context, &request);
    let response = JoinGroupResponse::default();
    let joined = match join_group(context, &request, join_kind, &member_id).await {
        Ok(joined) => joined,
        Err(error) => {
            let member_id = if error == ResponseError::MemberIdRequired {
                to_protocol_string(&member_id)
            } else {
                request.member_id
            };
            return response.with_error_code(error.code()).with_member_id(member_id);
        }
    };
    let members = joined.members.into_iter().map(|(id, instance_id, metadata)| {
        let member = JoinGroupResponseMember::default().with_member_id(id.into()).with_metadata(metadata);
        member.with_group_instance_id(instance_id.map(Into::into))
    });
    response
        .with_member_id(member_id.into())
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(request.protocol_type))
        .with_protocol_name(Some(joined.protocol.into()))
        .with_leader(joined.leader.into())
        .with_skip_assignment(joined.skip_assignment)
        .with_members(members.collect())
}

fn resolve_member_id(context: &Context<'_>, request: &JoinGroupRequest) -> (JoinKind, String) {
    if !request.member_id.is_empty() {
        return (JoinKind::ExistingMemberId, request.member_id.to_string());
    }
    let join_kind = match request.group_instance_id {
        None if context.version() >= 4 => JoinKind::RequiresMemberId,
        _ => JoinKind::NewMember { can_skip_assignment: context.version() >= 9 },
    };
    let prefix = request.group_instance_id.as_deref().unwrap_or(context.request.client_id);
    (join_kind, format!("{prefix}-{:08x}", context.broker.lock_cluster().allocate_id()))
}

async fn join_group(
    context: &Context<'_>,
    request: &JoinGroupRequest,
    join_kind: JoinKind,
    member_id: &str,
) -> Result<JoinResult, ResponseError> {
    let session_timeout = to_duration(request.session_timeout_ms);
    let protocols = request.protocols.iter();
    let join_metadata = MemberMetadata {
        instance_id: request.group_instance_id.as_deref().map(str::to_owned),
        client_id: context.request.client_id.to_owned(),
        session_timeout,
        rebalance_timeout: if context.version() == 0 {
            session_timeout
        } else {
            to_duration(request.rebalance_timeout_ms)
        },
        protocol_type: request.protocol_type.to_string(),
        protocols: protocols
            .map(|protocol| (protocol.name.to_string(), Bytes::copy_from_slice(&protocol.metadata)))
            .collect(),
    };
    let (sender, receiver) = oneshot::channel();
    context.broker.update(|cluster| {
        context.check_coordinator(cluster, &request.group_id)?;
        if !context.broker.settings.session_timeouts.contains(&session_timeout) {
            return Err(ResponseError::InvalidSessionTimeout);
        }
        let now = Instant::now();
        let group = match join_kind {
            JoinKind::ExistingMemberId => context.get_member_group(cluster, &request.group_id)?,
            _ => cluster.get_or_create_group(&request.group_id, now)?,
        };
        group.handle_join(join_kind, member_id, join_metadata, sender, now)
    })?;
    context.wait_for_group_response(&request.group_id, receiver).await
}
