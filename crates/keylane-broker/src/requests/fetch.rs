//! Fetch: a long poll that fills its response in request order. It declines fetch sessions, as any broker may.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchRequest, FetchTopic};
use kafka_protocol::messages::fetch_response::{FetchResponse, FetchableTopicResponse, PartitionData};
use tokio::time::{Instant, timeout_at};

use super::context::{Context, to_duration};
use crate::cluster::Cluster;

/// The default of the broker's own `fetch.max.bytes`.
const MAX_RESPONSE_BYTES: usize = 55 << 20;

/// One partition's part of a response. `chunks` share the log's memory, and are copied once the response is final.
struct PartitionRead {
    chunks: Vec<Bytes>,
    start_offset: i64,
    end_offset: i64,
}

pub(super) async fn handle(context: &Context<'_>, request: FetchRequest) -> FetchResponse {
    if request.session_id != 0 && request.session_epoch > 0 {
        return FetchResponse::default().with_error_code(ResponseError::FetchSessionIdNotFound.code());
    }
    // Kafka reports these errors for the whole request.
    if let Err(
        error @ (ResponseError::FetchSessionIdNotFound
        | ResponseError::InvalidFetchSessionEpoch
        | ResponseError::FetchSessionTopicIdError),
    ) = context.check_injected_error()
    {
        return FetchResponse::default().with_error_code(error.code());
    }
    let deadline = Instant::now() + to_duration(request.max_wait_ms);
    let mut reads = loop {
        let changed = context.broker.changed();
        let (reads, bytes) = read_partitions(context, &request);
        let has_min_bytes = bytes >= request.min_bytes.max(0) as usize || reads.is_empty();
        if has_min_bytes || reads.iter().any(Result::is_err) || Instant::now() >= deadline {
            break reads.into_iter();
        }
        timeout_at(deadline, changed).await.unwrap_or(());
    };
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut reads);
        let partitions = partitions
            .map(|(requested, read)| make_partition_data(read).with_partition_index(requested.partition))
            .collect();
        FetchableTopicResponse::default()
            .with_topic(topic.topic)
            .with_topic_id(topic.topic_id)
            .with_partitions(partitions)
    });
    FetchResponse::default().with_responses(topics.collect())
}

fn read_partitions(
    context: &Context<'_>,
    request: &FetchRequest,
) -> (Vec<Result<PartitionRead, ResponseError>>, usize) {
    let cluster = context.broker.lock_cluster();
    let limit = MAX_RESPONSE_BYTES.min(request.max_bytes.max(0) as usize);
    let (mut reads, mut bytes) = (Vec::new(), 0);
    for topic in &request.topics {
        for partition in &topic.partitions {
            let read = read_partition(context, &cluster, topic, partition, limit.saturating_sub(bytes), bytes == 0);
            bytes += read.iter().flat_map(|read| &read.chunks).map(Bytes::len).sum::<usize>();
            reads.push(read);
        }
    }
    (reads, bytes)
}

/// Reads up to the size limits, and truncates the last batch. Only the first batch of a response may exceed the limits;
/// any other partition whose first batch does not fit is returned empty.
fn read_partition(
    context: &Context<'_>,
    cluster: &Cluster,
    topic: &FetchTopic,
    requested: &FetchPartition,
    remaining_bytes: usize,
    is_response_empty: bool,
) -> Result<PartitionRead, ResponseError> {
    let name = cluster.get_view(context.request.node).resolve_topic_name(&topic.topic, topic.topic_id)?;
    let log = context.get_leader_log(cluster, name, requested.partition, requested.current_leader_epoch)?;
    if !(log.start_offset()..=log.end_offset()).contains(&requested.fetch_offset) {
        return Err(ResponseError::OffsetOutOfRange);
    }
    let mut remaining_bytes = remaining_bytes.min(requested.partition_max_bytes.max(0) as usize);
    let mut batches = log.iter_batches_from(requested.fetch_offset).peekable();
    if let Some(first) = batches.peek().filter(|first| first.len() > remaining_bytes) {
        remaining_bytes = if is_response_empty { first.len() } else { 0 };
    }
    let chunks = batches.map_while(|batch| {
        let length = batch.len().min(remaining_bytes);
        remaining_bytes -= length;
        (length > 0).then(|| batch.slice(..length))
    });
    Ok(PartitionRead { chunks: chunks.collect(), start_offset: log.start_offset(), end_offset: log.end_offset() })
}

fn make_partition_data(read: Result<PartitionRead, ResponseError>) -> PartitionData {
    match read {
        Ok(read) => PartitionData::default()
            .with_high_watermark(read.end_offset)
            .with_last_stable_offset(read.end_offset)
            .with_log_start_offset(read.start_offset)
            .with_records(Some(read.chunks.concat().into())),
        Err(error) => PartitionData::default().with_error_code(error.code()).with_high_watermark(-1),
    }
}
