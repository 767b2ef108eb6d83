//! Validates an existing dead-letter topic, and creates a missing one.

use futures_util::future::join_all;
use keylane_client::{Client, Error, ErrorKind, NewTopic, Result};

use crate::topic_config::{DEFAULT_MAX_MESSAGE_BYTES, TopicConfig};

/// Above the decompressed size of any batch that keylane reads. A source's limit bounds only the compressed size.
const CREATED_MAX_MESSAGE_BYTES: i64 = 512 << 20;
/// More than the headers that a dead letter adds.
const ADDED_HEADER_BYTES: i64 = 64 << 10;
const INVALID_CONFIG: i16 = 40;
const POLICY_VIOLATION: i16 = 44;

/// What a dead-letter topic inherits from one source topic.
struct Source {
    partition_count: i32,
    replication_factor: Option<i16>,
    /// `None` without the DescribeConfigs ACL, which a consumer does not need.
    config: Option<TopicConfig>,
}

impl Source {
    /// Returns `None` if `topic` has been deleted or is no longer authorized: its fetched records can still fail.
    async fn load(client: &Client, topic: &str) -> Result<Option<Self>> {
        let metadata = match client.describe_topic(topic).await {
            Err(error) if matches!(error.kind(), ErrorKind::UnknownTopic | ErrorKind::Auth) => return Ok(None),
            result => result?,
        };
        // A partition that is being reassigned lists both its old and its new replicas.
        let replica_count = metadata.partitions.iter().map(|partition| partition.replicas.len()).min();
        Ok(Some(Self {
            partition_count: metadata.partitions.len() as i32,
            replication_factor: replica_count.filter(|&count| count > 0).map(|count| count as i16),
            config: TopicConfig::load(client, topic).await.ok(),
        }))
    }
}

/// Checks that `topic` retains the dead letters of `source_topics`. Returns its partition count, or `None` if it
/// does not exist. A compacted topic is an [`ErrorKind::Settings`] error, and a short retention is logged.
pub(crate) async fn validate_topic(client: &Client, topic: &str, source_topics: &[String]) -> Result<Option<i32>> {
    let partition_count = match client.describe_topic(topic).await {
        Err(error) if error.kind() == ErrorKind::UnknownTopic => return Ok(None),
        result => result?.partitions.len() as i32,
    };
    let config = match TopicConfig::load(client, topic).await {
        Err(error) if error.kind() == ErrorKind::Auth => {
            tracing::warn!(topic, "cannot check the dead-letter topic's cleanup.policy and retention: {error}");
            return Ok(Some(partition_count));
        }
        result => result?,
    };
    if config.is_compacted() {
        let message = format!(
            "the dead-letter topic {topic} is compacted, so it would keep only the last dead letter of each key; \
             set its cleanup.policy to delete, or name another topic"
        );
        return Err(Error::new(ErrorKind::Settings, message));
    }
    join_all(source_topics.iter().map(|source_topic| report_short_retention(client, topic, &config, source_topic)))
        .await;
    Ok(Some(partition_count))
}

async fn report_short_retention(client: &Client, topic: &str, config: &TopicConfig, source_topic: &str) {
    let Ok(source_config) = TopicConfig::load(client, source_topic).await else { return };
    for name in ["retention.ms", "retention.bytes"] {
        let source_limit = source_config.get_retention(name).get_limit();
        if let Some(limit) = config.get_retention(name).get_limit()
            && source_limit.is_none_or(|source_limit| limit < source_limit)
        {
            let source_limit = source_limit.map_or("unlimited".to_owned(), |limit| limit.to_string());
            tracing::warn!(
                "the dead-letter topic {topic} has a shorter retention than its source {source_topic}: {name} is \
                 {limit}, against {source_limit}; raise it, or dead letters are deleted sooner than their originals"
            );
        }
    }
}

/// Creates `topic` for the records of `source_topics`, and returns its partition count.
pub(crate) async fn create_topic(
    client: &Client,
    topic: &str,
    source_topics: &[String],
    partition_count: Option<i32>,
) -> Result<i32> {
    let mut sources = Vec::new();
    for source in join_all(source_topics.iter().map(|source_topic| Source::load(client, source_topic))).await {
        sources.extend(source?);
    }
    let new_topic = derive_topic(topic, &sources, partition_count);
    let create = async |max_message_bytes: i64| {
        client.admin().ensure_topic(&new_topic.clone().config("max.message.bytes", max_message_bytes.to_string())).await
    };
    let is_created = match create(CREATED_MAX_MESSAGE_BYTES).await {
        // Hosted clusters cap `max.message.bytes`. Under this limit a large dead letter fits once it is compressed.
        Err(error) if matches!(error.code(), Some(POLICY_VIOLATION | INVALID_CONFIG)) => {
            let limits = sources.iter().map(|source| TopicConfig::get_max_message_bytes(source.config.as_ref()));
            let source_limit = limits.fold(DEFAULT_MAX_MESSAGE_BYTES, i64::max);
            create((source_limit + ADDED_HEADER_BYTES).min(CREATED_MAX_MESSAGE_BYTES)).await?
        }
        result => result?,
    };
    if is_created {
        tracing::info!(topic, "created the dead-letter topic");
    }
    Ok(client.describe_topic(topic).await?.partitions.len() as i32)
}

fn derive_topic(topic: &str, sources: &[Source], partition_count: Option<i32>) -> NewTopic {
    // Once retention deletes the original, the dead letter is the only copy, so it never expires.
    let mut new_topic = NewTopic::new(topic)
        .config("cleanup.policy", "delete")
        .config("retention.ms", "-1")
        .config("retention.bytes", "-1");
    new_topic.partitions = partition_count.or(sources.iter().map(|source| source.partition_count).max());
    if let Some(source) = sources.iter().max_by_key(|source| source.replication_factor) {
        new_topic.replication_factor = source.replication_factor;
        // The broker's default can exceed this replication factor, and would then reject every write.
        if let Some(config) = &source.config
            && let Some(value) = config.get_override("min.insync.replicas")
        {
            new_topic = new_topic.config("min.insync.replicas", value);
        }
    }
    new_topic
}
