//! `keylane topics`: creates, lists, describes, alters and deletes topics, with the flags of `kafka-topics.sh`.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use clap::{ArgGroup, value_parser};
use futures_util::{StreamExt, TryStreamExt, stream};
use keylane_client::{Client, ConfigSource, ErrorKind, NewTopic, PartitionMetadata, TopicMetadata, TopicPattern};
use serde::Serialize;

use crate::common::CommonArgs;
use crate::error::{Error, Result};
use crate::flag_values::Property;
use crate::output::{Row, format_or_dash, print_json, print_line, print_rows};
use crate::progress;

const MAX_CONCURRENT_REQUESTS: usize = 32;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("action").required(true)))]
pub(crate) struct Args {
    /// Create a topic
    #[arg(long, group = "action", requires = "topic")]
    create: bool,
    /// Print the names of topics
    #[arg(long, group = "action")]
    list: bool,
    /// Print each topic's partitions, replicas and settings
    #[arg(long, group = "action")]
    describe: bool,
    /// Raise a topic's partition count
    #[arg(long, group = "action", requires_all = ["topic", "partitions"])]
    alter: bool,
    /// Delete a topic and its records
    #[arg(long, group = "action", requires = "topic")]
    delete: bool,
    /// A topic's name or, except with --create, a regular expression such as 'orders-.*'
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// The partition count [default: the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(1..))]
    #[arg(conflicts_with_all = ["list", "describe", "delete"])]
    partitions: Option<i32>,
    /// How many brokers hold each partition [default: the broker's]
    #[arg(long, value_name = "N", value_parser = value_parser!(i16).range(1..))]
    #[arg(conflicts_with_all = ["list", "describe", "alter", "delete"])]
    replication_factor: Option<i16>,
    /// A setting of the new topic, such as retention.ms=86400000. May be repeated
    #[arg(long, value_name = "NAME=VALUE", conflicts_with_all = ["list", "describe", "alter", "delete"])]
    config: Vec<Property>,
    /// With --create, succeed if the topic exists
    #[arg(long)]
    if_not_exists: bool,
    /// Succeed if no topic matches --topic
    #[arg(long)]
    if_exists: bool,
    /// Omit Kafka's internal topics
    #[arg(long)]
    exclude_internal: bool,
    /// With --describe, show only partitions that have a replica out of sync
    #[arg(long)]
    under_replicated_partitions: bool,
    /// With --describe, show only partitions that have no leader
    #[arg(long)]
    unavailable_partitions: bool,
    /// Print one JSON object per topic
    #[arg(long, conflicts_with_all = ["create", "alter", "delete"])]
    json: bool,
}

pub(crate) async fn run(args: Args, common: &CommonArgs) -> Result<()> {
    let client = common.connect().await?;
    if args.create {
        return create_topic(&client, args).await;
    }
    let topics = select_topics(&client, &args).await?;
    if args.list {
        let names: Vec<_> = topics.iter().map(|topic| TopicNameRow { topic: &topic.name }).collect();
        return print_rows(&names, args.json);
    }
    if args.describe {
        return describe_topics(&client, &args, &topics).await;
    }
    for topic in topics {
        let name = &topic.name;
        if let Some(partitions) = args.partitions {
            client.admin().add_partitions(name, partitions).await?;
            print_line(format_args!("Topic {name} now has {partitions} partitions."))?;
        } else {
            client.admin().delete_topic(name).await?;
            print_line(format_args!("Deleted topic {name}."))?;
        }
    }
    Ok(())
}

async fn create_topic(client: &Client, args: Args) -> Result<()> {
    let mut topic = NewTopic::new(args.topic.unwrap_or_default());
    topic.partitions = args.partitions;
    topic.replication_factor = args.replication_factor;
    topic.configs = args.config.into_iter().map(|config| (config.name, config.value)).collect();
    if !args.if_not_exists {
        client.admin().create_topic(&topic).await?;
    } else if !client.admin().ensure_topic(&topic).await? {
        return Ok(());
    }
    print_line(format_args!("Created topic {}.", topic.name))
}

/// A legal topic name is never treated as a pattern, so deleting `orders.v1` cannot also delete `orders-v1`.
async fn select_topics(client: &Client, args: &Args) -> Result<Vec<TopicMetadata>> {
    let may_be_missing = args.if_exists || args.list;
    let is_name =
        |text: &str| text.chars().all(|character| character.is_ascii_alphanumeric() || "._-".contains(character));
    let text = match args.topic.as_deref() {
        Some(name) if is_name(name) => {
            return match client.describe_topic(name).await {
                Err(error) if may_be_missing && error.kind() == ErrorKind::UnknownTopic => Ok(Vec::new()),
                found => Ok(vec![found?]),
            };
        }
        text => text.unwrap_or(".*"),
    };
    let pattern = TopicPattern::new(&text.replace(',', "|"))?;
    let hides_internal = args.exclude_internal || args.delete || args.alter;
    let mut topics = client.list_topics().await?;
    topics.retain(|topic| pattern.matches(&topic.name) && !(topic.is_internal && hides_internal));
    if topics.is_empty() && args.topic.is_some() && !may_be_missing {
        return Err(Error::failed(format_args!("no topic matches {text:?}; see `keylane topics --list`")));
    }
    Ok(topics)
}

#[derive(Serialize)]
struct TopicNameRow<'a> {
    topic: &'a str,
}

impl Row for TopicNameRow<'_> {
    const HEADINGS: &'static [&'static str] = &[];

    fn format_cells(&self) -> Vec<String> {
        vec![self.topic.to_owned()]
    }
}

#[derive(Serialize)]
struct Description<'a> {
    topic: &'a str,
    id: Option<String>,
    partition_count: usize,
    replication_factor: usize,
    /// Only the settings that differ from their default.
    configs: BTreeMap<String, Option<String>>,
    partitions: Vec<PartitionDescription<'a>>,
}

#[derive(Serialize)]
struct PartitionDescription<'a> {
    partition: i32,
    leader: Option<i32>,
    replicas: &'a [i32],
    isr: &'a [i32],
}

async fn describe_topics(client: &Client, args: &Args, topics: &[TopicMetadata]) -> Result<()> {
    let is_filtered = args.under_replicated_partitions || args.unavailable_partitions;
    let is_shown = |partition: &PartitionMetadata| {
        !is_filtered
            || (args.under_replicated_partitions && partition.in_sync_replicas.len() < partition.replicas.len())
            || (args.unavailable_partitions && partition.leader.is_none())
    };
    let topics: Vec<_> = topics.iter().filter(|topic| topic.partitions.iter().any(is_shown)).collect();
    let bar = progress::create_bar(topics.len() as u64);
    let descriptions =
        stream::iter(topics).map(|topic| load_description(client, topic, is_shown)).buffered(MAX_CONCURRENT_REQUESTS);
    let descriptions: Vec<_> = descriptions.inspect(|_| bar.inc(1)).try_collect().await?;
    drop(bar);
    for description in &descriptions {
        if args.json {
            print_json(description)?;
        } else {
            print_in_kafka_format(description)?;
        }
    }
    Ok(())
}

async fn load_description<'a>(
    client: &Client,
    topic: &'a TopicMetadata,
    is_shown: impl Fn(&PartitionMetadata) -> bool,
) -> Result<Description<'a>> {
    let configs = client.admin().describe_topic_configs(&topic.name).await?.into_iter();
    let configs = configs.filter(|(_, entry)| entry.source != ConfigSource::Default);
    let partitions = topic.partitions.iter().filter(|partition| is_shown(partition));
    let partitions = partitions.map(|partition| PartitionDescription {
        partition: partition.index,
        leader: partition.leader,
        replicas: &partition.replicas,
        isr: &partition.in_sync_replicas,
    });
    Ok(Description {
        topic: &topic.name,
        id: topic.id.map(|id| BASE64_URL_SAFE_NO_PAD.encode(id)),
        partition_count: topic.partitions.len(),
        replication_factor: topic.partitions.first().map_or(0, |partition| partition.replicas.len()),
        configs: configs.map(|(name, entry)| (name, entry.value)).collect(),
        partitions: partitions.collect(),
    })
}

/// Scripts parse this layout, so it is Kafka's.
fn print_in_kafka_format(description: &Description<'_>) -> Result<()> {
    let Description { topic, id, partition_count, replication_factor, configs, partitions } = description;
    let configs: Vec<_> =
        configs.iter().map(|(name, value)| format!("{name}={}", value.as_deref().unwrap_or(""))).collect();
    print_line(format_args!(
        "Topic: {topic}\tTopicId: {}\tPartitionCount: {partition_count}\tReplicationFactor: {replication_factor}\tConfigs: {}",
        format_or_dash(id.as_ref()),
        configs.join(",")
    ))?;
    let join_ids = |brokers: &[i32]| brokers.iter().map(i32::to_string).collect::<Vec<_>>().join(",");
    for PartitionDescription { partition, leader, replicas, isr } in partitions {
        let leader = leader.map_or("none".to_owned(), |leader| leader.to_string());
        let (replicas, isr) = (join_ids(replicas), join_ids(isr));
        print_line(format_args!(
            "\tTopic: {topic}\tPartition: {partition}\tLeader: {leader}\tReplicas: {replicas}\tIsr: {isr}"
        ))?;
    }
    Ok(())
}
