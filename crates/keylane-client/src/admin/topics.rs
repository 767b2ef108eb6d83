//! Creates and deletes topics, and adds partitions. Each call returns once the metadata shows the change.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, MetadataRequest};
use tokio::time::timeout;

use super::{Admin, take_single_entry};
use crate::client::make_unknown_topic_final;
use crate::cluster::make_unknown_topic_error;
use crate::connection::Connection;
use crate::protocol::{Api, to_millis, to_str_bytes, to_topic_name};
use crate::{Error, ErrorKind, Result, TopicMetadata};

/// How long to wait for the metadata to show an accepted change.
const PROPAGATION_TIMEOUT: Duration = Duration::from_secs(10);

/// Bits of `topic_authorized_operations`, at the codes of Kafka's `AclOperation`.
const WRITE_BIT: i32 = 1 << 4;
const DESCRIBE_BIT: i32 = 1 << 8;
/// The first version of Metadata that has that field.
const AUTHORIZED_OPERATIONS_VERSION: i16 = 8;

/// A topic to create.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewTopic {
    /// Its name.
    pub name: String,
    /// The partition count; if `None`, the broker's `num.partitions`.
    pub partitions: Option<i32>,
    /// The replication factor; if `None`, the broker's `default.replication.factor`.
    pub replication_factor: Option<i16>,
    /// Settings such as `retention.ms`.
    pub configs: Vec<(String, String)>,
}

impl NewTopic {
    /// A topic with the broker's defaults.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), partitions: None, replication_factor: None, configs: Vec::new() }
    }

    /// Sets the number of partitions.
    pub fn partitions(self, partitions: i32) -> Self {
        Self { partitions: Some(partitions), ..self }
    }

    /// Sets the replication factor.
    pub fn replication_factor(self, replication_factor: i16) -> Self {
        Self { replication_factor: Some(replication_factor), ..self }
    }

    /// Adds a topic setting.
    pub fn config(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.configs.push((name.into(), value.into()));
        self
    }
}

impl Admin {
    /// Creates a topic. It is an error if the topic exists.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<()> {
        let name = &topic.name;
        if topic.partitions.is_some_and(|count| count < 1) || topic.replication_factor.is_some_and(|count| count < 1) {
            return Err(Error::invalid_settings(format!(
                "cannot create topic {name:?}: it needs at least 1 partition and 1 replica"
            )));
        }
        let configs = topic.configs.iter().map(|(name, value)| {
            CreatableTopicConfig::default().with_name(to_str_bytes(name)).with_value(Some(to_str_bytes(value)))
        });
        let creatable = CreatableTopic::default()
            .with_name(to_topic_name(name))
            .with_num_partitions(topic.partitions.unwrap_or(-1))
            .with_replication_factor(topic.replication_factor.unwrap_or(-1))
            .with_configs(configs.collect());
        let request =
            CreateTopicsRequest::default().with_topics(vec![creatable]).with_timeout_ms(self.get_broker_timeout_ms());
        let created = self.send_to_controller(&request, ResponseError::TopicAlreadyExists, |response| {
            let entry = take_single_entry(response.topics)?;
            Error::check_code_with_message(entry.error_code, entry.error_message.as_deref(), || {
                format!("cannot create topic {name:?}")
            })
        });
        created.await.map_err(|error| self.explain_create_error(topic, error).with_topic(name.as_str()))?;
        self.wait_until_visible(name, |topic| topic.is_some_and(has_leaders)).await;
        Ok(())
    }

    /// Creates a topic unless it exists, and returns whether it did. An existing topic is not changed, and needs no
    /// Create ACL.
    pub async fn ensure_topic(&self, topic: &NewTopic) -> Result<bool> {
        match self.client.describe_topic(&topic.name).await {
            Err(error) if error.kind() == ErrorKind::UnknownTopic => {}
            found => return found.map(|_| false),
        }
        match self.create_topic(topic).await {
            Err(error) if error.code() == Some(ResponseError::TopicAlreadyExists.code()) => {
                self.wait_until_visible(&topic.name, |topic| topic.is_some_and(has_leaders)).await;
                Ok(false)
            }
            created => created.map(|()| true),
        }
    }

    /// Whether the cluster reports that the principal may describe `topic` but not write to it. It writes nothing.
    pub async fn is_write_denied(&self, topic: &str) -> Result<bool> {
        let request = MetadataRequest::default()
            .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(to_topic_name(topic)))]))
            .with_allow_auto_topic_creation(false)
            .with_include_topic_authorized_operations(true);
        let attempt = || async {
            let connection = self.client.get_any_connection().await?;
            if connection.get_version::<MetadataRequest>()? < AUTHORIZED_OPERATIONS_VERSION {
                return Ok(false);
            }
            // A broker that does not compute the operations sets neither bit.
            let is_denied = |operations: i32| operations & (DESCRIBE_BIT | WRITE_BIT) == DESCRIBE_BIT;
            Ok(connection.send(&request).await?.topics.iter().any(|topic| is_denied(topic.topic_authorized_operations)))
        };
        self.client.run_with_retries(attempt).await
    }

    /// Increases the partition count of the topic `name` to `total_count`.
    pub async fn add_partitions(&self, name: &str, total_count: i32) -> Result<()> {
        let requested_count = usize::try_from(total_count).unwrap_or(0);
        let current_count = self.client.describe_topic(name).await?.partitions.len();
        if requested_count <= current_count {
            let message = format!(
                "cannot change topic {name:?} to {total_count} partitions: it has {current_count}, and Kafka can only add more"
            );
            return Err(
                Error::new(ErrorKind::Broker(ResponseError::InvalidPartitions.code()), message).with_topic(name)
            );
        }
        let topic = CreatePartitionsTopic::default()
            .with_name(to_topic_name(name))
            .with_count(total_count)
            .with_assignments(None);
        let request =
            CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(self.get_broker_timeout_ms());
        self.send_to_controller(&request, ResponseError::InvalidPartitions, |response| {
            let entry = take_single_entry(response.results)?;
            Error::check_code_with_message(entry.error_code, entry.error_message.as_deref(), || {
                format!("cannot add partitions to {name:?}")
            })
        })
        .await
        .map_err(|error| error.with_topic(name))?;
        self.wait_until_visible(name, |topic| {
            topic.is_some_and(|topic| topic.partitions.len() >= requested_count && has_leaders(topic))
        })
        .await;
        Ok(())
    }

    /// Deletes a topic with its records, and every group's offsets in it.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request = DeleteTopicsRequest::default()
            .with_topic_names(vec![to_topic_name(name)])
            .with_timeout_ms(self.get_broker_timeout_ms());
        let deleted = self.send_to_controller(&request, ResponseError::UnknownTopicOrPartition, |response| {
            let entry = take_single_entry(response.responses)?;
            Error::check_code_with_message(entry.error_code, entry.error_message.as_deref(), || {
                format!("cannot delete topic {name:?}")
            })
        });
        deleted.await.map_err(|error| match error.kind() {
            ErrorKind::UnknownTopic => error.with_message(make_unknown_topic_error(name)).with_topic(name),
            _ => error.with_topic(name),
        })?;
        self.wait_until_visible(name, |topic| topic.is_none()).await;
        Ok(())
    }

    /// Sends `request` to the controller. After an attempt with an unknown result, the error `already_done` counts as
    /// success.
    async fn send_to_controller<R: Api + Sync>(
        &self,
        request: &R,
        already_done: ResponseError,
        check: impl Fn(R::Response) -> Result<()>,
    ) -> Result<()> {
        let may_be_done = AtomicBool::new(false);
        let attempt = || async {
            match self.connect_to_controller().await?.send(request).await.and_then(&check) {
                Err(error) if error.code() == Some(already_done.code()) && may_be_done.load(Ordering::Relaxed) => {
                    Ok(())
                }
                Err(error) => {
                    let is_result_unknown =
                        error.code().is_none_or(|code| code == ResponseError::RequestTimedOut.code());
                    may_be_done.fetch_or(is_result_unknown, Ordering::Relaxed);
                    Err(make_unknown_topic_final(error))
                }
                Ok(()) => Ok(()),
            }
        };
        self.client.run_with_retries(attempt).await
    }

    async fn connect_to_controller(&self) -> Result<Connection> {
        let node = self
            .client
            .get_cluster()
            .controller
            .ok_or_else(|| Error::new(ErrorKind::NoLeader, "the cluster has no controller"))?;
        // The broker holds these requests until the change is made, which must not delay Metadata requests.
        self.client.open_connection(node).await
    }

    fn get_broker_timeout_ms(&self) -> i32 {
        to_millis(self.client.settings().request_timeout * 9 / 10)
    }

    /// Waits until the metadata satisfies `is_visible`. A timeout is only logged, because the change has been accepted.
    async fn wait_until_visible(&self, name: &str, is_visible: impl Fn(Option<&TopicMetadata>) -> bool) {
        self.client.track_topic(name);
        let mut backoff = self.client.create_backoff();
        let visible = async {
            while !self.client.refresh_metadata().await.is_ok_and(|cluster| is_visible(cluster.get_topic(name).ok())) {
                backoff.wait().await;
            }
        };
        if timeout(PROPAGATION_TIMEOUT, visible).await.is_err() {
            tracing::warn!(topic = name, "the change was accepted, but does not show in the metadata yet");
        }
    }

    fn explain_create_error(&self, NewTopic { name, replication_factor, .. }: &NewTopic, error: Error) -> Error {
        let brokers = self.client.get_cluster().brokers.len();
        match (error.code().and_then(ResponseError::try_from_code), replication_factor) {
            (Some(ResponseError::TopicAlreadyExists), _) => error.with_message(format_args!("topic {name:?} already exists")),
            (Some(ResponseError::InvalidReplicationFactor), Some(replicas)) if *replicas as usize > brokers => error.with_message(format_args!(
                "cannot create topic {name:?}: {replicas} replicas need {replicas} brokers, and the cluster has {brokers}; \
                 use a replication factor of at most {brokers}"
            )),
            _ => error,
        }
    }
}

fn has_leaders(topic: &TopicMetadata) -> bool {
    topic.partitions.iter().all(|partition| partition.leader.is_some())
}
