//! Metadata: the live nodes and each partition's leader. It creates missing topics if the request allows it.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::{MetadataRequest, MetadataRequestTopic};
use kafka_protocol::messages::metadata_response::{
    MetadataResponse, MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};

use super::context::{Context, to_protocol_string};
use crate::cluster::Cluster;
use crate::topic::{self, Configs};

pub(super) fn handle(context: &Context<'_>, request: MetadataRequest) -> MetadataResponse {
    // Version 0 has no null list, and requests all topics with an empty one.
    let named = request.topics.filter(|topics| context.version() > 0 || !topics.is_empty());
    let mut requested = named.unwrap_or_else(|| {
        let cluster = context.broker.lock_cluster();
        let names = cluster.get_view(context.request.node).topics.keys();
        names.map(|name| MetadataRequestTopic::default().with_name(Some(to_protocol_string(name)))).collect()
    });
    requested.sort_by(|left, right| (&left.name, left.topic_id).cmp(&(&right.name, right.topic_id)));
    requested.dedup();
    if request.allow_auto_topic_creation
        && context.broker.settings.auto_create_topics
        && context.check_injected_error().is_ok()
    {
        for name in requested.iter().filter_map(|topic| topic.name.as_ref()) {
            create_if_missing(context, name);
        }
    }

    let cluster = context.broker.lock_cluster();
    let cluster = cluster.get_view(context.request.node);
    let brokers = cluster.live_nodes.keys().map(|&node| {
        let (host, port) = context.get_endpoint(node);
        MetadataResponseBroker::default().with_node_id(node.into()).with_host(host).with_port(port)
    });
    let topics = requested.into_iter().map(|topic| {
        describe_topic(context, cluster, &topic).unwrap_or_else(|error| {
            let name = topic.name.or_else(|| (context.version() < 12).then(Default::default));
            MetadataResponseTopic::default().with_name(name).with_topic_id(topic.topic_id).with_error_code(error.code())
        })
    });
    MetadataResponse::default()
        .with_cluster_id(Some(to_protocol_string(&context.broker.settings.cluster_id)))
        .with_controller_id(choose_controller(context, cluster).unwrap_or(-1).into())
        .with_brokers(brokers.collect())
        .with_topics(topics.collect())
}

/// KRaft hides its controllers from clients, and names a random live broker in each response.
fn choose_controller(context: &Context<'_>, cluster: &Cluster) -> Option<i32> {
    let mut nodes = cluster.live_nodes.keys().copied();
    if !cluster.settings.uses_kraft {
        return nodes.next();
    }
    let request_id = context.request.connection << 32 | u64::from(context.correlation_id as u32);
    fastrand::Rng::with_seed(cluster.settings.seed ^ request_id).choice(nodes)
}

fn create_if_missing(context: &Context<'_>, name: &str) {
    if context.broker.partitions(name).is_none() {
        let partitions = context.broker.settings.default_partitions;
        if let Err(error) = context.broker.update(|cluster| cluster.create_topic(name, partitions, 1, Configs::new())) {
            tracing::debug!("the embedded broker did not create the topic {name:?}: {error}");
        }
    }
}

fn describe_topic(
    context: &Context<'_>,
    cluster: &Cluster,
    requested: &MetadataRequestTopic,
) -> Result<MetadataResponseTopic, ResponseError> {
    context.check_injected_error()?;
    let name = cluster.resolve_topic_name(requested.name.as_ref().map_or("", |name| name), requested.topic_id)?;
    topic::check_name(name).map_err(|error| error.kind)?;
    let topic = cluster.get_topic(name)?;
    let node_count = context.broker.settings.nodes;
    let partitions = (0..).zip(&topic.partitions).map(|(index, partition)| {
        let replicas =
            (0..topic.replication_factor.into()).map(|step: i32| (partition.leader - 1 + step) % node_count + 1);
        let described = MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_epoch(partition.log.leader_epoch())
            .with_isr_nodes(replicas.clone().filter(|&node| cluster.is_up(node)).map(Into::into).collect())
            .with_replica_nodes(replicas.map(Into::into).collect());
        if cluster.is_up(partition.leader) && !partition.is_offline {
            described.with_leader_id(partition.leader.into())
        } else {
            described.with_leader_id((-1).into()).with_error_code(ResponseError::LeaderNotAvailable.code())
        }
    });
    let described = MetadataResponseTopic::default().with_name(Some(to_protocol_string(name))).with_topic_id(topic.id);
    Ok(described.with_partitions(partitions.collect()))
}
