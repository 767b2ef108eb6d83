//! LeaveGroup: removes members immediately, and starts a rebalance.

use kafka_protocol::messages::LeaveGroupRequest;
use kafka_protocol::messages::leave_group_response::{LeaveGroupResponse, MemberResponse};
use tokio::time::Instant;

use super::context::{Context, get_error_code};

pub(super) fn handle(context: &Context<'_>, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let (response, now) = (LeaveGroupResponse::default(), Instant::now());
    context.broker.update(|cluster| {
        let group = match context.get_member_group(cluster, &request.group_id) {
            Ok(group) => group,
            Err(error) => return response.with_error_code(error.code()),
        };
        if context.version() < 3 {
            return response.with_error_code(get_error_code(&group.handle_leave(&request.member_id, None, now)));
        }
        let members = request.members.into_iter().map(|member| {
            let result = group.handle_leave(&member.member_id, member.group_instance_id.as_deref(), now);
            MemberResponse::default()
                .with_member_id(member.member_id)
                .with_group_instance_id(member.group_instance_id)
                .with_error_code(get_error_code(&result))
        });
        response.with_members(members.collect())
    })
}
