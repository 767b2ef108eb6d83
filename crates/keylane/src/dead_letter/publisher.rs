//! Publishes a listener's dead letters, and validates or creates their topics.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared, join_all};
use keylane_client::{Client, ErrorKind, Header, Message, Result, Subscription, TopicPattern};
use parking_lot::Mutex;

use super::headers::{build_failure_headers, merge_headers};
use super::template::{TopicTemplate, get_overflow_topic};
use super::topic::{create_topic, validate_topic};
use super::writer::{RecordWriter, is_record_rejection};
use crate::error::Error;
use crate::record::RawRecord;

/// The validation or creation of one topic, which gives its partition count. All writes to the topic share one.
type TopicLookup = Shared<BoxFuture<'static, Result<i32>>>;

/// The dead-letter topics of one listener. It sends no request for a topic until that is prepared or written to.
pub(crate) struct DeadLetterPublisher {
    client: Client,
    template: TopicTemplate,
    subscription: Subscription,
    /// Whether the listener names its dead-letter topic. The default topic is accessed only when a record needs it.
    is_configured: bool,
    partition_count: Option<i32>,
    writer: RecordWriter,
    lookups: Mutex<BTreeMap<String, TopicLookup>>,
}

impl DeadLetterPublisher {
    pub(crate) fn new(
        client: &Client,
        subscription: Subscription,
        template: TopicTemplate,
        is_configured: bool,
        partition_count: Option<i32>,
    ) -> Self {
        let settings = client
            .settings()
            .producer
            .clone()
            // The listener's budget bounds the pending dead letters. With a limit here, those for an unavailable
            // partition would block all others.
            .with_buffer_bytes(usize::MAX)
            .with_max_block(Duration::from_secs(5))
            // A drain waits for the attempt in progress, and the status shows only the error of one that has ended.
            .with_unavailable_timeout(Some(Duration::from_secs(3)));
        Self {
            client: client.clone(),
            template,
            subscription,
            is_configured,
            partition_count,
            writer: RecordWriter::new(client, settings),
            lookups: Mutex::default(),
        }
    }

    /// Returns the dead-letter topic for the records of `source_topic`.
    pub(crate) fn get_topic(&self, source_topic: &str) -> String {
        self.template.expand(source_topic)
    }

    /// Returns the topic's name for the status. It contains `{topic}` if it can differ between records.
    pub(crate) fn describe_topic(&self) -> String {
        match &self.subscription {
            Subscription::Topics(topics) => self.template.describe(topics),
            Subscription::Pattern { .. } => self.template.describe(&[]),
        }
    }

    /// Returns the listener's dead-letter and overflow topics that exist.
    #[cfg(feature = "ops")]
    pub(crate) async fn list_existing_topics(&self) -> Result<Vec<String>> {
        let pattern = TopicPattern::new(&self.template.to_pattern(&self.subscription))?;
        let names = self.client.list_topics().await?.into_iter().map(|topic| topic.name.to_string());
        Ok(names.filter(|name| pattern.matches(name)).collect())
    }

    /// Fails if a configured topic exists and is compacted. Other errors are left to the first write.
    pub(crate) async fn validate_topics(&self) -> Result<(), Error> {
        let validations = self.group_sources_by_topic().await.into_iter().map(|(topic, source_topics)| async move {
            (validate_topic(&self.client, &topic, &source_topics).await, topic)
        });
        for (result, topic) in join_all(validations).await {
            match result {
                Ok(Some(partition_count)) => {
                    self.lookups.lock().insert(topic, std::future::ready(Ok(partition_count)).boxed().shared());
                }
                Ok(None) => {}
                Err(error) if error.kind() == ErrorKind::Settings => return Err(Error::settings(error)),
                Err(error) => tracing::warn!(topic, "cannot validate the dead-letter topic: {error}"),
            }
        }
        Ok(())
    }

    /// Creates the configured topics ahead of the first dead letter, so that they can be monitored and a missing ACL
    /// is logged early. Those of a pattern are created on demand, as it can match thousands of topics.
    pub(crate) async fn create_topics(&self) {
        if matches!(self.subscription, Subscription::Pattern { .. }) {
            return;
        }
        let creations = self.group_sources_by_topic().await.into_iter().map(|(topic, source_topics)| async move {
            if let Err(error) = self.ensure_topic(&topic, source_topics).await {
                tracing::warn!(topic, "cannot prepare the dead-letter topic: {error}");
            }
        });
        join_all(creations).await;
    }

    /// Maps each configured dead-letter topic to its current source topics.
    async fn group_sources_by_topic(&self) -> BTreeMap<String, Vec<String>> {
        let mut sources_by_topic = BTreeMap::new();
        if !self.is_configured {
            return sources_by_topic;
        }
        if let Some(topic) = self.template.get_fixed_name() {
            sources_by_topic.insert(topic, Vec::new());
        }
        let source_topics = self.list_source_topics().await.unwrap_or_else(|error| {
            tracing::warn!("cannot list the source topics to validate their dead-letter topics: {error}");
            Vec::new()
        });
        for source_topic in source_topics {
            sources_by_topic.entry(self.template.expand(&source_topic)).or_default().push(source_topic);
        }
        sources_by_topic
    }

    async fn list_source_topics(&self) -> Result<Vec<String>> {
        match &self.subscription {
            Subscription::Topics(topics) => Ok(topics.clone()),
            Subscription::Pattern { pattern, except } => {
                let pattern = TopicPattern::new(pattern)?.except(except)?;
                let names = self.client.list_topics().await?.into_iter().map(|topic| topic.name.to_string());
                Ok(names.filter(|name| pattern.matches(name)).collect())
            }
        }
    }

    /// Validates or creates `topic`, and returns its partition count.
    async fn ensure_topic(&self, topic: &str, source_topics: Vec<String>) -> Result<i32> {
        let start_lookup = || {
            let (client, topic, partition_count) = (self.client.clone(), topic.to_owned(), self.partition_count);
            let lookup = async move {
                match validate_topic(&client, &topic, &source_topics).await? {
                    Some(partition_count) => Ok(partition_count),
                    None => create_topic(&client, &topic, &source_topics, partition_count).await,
                }
            };
            lookup.boxed().shared()
        };
        let lookup = self.lookups.lock().entry(topic.to_owned()).or_insert_with(start_lookup).clone();
        lookup.await.inspect_err(|_| self.invalidate_lookup(topic))
    }

    /// Makes the next write look `topic` up again, unless a lookup is in progress.
    fn invalidate_lookup(&self, topic: &str) {
        let mut lookups = self.lookups.lock();
        if lookups.get(topic).is_some_and(|lookup| lookup.peek().is_some()) {
            lookups.remove(topic);
        }
    }

    /// Writes the dead letter of `record` to `topic`, or to its overflow topic if `topic` can never store it.
    /// Returns its location as `TOPIC-PARTITION@OFFSET`.
    pub(crate) async fn publish(&self, topic: &str, record: &RawRecord, cause: &str, message: &str) -> Result<String> {
        let added = build_failure_headers(record, cause, message);
        let headers = merge_headers(record, &added);
        match self.write_to_topic(topic, record, &headers).await {
            Err(rejection) if is_record_rejection(&rejection) || rejection.kind() == ErrorKind::Settings => {
                match self.write_to_topic(&get_overflow_topic(topic), record, &headers).await {
                    Ok(location) => Ok(format!("{location} ({rejection})")),
                    Err(error) => Err(error.clone().with_message(format_args!("{rejection}; then {error}"))),
                }
            }
            result => result,
        }
    }

    async fn write_to_topic(&self, topic: &str, record: &RawRecord, headers: &[Header<'_>]) -> Result<String> {
        let partition_count = self.ensure_topic(topic, vec![record.topic().to_owned()]).await?;
        // A keyed record uses the Java client's partitioner. Keyless records of one partition stay together, and so in order.
        let partition = record.key().is_none().then(|| record.partition() % partition_count.max(1));
        let message =
            Message { partition, key: record.key(), value: record.raw_value(), headers, ..Message::new(topic) };
        match self.writer.write(message).await {
            Ok(metadata) => Ok(format!("{topic}-{}@{}", metadata.partition, metadata.offset)),
            Err(error) => {
                // The topic may have been deleted, or recreated with fewer partitions.
                if !is_record_rejection(&error) {
                    self.invalidate_lookup(topic);
                }
                Err(error)
            }
        }
    }
}
