//! DescribeGroups: a group's state and members. As in Kafka, assignments show only while it is stable.

use kafka_protocol::messages::DescribeGroupsRequest;
use kafka_protocol::messages::describe_groups_response::{
    DescribeGroupsResponse, DescribedGroup, DescribedGroupMember,
};
use tokio::time::Instant;

use super::context::{Context, to_protocol_string};
use crate::GroupState;
use crate::group::Group;

/// Every client is local. Kafka formats an address with a leading slash.
pub(super) const CLIENT_HOST: &str = "/127.0.0.1";

pub(super) fn handle(context: &Context<'_>, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let mut cluster = context.broker.lock_cluster();
    let groups = request.groups.into_iter().map(|id| {
        let cluster = cluster.get_coordinator_state(context.request.node, &id);
        let described = match context.check_coordinator(cluster, &id).map(|()| cluster.get_group(&id, Instant::now())) {
            Ok(Some(group)) if group.consumer_group.is_none() => describe_group(group),
            Ok(_) => DescribedGroup::default().with_group_state("Dead".into()),
            Err(error) => DescribedGroup::default().with_error_code(error.code()),
        };
        described.with_group_id(id)
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

fn describe_group(group: &Group) -> DescribedGroup {
    let protocol = (group.state == GroupState::Stable).then_some(group.protocol.as_str());
    let members = group.members.iter().map(|(id, member)| {
        let described = DescribedGroupMember::default()
            .with_member_id(to_protocol_string(id))
            .with_group_instance_id(member.join_metadata.instance_id.as_deref().map(to_protocol_string))
            .with_client_id(to_protocol_string(&member.join_metadata.client_id))
            .with_client_host(CLIENT_HOST.into());
        match protocol.and_then(|protocol| member.join_metadata.get_protocol_metadata(protocol)) {
            Some(metadata) => {
                described.with_member_metadata(metadata.clone()).with_member_assignment(member.assignment.clone())
            }
            None => described,
        }
    });
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_protocol_type(to_protocol_string(&group.protocol_type))
        .with_protocol_data(to_protocol_string(protocol.unwrap_or_default()))
        .with_members(members.collect())
}
