//! Test an app against an in-memory Kafka, without Docker and without real delays. Needs the feature `testing`.
//!
//! ```
//! use keylane::testing::TestBroker;
//! use keylane::{App, Failure, Listener, Outgoing, Record, Text, each};
//!
//! async fn reject((): (), order: Record<String>) -> Result<(), Failure> {
//!     Err(Failure::retry(format!("{} is out of stock", order.value)))
//! }
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), keylane::Error> {
//! let kafka = TestBroker::new().topic("orders", 1);
//! kafka.send(Outgoing::to("orders").value("tea"));
//! let app = App::new("shop", ()).listen(Listener::new("orders").dead_letter("orders.dlq"), each(Text, reject));
//! app.run(&kafka, kafka.caught_up("shop")).await?;
//! assert_eq!((kafka.calls().len(), kafka.records("orders.dlq").len()), (3, 1));
//! # Ok(())
//! # }
//! ```
//!
//! Under `#[tokio::test(start_paused = true)]` the clock advances whenever all tasks are idle, so backoffs and timeouts
//! elapse immediately, and `tokio::time::sleep` advances it by any amount.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

pub use keylane_broker as broker;
use keylane_broker::Broker;
use keylane_client::{BoxFuture, Stream, Transport};
use keylane_wire::{BatchBuilder, Compression, ProducerInfo, batches, partition_for_key};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::call_result::{Completion, NextStep, ObservedCall};
use crate::producer::Outgoing;
use crate::target::Target;

/// An in-memory Kafka for tests. Pass a reference to [`App::run`](crate::App::run) as the bootstrap servers.
///
/// # Panics
///
/// Its methods panic when a test names a topic that it has not created, or sends a value that cannot be encoded.
#[derive(Clone)]
pub struct TestBroker {
    broker: Broker,
    log: Arc<CallLog>,
    next_seed: Arc<AtomicU64>,
}

impl fmt::Debug for TestBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestBroker").field("topics", &self.broker.topics()).finish_non_exhaustive()
    }
}

struct CallLog {
    created_at: Instant,
    calls: Mutex<Vec<CallRecord>>,
    appended: Notify,
}

/// One call of a handler, or one record of a batch.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallRecord {
    /// The listener's name.
    pub listener: String,
    /// The record.
    pub record: StoredRecord,
    /// Which attempt it was, from 1.
    pub attempt: u32,
    /// When it ended, measured from the creation of the `TestBroker`.
    pub ended: Duration,
    /// How it ended.
    pub outcome: CallOutcome,
    /// The error message and the retry decision, or `None` if the call succeeded.
    pub failure: Option<(String, NextStep)>,
}

/// How a call ended for its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallOutcome {
    /// The handler succeeded.
    Handled,
    /// A filter rejected the record.
    Filtered,
    /// No route matched the record, and it was skipped.
    Unmatched,
    /// The inbox identified the record as a duplicate.
    Deduplicated,
    /// The call failed. [`CallRecord::failure`] has the error.
    Failed,
}

/// A record in a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StoredRecord {
    /// Its partition.
    pub partition: i32,
    /// Its offset.
    pub offset: i64,
    /// Its key, unless that is null.
    pub key: Option<Vec<u8>>,
    /// Its value, unless it is a tombstone.
    pub value: Option<Vec<u8>>,
    /// Its headers, in order.
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl StoredRecord {
    fn new(partition: i32, view: &keylane_wire::RecordView, buffer: &[u8]) -> Self {
        let headers = view.headers(buffer).map(|(name, value)| (name.to_vec(), value.map(Vec::from))).collect();
        Self {
            partition,
            offset: view.offset,
            key: view.key(buffer).map(Vec::from),
            value: view.value(buffer).map(Vec::from),
            headers,
        }
    }

    /// The value of the last header with this name.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rfind(|(other, _)| other == name.as_bytes())?.1.as_deref()
    }

    /// Its value as JSON. Panics if it is not a `T`.
    pub fn json<T: DeserializeOwned>(&self) -> T {
        serde_json::from_slice(self.value.as_deref().unwrap_or_default())
            .expect("the record's value is JSON of this type")
    }
}

impl Default for TestBroker {
    fn default() -> Self {
        Self::on(Broker::new())
    }
}

impl TestBroker {
    /// A broker without topics.
    pub fn new() -> Self {
        Self::default()
    }

    /// Wraps a `broker` with a custom configuration, such as several nodes.
    pub fn on(broker: Broker) -> Self {
        keylane_log::set_thread_synchronous();
        let log = CallLog { created_at: Instant::now(), calls: Mutex::default(), appended: Notify::new() };
        Self { broker, log: Arc::new(log), next_seed: Arc::default() }
    }

    /// Sets the random seed of the apps and clients that connect.
    pub fn seed(self, seed: u64) -> Self {
        self.next_seed.store(seed, Ordering::Relaxed);
        self
    }

    /// Creates a topic.
    pub fn topic(self, name: &str, partitions: i32) -> Self {
        self.broker.create_topic(name, partitions);
        self
    }

    /// The underlying broker, to inspect offsets and inject faults.
    pub fn broker(&self) -> &Broker {
        &self.broker
    }

    /// Appends `record` synchronously. A record with neither a partition nor a key goes to partition 0.
    pub fn send(&self, record: Outgoing) {
        let partitions = self.get_partition_count(&record.topic);
        let key_partition = record.key.as_deref().map(|key| partition_for_key(key, partitions));
        let now_ms = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64;
        let (value, spring_types) =
            (record.value.as_ref().expect("the value can be encoded"), record.encode_spring_types());
        let mut batch = BatchBuilder::new();
        let headers = record.to_wire_headers(spring_types.as_deref());
        batch.append(record.timestamp_ms.unwrap_or(now_ms), record.key.as_deref(), value.as_deref(), &headers);
        let bytes = batch.finish(ProducerInfo::NONE, Compression::None).expect("the record fits in a batch");
        self.broker.append(&record.topic, record.partition.or(key_partition).unwrap_or(0), bytes);
    }

    /// Returns all records of `topic`, by partition and offset. It is empty if the topic does not exist.
    pub fn records(&self, topic: &str) -> Vec<StoredRecord> {
        let mut records = Vec::new();
        for partition in 0..self.broker.partitions(topic).unwrap_or(0) {
            for bytes in self.broker.read(topic, partition) {
                for batch in batches(&bytes) {
                    let (buffer, views) = batch.and_then(|batch| batch.decode()).expect("the stored batch is valid");
                    records.extend(views.iter().map(|view| StoredRecord::new(partition, view, &buffer)));
                }
            }
        }
        records
    }

    /// Returns every call that has ended, in order of completion.
    pub fn calls(&self) -> Vec<CallRecord> {
        self.log.calls.lock().clone()
    }

    /// Waits until `count` calls have ended.
    pub async fn calls_ended(&self, count: usize) {
        loop {
            let appended = self.log.appended.notified();
            if self.log.calls.lock().len() >= count {
                return;
            }
            appended.await;
        }
    }

    /// Waits until `group` has zero lag on every topic that it consumes. With a held record, it never completes.
    pub async fn caught_up(&self, group: &str) {
        self.broker
            .until(|broker| {
                let get_lags = |topic: &String| -> Vec<Option<i64>> {
                    let get_lag = |partition| {
                        Some(broker.end_offset(topic, partition) - broker.committed(group, topic, partition)?.offset)
                    };
                    (0..broker.partitions(topic).unwrap_or(0)).map(get_lag).collect()
                };
                let consumed_topic_lags: Vec<_> =
                    broker.topics().iter().map(get_lags).filter(|lags| lags.iter().any(Option::is_some)).collect();
                let is_stable =
                    broker.group(group).is_some_and(|view| view.state == keylane_broker::GroupState::Stable);
                is_stable
                    && !consumed_topic_lags.is_empty()
                    && consumed_topic_lags.iter().flatten().all(|&lag| lag == Some(0))
            })
            .await;
    }

    fn get_partition_count(&self, topic: &str) -> i32 {
        self.broker.partitions(topic).unwrap_or_else(|| panic!("the test has not created the topic {topic}"))
    }
}

impl CallLog {
    fn append(&self, call: ObservedCall<'_>) {
        let ObservedCall { listener, partition, view, buffer, attempt, result } = call;
        let outcome = match result {
            Ok(Completion::Handled) => CallOutcome::Handled,
            Ok(Completion::Filtered) => CallOutcome::Filtered,
            Ok(Completion::Unmatched) => CallOutcome::Unmatched,
            Ok(Completion::Deduplicated) => CallOutcome::Deduplicated,
            Err(_) => CallOutcome::Failed,
        };
        self.calls.lock().push(CallRecord {
            listener: listener.to_owned(),
            record: StoredRecord::new(partition, view, buffer),
            attempt,
            ended: self.created_at.elapsed(),
            outcome,
            failure: result.err().map(|(failure, next_step)| (failure.to_string(), next_step)),
        });
        self.appended.notify_waiters();
    }
}

struct InMemoryTransport(Broker);

impl Transport for InMemoryTransport {
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let stream = self.0.connect(host, port).map(|stream| Box::new(stream) as Box<dyn Stream>);
        Box::pin(std::future::ready(stream))
    }
}

impl From<&TestBroker> for Target {
    fn from(kafka: &TestBroker) -> Self {
        let log = kafka.log.clone();
        Self {
            bootstrap: Some(kafka.broker.bootstrap()),
            transport: Arc::new(InMemoryTransport(kafka.broker.clone())),
            // Each client of an app adds its index to the seed, so the seeds of two apps must be far apart.
            seed: Some(kafka.next_seed.fetch_add(1 << 16, Ordering::Relaxed)),
            observer: Some(Arc::new(move |call| log.append(call))),
        }
    }
}
