//! DeleteGroups: deletes groups that have no members, with their commits.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::DeleteGroupsRequest;
use kafka_protocol::messages::delete_groups_response::{DeletableGroupResult, DeleteGroupsResponse};
use tokio::time::Instant;

use super::context::{Context, get_error_code};
use crate::GroupState;

pub(super) fn handle(context: &Context<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let results = request.groups_names.into_iter().map(|id| {
        DeletableGroupResult::default().with_error_code(get_error_code(&delete_group(context, &id))).with_group_id(id)
    });
    DeleteGroupsResponse::default().with_results(results.collect())
}

fn delete_group(context: &Context<'_>, id: &str) -> Result<(), ResponseError> {
    context.broker.update(|cluster| {
        context.check_coordinator(cluster, id)?;
        let group = cluster.get_group(id, Instant::now()).ok_or(ResponseError::GroupIdNotFound)?;
        if group.state != GroupState::Empty || group.has_consumer_members() {
            return Err(ResponseError::NonEmptyGroup);
        }
        cluster.groups.remove(id);
        cluster.offsets.remove_group(id);
        Ok(())
    })
}
