//! ListGroups: the groups that this node coordinates.

use kafka_protocol::messages::ListGroupsRequest;
use kafka_protocol::messages::list_groups_response::{ListGroupsResponse, ListedGroup};
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use super::context::{Context, to_protocol_string};

pub(super) fn handle(context: &Context<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    if let Err(error) = context.check_injected_error() {
        return ListGroupsResponse::default().with_error_code(error.code());
    }
    let mut cluster = context.broker.lock_cluster();
    let coordinated = cluster.groups.iter_mut().filter(|(_, group)| group.coordinator == context.request.node);
    let groups = coordinated.filter_map(|(id, group)| {
        group.advance(Instant::now());
        let (group_type, protocol_type, state) = match &group.consumer_group {
            Some(group) => ("consumer", "consumer", group.get_state_name()),
            None => ("classic", group.protocol_type.as_str(), group.state.name()),
        };
        (matches_filter(&request.states_filter, state) && matches_filter(&request.types_filter, group_type)).then(
            || {
                ListedGroup::default()
                    .with_group_id(to_protocol_string(id))
                    .with_protocol_type(to_protocol_string(protocol_type))
                    .with_group_state(state.into())
                    .with_group_type(group_type.into())
            },
        )
    });
    ListGroupsResponse::default().with_groups(groups.collect())
}

fn matches_filter(filter: &[StrBytes], value: &str) -> bool {
    filter.is_empty() || filter.iter().any(|requested| requested.eq_ignore_ascii_case(value))
}
