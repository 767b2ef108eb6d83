//! Writes copies of consumed records: dead letters and replayed records.

use std::sync::OnceLock;

use keylane_client::{
    Acks, Client, Compression, Delivery, Error, ErrorKind, Message, Partitioner, Producer, ProducerSettings,
    RecordMetadata, Result,
};
use keylane_wire::BatchBuilder;

/// Brokers close the connection of a request above `socket.request.max.bytes`, 100 MiB by default.
pub(crate) const MAX_UNCOMPRESSED_BYTES: usize = 32 << 20;
/// In the order in which they are tried. Which one gives the smaller batch depends on the data.
const FALLBACK_COMPRESSIONS: &[Compression] =
    if cfg!(feature = "zstd") { &[Compression::Zstd, Compression::Gzip] } else { &[Compression::Gzip] };
const CORRUPT_MESSAGE: i16 = 2;
const INVALID_TIMESTAMP: i16 = 32;
const INVALID_RECORD: i16 = 87;

/// A producer for records that their source topic may have accepted only because they were compressed.
pub(crate) struct RecordWriter {
    client: Client,
    settings: ProducerSettings,
    producer: OnceLock<Producer>,
    compressing_producers: [OnceLock<Producer>; FALLBACK_COMPRESSIONS.len()],
}

impl RecordWriter {
    /// Overrides those of `settings` that could lose, reject or misplace a record.
    pub(crate) fn new(client: &Client, settings: ProducerSettings) -> Self {
        let settings = settings
            .with_acks(Acks::All)
            .with_max_request_bytes(usize::MAX)
            .with_partitioner(Partitioner::Sticky)
            .with_auto_create_topics(false);
        Self { client: client.clone(), settings, producer: OnceLock::new(), compressing_producers: Default::default() }
    }

    /// Appends `message` to a batch, with the configured compression.
    pub(crate) async fn send(&self, message: Message<'_>) -> Result<Delivery> {
        self.producer.get_or_init(|| Producer::with_settings(&self.client, self.settings.clone())).send(message).await
    }

    /// Waits until every earlier [`send`](Self::send) has its result, which its [`Delivery`] reports.
    pub(crate) async fn flush(&self) {
        if let Some(producer) = self.producer.get() {
            producer.flush().await.ok();
        }
    }

    /// Writes `message` and waits for the acknowledgement. If it is too large, it is written compressed, which is not
    /// ordered with respect to unacknowledged calls of [`send`](Self::send).
    pub(crate) async fn write(&self, message: Message<'_>) -> Result<RecordMetadata> {
        let mut result = Err(Error::new(ErrorKind::TooLarge, "the record is too large to write uncompressed"));
        if get_batch_size(&message) <= MAX_UNCOMPRESSED_BYTES {
            result = self.send(message).await?.await;
        }
        for (&compression, producer) in FALLBACK_COMPRESSIONS.iter().zip(&self.compressing_producers) {
            if !result.as_ref().is_err_and(|error| error.kind() == ErrorKind::TooLarge) {
                break;
            }
            let producer = producer.get_or_init(|| {
                Producer::with_settings(&self.client, self.settings.clone().with_compression(compression))
            });
            result = producer.send(message).await?.await;
        }
        result
    }
}

/// Returns the size of an uncompressed batch that holds only `message`.
pub(crate) fn get_batch_size(message: &Message<'_>) -> usize {
    BatchBuilder::new().size_after_append(0, message.key, message.value, message.headers)
}

/// Whether the topic rejected this record itself, so that a retry fails again while other records can succeed.
pub(crate) fn is_record_rejection(error: &Error) -> bool {
    error.kind() == ErrorKind::TooLarge
        || matches!(error.code(), Some(CORRUPT_MESSAGE | INVALID_TIMESTAMP | INVALID_RECORD))
}
