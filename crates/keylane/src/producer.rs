//! The producer of an app. A send completes once the broker has acknowledged the record.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures_util::future::try_join_all;
use keylane_client::{Client, Delivery, Message, ProducerSettings, RecordMetadata, Settings};
use keylane_wire::Header;
use serde::Serialize;

use crate::error::Error;
use crate::target::Target;
use crate::trace_context::TraceContext;

/// Without an entry here, a Spring listener gets a header as bytes and not as a string.
const SPRING_TYPES_HEADER: &str = "spring_json_header_types";

/// Publishes records. Clones share its connections and batches, and sends that overlap are batched together.
///
/// A handler that awaits a send finishes only after the broker has acknowledged it.
#[derive(Clone)]
pub struct Producer(keylane_client::Producer);

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}

/// A producer record: what a [`Producer`] publishes.
#[derive(Clone, Debug)]
#[must_use = "nothing is published until it is given to a producer"]
pub struct Outgoing {
    pub(crate) topic: String,
    pub(crate) partition: Option<i32>,
    pub(crate) key: Option<Vec<u8>>,
    pub(crate) value: Result<Option<Vec<u8>>, Error>,
    /// The name, the value, and whether the value is text.
    headers: Vec<(String, Vec<u8>, bool)>,
    pub(crate) timestamp_ms: Option<i64>,
}

impl Outgoing {
    /// A record for `topic`. Unless it is given a value, it is a tombstone.
    pub fn to(topic: impl Into<String>) -> Self {
        Self {
            topic: topic.into(),
            partition: None,
            key: None,
            value: Ok(None),
            headers: Vec::new(),
            timestamp_ms: None,
        }
    }

    /// Sets the key, which selects the same partition as it does in Java.
    pub fn key(self, key: impl Into<Vec<u8>>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets the value to these bytes or this text.
    pub fn value(self, value: impl Into<Vec<u8>>) -> Self {
        Self { value: Ok(Some(value.into())), ..self }
    }

    /// Sets the value to JSON. If it cannot be encoded, the send fails.
    pub fn json(self, value: &(impl Serialize + ?Sized)) -> Self {
        Self {
            value: serde_json::to_vec(value).map(Some).map_err(|error| Error::Encode { source: Arc::new(error) }),
            ..self
        }
    }

    /// Adds a text header, which Spring listeners also read as a string.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into().into_bytes(), true));
        self
    }

    /// Adds a header of bytes.
    pub fn raw_header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), value.into(), false));
        self
    }

    /// Sets the partition, overriding the partitioner.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets the timestamp, in milliseconds since the Unix epoch. Unless set, it is the time of the send.
    pub fn timestamp_ms(self, timestamp_ms: i64) -> Self {
        Self { timestamp_ms: Some(timestamp_ms), ..self }
    }

    /// Adds the trace context of the running call, unless the record already has a trace header.
    fn with_current_trace_context(mut self) -> Self {
        let is_unset = |(name, _): (&str, &str)| self.headers.iter().all(|(other, ..)| other != name);
        if let Some(context) = TraceContext::current()
            && context.headers().all(is_unset)
        {
            for (name, value) in context.headers() {
                self = self.raw_header(name, value);
            }
        }
        self
    }

    /// The value of the header that lists the text headers for Spring, if there are any.
    pub(crate) fn encode_spring_types(&self) -> Option<Vec<u8>> {
        let texts = self.headers.iter().filter(|(_, _, is_text)| *is_text);
        let types: BTreeMap<&str, &str> = texts.map(|(name, ..)| (name.as_str(), "java.lang.String")).collect();
        let is_needed = !types.is_empty() && self.headers.iter().all(|(name, ..)| name != SPRING_TYPES_HEADER);
        if is_needed { serde_json::to_vec(&types).ok() } else { None }
    }

    pub(crate) fn to_wire_headers<'a>(&'a self, spring_types: Option<&'a [u8]>) -> Vec<Header<'a>> {
        let own = self.headers.iter().map(|(name, value, _)| (name.as_bytes(), Some(value.as_slice())));
        own.chain(spring_types.map(|types| (SPRING_TYPES_HEADER.as_bytes(), Some(types)))).collect()
    }
}

impl Producer {
    /// Connects with the default settings: idempotent, `acks=all`, no compression.
    pub async fn connect(target: impl Into<Target>) -> Result<Self, Error> {
        Self::connect_with(target, Settings::default()).await
    }

    /// Connects with these settings, such as `compression.type` and `partitioner.class`.
    pub async fn connect_with(target: impl Into<Target>, settings: Settings) -> Result<Self, Error> {
        Ok(Self::new(&target.into().connect(settings).await?))
    }

    /// A producer with the settings of a client that is already connected.
    pub fn new(client: &Client) -> Self {
        Self(keylane_client::Producer::new(client))
    }

    /// A producer with settings of its own, on a client that is already connected.
    pub fn with_settings(client: &Client, settings: ProducerSettings) -> Self {
        Self(keylane_client::Producer::with_settings(client, settings))
    }

    /// Publishes a record, and returns its partition and offset.
    pub async fn send(&self, record: Outgoing) -> Result<RecordMetadata, Error> {
        Ok(self.enqueue(record).await?.await?)
    }

    /// Publishes records in their order, and waits for all of them together.
    pub async fn send_all(&self, records: impl IntoIterator<Item = Outgoing>) -> Result<Vec<RecordMetadata>, Error> {
        let mut deliveries = Vec::new();
        for record in records {
            deliveries.push(self.enqueue(record).await?);
        }
        Ok(try_join_all(deliveries).await?)
    }

    async fn enqueue(&self, record: Outgoing) -> Result<Delivery, Error> {
        let record = record.with_current_trace_context();
        let spring_types = record.encode_spring_types();
        let message = Message {
            topic: &record.topic,
            partition: record.partition,
            key: record.key.as_deref(),
            value: record.value.as_ref().map_err(Error::clone)?.as_deref(),
            headers: &record.to_wire_headers(spring_types.as_deref()),
            timestamp_ms: record.timestamp_ms,
        };
        Ok(self.0.send(message).await?)
    }
}
