//! SyncGroup: stores the leader's assignments, and responds to each member with its own.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::context::{Context, to_protocol_string};
use crate::group::MemberIdentity;

pub(super) async fn handle(context: &Context<'_>, request: SyncGroupRequest) -> SyncGroupResponse {
    sync_group(context, &request)
        .await
        .unwrap_or_else(|error| SyncGroupResponse::default().with_error_code(error.code()))
}

async fn sync_group(context: &Context<'_>, request: &SyncGroupRequest) -> Result<SyncGroupResponse, ResponseError> {
    let instance_id = request.group_instance_id.as_deref();
    let identity = MemberIdentity { member_id: &request.member_id, instance_id, generation: request.generation_id };
    let assignments = request.assignments.iter();
    let assignments = assignments.map(|entry| (entry.member_id.as_str(), Bytes::copy_from_slice(&entry.assignment)));
    let (sender, receiver) = oneshot::channel();
    let response = context.broker.update(|cluster| {
        let group = context.get_member_group(cluster, &request.group_id)?;
        group.validate_member(identity)?;
        let differs = |sent: Option<&str>, chosen: &str| sent.is_some_and(|sent| sent != chosen);
        if differs(request.protocol_type.as_deref(), &group.protocol_type)
            || differs(request.protocol_name.as_deref(), &group.protocol)
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        group.handle_sync(identity, assignments.collect(), sender, Instant::now())?;
        let response = SyncGroupResponse::default().with_protocol_type(Some(to_protocol_string(&group.protocol_type)));
        Ok(response.with_protocol_name(Some(to_protocol_string(&group.protocol))))
    })?;
    Ok(response.with_assignment(context.wait_for_group_response(&request.group_id, receiver).await?))
}
