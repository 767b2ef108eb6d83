//! The state that producer handles share with the sender task, and the append path, which runs on the caller's task.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use kafka_protocol::messages::MetadataRequest;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::accumulator::{AppendError, RecordAccumulator};
use super::delivery::Delivery;
use super::failures::UnflushedFailures;
use super::message::Message;
use super::retry::get_recovery_action;
use crate::protocol::to_topic_name;
use crate::{Client, Error, ErrorKind, ProducerSettings, Result};

/// How long a topic may be missing before that is an error. A new topic's metadata takes time to reach every broker.
pub(super) const MISSING_TOPIC_GRACE_PERIOD: Duration = Duration::from_secs(2);

const WAITING_FOR_METADATA: &str = "its metadata; check that the brokers are up";

pub(super) struct ProducerState {
    pub(super) client: Client,
    pub(super) settings: ProducerSettings,
    pub(super) accumulator: Mutex<RecordAccumulator>,
    /// Wakes the sender task. `notify_one` stores a permit, so a notification is not lost while the task is busy.
    pub(super) sender_wakeup: Notify,
    /// Wakes the callers that wait for buffer memory or for a flush. They create their `Notified` before they check.
    pub(super) batch_completed: Notify,
}

impl ProducerState {
    /// Loads the metadata of `topic` within `max.block.ms`.
    pub(super) async fn load_metadata(&self, topic: &str) -> Result<()> {
        let result = timeout(self.settings.max_block, self.load_topic_metadata(&Message::new(topic))).await;
        result.map_err(|_| self.make_blocked_error(topic, WAITING_FOR_METADATA))?
    }

    #[inline]
    pub(super) fn append(
        &self,
        message: &Message<'_>,
        failures: &Arc<UnflushedFailures>,
    ) -> Result<Delivery, AppendError> {
        let timestamp_ms = message.timestamp_ms.unwrap_or_else(get_unix_time_ms);
        let (delivery, opened_batch) =
            self.accumulator.lock().append(message, timestamp_ms, &self.settings, failures)?;
        if opened_batch {
            self.sender_wakeup.notify_one();
        }
        Ok(delivery)
    }

    pub(super) async fn append_with_timeout(
        &self,
        message: &Message<'_>,
        failures: &Arc<UnflushedFailures>,
    ) -> Result<Delivery> {
        let mut waiting_for = "";
        let appended = async {
            loop {
                let batch_completed = self.batch_completed.notified();
                match self.append(message, failures) {
                    Ok(delivery) => return Ok(delivery),
                    Err(AppendError::Invalid(error)) => return Err(error),
                    Err(AppendError::UnknownMetadata) => {
                        waiting_for = WAITING_FOR_METADATA;
                        self.load_topic_metadata(message).await?;
                    }
                    Err(AppendError::Full) => {
                        waiting_for = "free space in buffer.memory; the brokers are down or slower than this producer";
                        self.accumulator.lock().begin_flush();
                        self.sender_wakeup.notify_one();
                        batch_completed.await;
                    }
                }
            }
        };
        let outcome = timeout(self.settings.max_block, appended).await;
        outcome.map_err(|_| self.make_blocked_error(message.topic, waiting_for))?
    }

    fn make_blocked_error(&self, topic: &str, waiting_for: &str) -> Error {
        let max_block = self.settings.max_block;
        let message = format!("cannot write to {topic:?}: waited {max_block:?} for {waiting_for}");
        Error::new(ErrorKind::TimedOut, message).with_topic(topic)
    }

    async fn load_topic_metadata(&self, message: &Message<'_>) -> Result<()> {
        let deadline = Instant::now() + MISSING_TOPIC_GRACE_PERIOD;
        let mut backoff = self.client.create_backoff();
        let mut may_create = self.settings.auto_create_topics;
        loop {
            let found = self.client.describe_topic(message.topic).await;
            match found.and_then(|topic| topic.partition(message.partition.unwrap_or(0)).map(drop).map(|()| topic)) {
                Ok(topic) => {
                    let topic_pin = self.client.pin_topic(&topic.name);
                    self.accumulator.lock().add_topic(&topic, topic_pin);
                    // The sender schedules the topic's removal, even if no record follows.
                    self.sender_wakeup.notify_one();
                    return Ok(());
                }
                Err(error) if error.kind() != ErrorKind::UnknownTopic => {
                    let phase = self.accumulator.lock().get_phase(message.topic);
                    if !get_recovery_action(&error, phase).is_retry() {
                        return Err(error);
                    }
                    backoff.wait().await;
                }
                Err(_) if may_create => {
                    may_create = false;
                    self.request_topic_creation(message.topic).await?;
                }
                Err(error) if Instant::now() >= deadline => return Err(error),
                Err(_) => backoff.wait().await,
            }
        }
    }

    async fn request_topic_creation(&self, topic: &str) -> Result<()> {
        let topic = MetadataRequestTopic::default().with_name(Some(to_topic_name(topic)));
        let request = MetadataRequest::default().with_topics(Some(vec![topic])).with_allow_auto_topic_creation(true);
        self.client
            .run_with_retries(|| async { self.client.get_any_connection().await?.send(&request).await.map(drop) })
            .await
    }
}

fn get_unix_time_ms() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_millis() as i64)
}
