//! A producer batch: first open for appends, then sealed for sending.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use keylane_wire::{BatchBuilder, Compression, ProducerInfo, RecordView, batches, set_producer};
use tokio::time::Instant;

use super::compression::{encode_batch, spawn_compression};
use super::delivery::Promise;
use crate::{BoxFuture, Result};

/// A batch that still accepts records.
pub(super) struct OpenBatch {
    pub(super) builder: BatchBuilder,
    pub(super) promise: Promise,
    pub(super) serial: u64,
    pub(super) created_at: Instant,
}

/// A batch's share of `buffer.memory`. The parts of a split batch share it, and the last one to complete releases it.
pub(super) struct BufferReservation {
    pub(super) serial: u64,
    pub(super) bytes: usize,
}

/// A sealed batch. Every retry sends the same bytes, unless the broker has rejected its producer id, epoch or sequence.
pub(super) struct Batch {
    payload: Payload,
    pub(super) record_count: i32,
    pub(super) stamp: ProducerInfo,
    pub(super) created_at: Instant,
    pub(super) promise: Promise,
    pub(super) reservation: Arc<BufferReservation>,
}

enum Payload {
    /// The batch has never been sent.
    Records(BatchBuilder),
    /// Only an in-flight batch is in this state, so its stamp cannot change meanwhile.
    Compressing(BoxFuture<'static, Result<Bytes>>),
    /// The bytes to send, or the codec's error.
    Encoded(Result<Bytes>),
}

impl OpenBatch {
    pub(super) fn create_reservation(&self) -> Arc<BufferReservation> {
        Arc::new(BufferReservation { serial: self.serial, bytes: self.builder.size() })
    }

    /// Ends its appends. [`Batch::start_encoding`] must be called before it is sent.
    pub(super) fn seal(self, stamp: ProducerInfo) -> Batch {
        let (reservation, record_count) = (self.create_reservation(), self.builder.record_count());
        let Self { builder, promise, created_at, .. } = self;
        Batch { payload: Payload::Records(builder), record_count, stamp, created_at, promise, reservation }
    }
}

impl Batch {
    /// Its size on the wire, or before compression if it is not encoded yet.
    pub(super) fn get_size(&self) -> usize {
        match &self.payload {
            Payload::Records(builder) => builder.size(),
            Payload::Encoded(Ok(bytes)) => bytes.len(),
            Payload::Compressing(_) | Payload::Encoded(Err(_)) => self.reservation.bytes,
        }
    }

    /// Encodes it, unless that was done for an earlier attempt. Only compression leaves the calling thread.
    pub(super) fn start_encoding(&mut self, compression: Compression) {
        let Payload::Records(builder) = &mut self.payload else { return };
        let builder = std::mem::take(builder);
        self.payload = if compression == Compression::None {
            Payload::Encoded(encode_batch(builder, self.stamp, compression))
        } else {
            Payload::Compressing(spawn_compression(builder, self.stamp, compression))
        };
    }

    /// Ready with the bytes to send, once [`start_encoding`](Self::start_encoding) has finished. It can be polled again.
    pub(super) fn poll_encoded(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes>> {
        match &mut self.payload {
            Payload::Records(_) => unreachable!("the sender starts encoding a batch before it queues it"),
            Payload::Compressing(compression) => {
                let result = ready!(compression.poll_unpin(context));
                self.payload = Payload::Encoded(result.clone());
                Poll::Ready(result)
            }
            Payload::Encoded(result) => Poll::Ready(result.clone()),
        }
    }

    pub(super) fn set_stamp(&mut self, stamp: ProducerInfo) {
        self.stamp = stamp;
        if let Payload::Encoded(Ok(bytes)) = &mut self.payload {
            let mut patched = Vec::from(std::mem::take(bytes));
            set_producer(&mut patched, stamp);
            *bytes = patched.into();
        }
    }

    /// Splits a batch that was sent into two with the same records and sequence numbers. Returns `self` if it has only
    /// one record.
    pub(super) fn split(self) -> Result<[Self; 2], Box<Self>> {
        let split_index = self.record_count / 2;
        let Some([first, second]) = self.split_records(split_index) else { return Err(Box::new(self)) };
        let Self { stamp, created_at, promise, reservation, .. } = self;
        let [first_promise, second_promise] = promise.split(split_index);
        let make_half = |builder: BatchBuilder, stamp, promise| Self {
            record_count: builder.record_count(),
            payload: Payload::Records(builder),
            stamp,
            created_at,
            promise,
            reservation: reservation.clone(),
        };
        Ok([
            make_half(first, stamp, first_promise),
            make_half(second, advance_sequence(stamp, split_index), second_promise),
        ])
    }

    fn split_records(&self, split_index: i32) -> Option<[BatchBuilder; 2]> {
        let Payload::Encoded(Ok(bytes)) = &self.payload else { return None };
        if split_index == 0 {
            return None;
        }
        let (buffer, records) = batches(bytes).next()?.ok()?.decode().ok()?;
        let rebuild = |records: &[RecordView]| {
            let mut builder = BatchBuilder::new();
            for record in records {
                let headers: Vec<_> = record.headers(&buffer).collect();
                builder.append(record.timestamp_ms, record.key(&buffer), record.value(&buffer), &headers);
            }
            builder
        };
        let (first, second) = records.split_at(split_index as usize);
        Some([rebuild(first), rebuild(second)])
    }
}

/// The stamp of the batch that follows `record_count` records. Sequences wrap from `i32::MAX` to 0.
pub(super) fn advance_sequence(stamp: ProducerInfo, record_count: i32) -> ProducerInfo {
    if stamp == ProducerInfo::NONE {
        return stamp;
    }
    ProducerInfo { sequence: stamp.sequence.wrapping_add(record_count) & i32::MAX, ..stamp }
}
