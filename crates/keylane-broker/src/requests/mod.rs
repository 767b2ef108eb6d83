//! Dispatches a request to its handler. Each handler is a file with one `handle` function.

mod api_versions;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod context;
mod create_partitions;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_configs;
mod describe_groups;
mod fetch;
mod find_coordinator;
mod heartbeat;
mod init_producer_id;
mod join_group;
mod leave_group;
mod list_groups;
mod list_offsets;
mod metadata;
mod offset_commit;
mod offset_fetch;
mod offset_for_leader_epoch;
mod produce;
mod sync_group;

use bytes::Bytes;
use tokio::time::sleep;

pub(crate) use self::context::{Context, Endpoints};
use crate::Api;
use crate::error::ConnectionError;

/// Processes one request, and returns its response frame. Produce with `acks=0` has none.
pub(crate) async fn dispatch(context: &Context<'_>, body: Bytes) -> Result<Option<Vec<u8>>, ConnectionError> {
    let frame = match context.request.api {
        Api::Produce => match produce::handle(context, context.decode(body)?)? {
            Some(response) => context.encode(response),
            None => return Ok(None),
        },
        Api::ApiVersions => api_versions::handle(context),
        Api::Fetch => context.encode(fetch::handle(context, context.decode(body)?).await),
        Api::JoinGroup => context.encode(join_group::handle(context, context.decode(body)?).await),
        Api::SyncGroup => context.encode(sync_group::handle(context, context.decode(body)?).await),
        Api::ListOffsets => context.run_handler(body, list_offsets::handle),
        Api::Metadata => context.run_handler(body, metadata::handle),
        Api::OffsetCommit => context.run_handler(body, offset_commit::handle),
        Api::OffsetFetch => context.run_handler(body, offset_fetch::handle),
        Api::FindCoordinator => context.run_handler(body, find_coordinator::handle),
        Api::Heartbeat => context.run_handler(body, heartbeat::handle),
        Api::LeaveGroup => context.run_handler(body, leave_group::handle),
        Api::DescribeGroups => context.run_handler(body, describe_groups::handle),
        Api::ListGroups => context.run_handler(body, list_groups::handle),
        Api::CreateTopics => context.run_handler(body, create_topics::handle),
        Api::DeleteTopics => context.run_handler(body, delete_topics::handle),
        Api::DeleteRecords => context.run_handler(body, delete_records::handle),
        Api::InitProducerId => context.run_handler(body, init_producer_id::handle),
        Api::OffsetForLeaderEpoch => context.run_handler(body, offset_for_leader_epoch::handle),
        Api::DescribeConfigs => context.run_handler(body, describe_configs::handle),
        Api::CreatePartitions => context.run_handler(body, create_partitions::handle),
        Api::DeleteGroups => context.run_handler(body, delete_groups::handle),
        Api::ConsumerGroupHeartbeat => context.run_handler(body, consumer_group_heartbeat::handle),
        Api::ConsumerGroupDescribe => context.run_handler(body, consumer_group_describe::handle),
    };
    let replication_timeout = *context.replication_timeout.lock();
    if let Some(timeout) = replication_timeout {
        sleep(timeout).await;
    }
    frame.map(Some)
}
