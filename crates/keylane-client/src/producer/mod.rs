//! The idempotent, batching producer.
//!
//! Callers append records directly to open batches in the `accumulator`. One task, the `sender`, seals the batches,
//! sends them and completes their [`Delivery`] futures. `pipeline` has the rules that keep a partition in order.
//! Batches are compressed on the threads of `compression`.

mod accumulator;
mod batch;
mod broker_connection;
mod completion;
mod compression;
mod delivery;
mod failures;
mod message;
mod pipeline;
mod producer_id;
mod retry;
mod sender;
mod shared;

use std::fmt;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tokio::sync::Notify;

use self::accumulator::{AppendError, RecordAccumulator};
pub use self::completion::RecordMetadata;
pub use self::delivery::Delivery;
use self::failures::UnflushedFailures;
pub use self::message::Message;
use self::sender::Sender;
use self::shared::ProducerState;
use crate::{Client, ProducerSettings, Result};

/// Writes records in send order within each partition, without duplicates from its own retries.
///
/// Clones share one buffer. Records that were sent are still written after the last clone is dropped, as long as the
/// runtime runs.
pub struct Producer {
    guard: Arc<SenderGuard>,
    /// Not shared with clones. It is allocated at the first send, since handlers' state is cloned for every record.
    failures: OnceLock<Arc<UnflushedFailures>>,
}

impl Clone for Producer {
    fn clone(&self) -> Self {
        Self { guard: self.guard.clone(), failures: OnceLock::new() }
    }
}

/// Notifies the sender task when the last producer handle is dropped.
struct SenderGuard(Arc<ProducerState>);

impl Producer {
    /// A producer with the client's settings.
    pub fn new(client: &Client) -> Self {
        Self::with_settings(client, client.settings().producer.clone())
    }

    /// A producer with explicit `settings`.
    pub fn with_settings(client: &Client, settings: ProducerSettings) -> Self {
        let accumulator = Mutex::new(RecordAccumulator::new(client.next_random()));
        let shared = Arc::new(ProducerState {
            client: client.clone(),
            settings,
            accumulator,
            sender_wakeup: Notify::new(),
            batch_completed: Notify::new(),
        });
        client.spawn(Sender::new(shared.clone()).run());
        Self { guard: Arc::new(SenderGuard(shared)), failures: OnceLock::new() }
    }

    /// Appends a record to its partition's batch. It waits only for the topic's metadata and for buffer memory, for up
    /// to `max.block.ms`. The [`Delivery`] resolves when the record is written.
    ///
    /// If this future is dropped, the record has not been sent.
    pub async fn send(&self, message: Message<'_>) -> Result<Delivery> {
        // A loop of sends that never yields would starve the sender task on a single-threaded runtime.
        tokio::task::coop::consume_budget().await;
        let shared = &self.guard.0;
        let failures = self.failures.get_or_init(Arc::default);
        match shared.append(&message, failures) {
            Ok(delivery) => Ok(delivery),
            Err(AppendError::Invalid(error)) => Err(error),
            Err(AppendError::UnknownMetadata | AppendError::Full) => {
                Box::pin(shared.append_with_timeout(&message, failures)).await
            }
        }
    }

    /// Sends all buffered records without waiting for `linger.ms`, and waits until every earlier record has its result.
    ///
    /// The error is that of the first failed record that this task has sent through this clone since its last flush,
    /// so a task that flushes need not keep its deliveries. An error that no delivery or flush returns is logged.
    pub async fn flush(&self) -> Result<()> {
        let shared = &self.guard.0;
        let end_serial = shared.accumulator.lock().begin_flush();
        shared.sender_wakeup.notify_one();
        loop {
            let batch_completed = shared.batch_completed.notified();
            if let Some(flush_result) = shared.accumulator.lock().get_flush_result(end_serial) {
                let own_result = self.failures.get_or_init(Arc::default).take_result();
                return own_result.and(flush_result);
            }
            batch_completed.await;
        }
    }

    /// Waits for a topic's metadata as the first send to it does, and creates it under `allow.auto.create.topics`.
    pub async fn load_metadata(&self, topic: &str) -> Result<()> {
        self.guard.0.load_metadata(topic).await
    }
}

impl Drop for SenderGuard {
    fn drop(&mut self) {
        self.0.accumulator.lock().mark_handles_dropped();
        self.0.sender_wakeup.notify_one();
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shared = &self.guard.0;
        let topic_count = shared.accumulator.lock().get_topic_count();
        f.debug_struct("Producer")
            .field("settings", &shared.settings)
            .field("topic_count", &topic_count)
            .finish_non_exhaustive()
    }
}
