//! Validates produced batches, stores them with their offsets, and rewrites them for compaction.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use keylane_wire::{Batch, BatchBuilder, ProducerInfo, RecordView, WireError};

use crate::error::RequestError;
use crate::producers::Sequence;

/// The memory overhead of a batch: its entries in the log and in its producer's history.
const OVERHEAD_BYTES: usize = 256;

/// Returns the bytes that `batch` counts against the memory limit.
pub(crate) fn get_memory_bytes(batch: &[u8]) -> usize {
    batch.len() + OVERHEAD_BYTES
}

pub(crate) fn get_sequence(batch: &Batch<'_>) -> Option<Sequence> {
    (batch.producer_id() >= 0).then(|| Sequence {
        producer_id: batch.producer_id(),
        epoch: batch.producer_epoch(),
        first: batch.base_sequence(),
        count: batch.record_count(),
    })
}

/// Parses and validates `records`, the data of one partition in a Produce request, which must be exactly one batch.
pub(crate) fn validate_produced(records: &[u8]) -> Result<Batch<'_>, RequestError> {
    let make_invalid_error = |message| RequestError::new(ResponseError::InvalidRecord, message);
    let mut batches = keylane_wire::batches(records);
    let batch = batches
        .next()
        .ok_or_else(|| make_invalid_error("a Produce request needs one complete batch for each partition"))?
        .map_err(convert_wire_error)?;
    if !batches.remainder().is_empty() {
        return Err(make_invalid_error("a Produce request may hold only one batch for each partition"));
    }
    if batch.is_control() || batch.is_transactional() {
        return Err(make_invalid_error("the embedded broker has no transactions"));
    }
    if batch.producer_id() >= 0 && batch.base_sequence() < 0 {
        return Err(make_invalid_error("a batch with a producer id needs a sequence number"));
    }
    let (_, records) = batch.decode().map_err(convert_wire_error)?;
    if !records.iter().map(|record| record.offset).eq(batch.base_offset()..batch.next_offset()) {
        return Err(make_invalid_error("a batch needs one record for each of its offsets"));
    }
    Ok(batch)
}

fn convert_wire_error(error: WireError) -> RequestError {
    let code = match error {
        WireError::UnsupportedFormat(_) => ResponseError::InvalidRecord,
        WireError::TooLarge { .. } => ResponseError::MessageTooLarge,
        WireError::CodecDisabled(_) => ResponseError::UnsupportedCompressionType,
        _ => ResponseError::CorruptMessage,
    };
    RequestError::new(code, error.to_string())
}

#[derive(Debug, Clone)]
pub(crate) struct StoredBatch {
    pub(crate) bytes: Bytes,
    pub(crate) base_offset: i64,
    pub(crate) next_offset: i64,
    pub(crate) max_timestamp_ms: i64,
}

impl StoredBatch {
    pub(crate) fn new(batch: &Batch<'_>, base_offset: i64, leader_epoch: i32) -> Self {
        let mut bytes = batch.bytes().to_vec();
        keylane_wire::set_log_position(&mut bytes, base_offset, leader_epoch);
        let next_offset = base_offset + (batch.next_offset() - batch.base_offset());
        Self { bytes: bytes.into(), base_offset, next_offset, max_timestamp_ms: batch.max_timestamp() }
    }

    fn parse_batch(&self) -> Result<Batch<'_>, WireError> {
        keylane_wire::batches(&self.bytes).next().unwrap_or(Err(WireError::Corrupt("it is truncated")))
    }

    /// Returns the decompressed records, and views into them.
    pub(crate) fn decode(&self) -> Result<(Vec<u8>, Vec<RecordView>), WireError> {
        self.parse_batch()?.decode()
    }

    /// Returns a batch with the same offset range and only the records whose key and offset satisfy `keep`. Returns
    /// `None` if no record does.
    pub(crate) fn retain(&self, keep: impl Fn(Option<&[u8]>, i64) -> bool) -> Result<Option<Self>, WireError> {
        let batch = self.parse_batch()?;
        let (buffer, mut records) = batch.decode()?;
        records.retain(|record| keep(record.key(&buffer), record.offset));
        if batch.is_control() || records.len() == batch.record_count() as usize {
            return Ok(Some(self.clone()));
        }
        let Some(max_timestamp_ms) = records.iter().map(|record| record.timestamp_ms).max() else { return Ok(None) };
        let (mut builder, mut records) = (BatchBuilder::new(), records.into_iter().peekable());
        for offset in self.base_offset..self.next_offset {
            match records.next_if(|record| record.offset == offset) {
                Some(record) => {
                    let headers: Vec<_> = record.headers(&buffer).collect();
                    builder.append(record.timestamp_ms, record.key(&buffer), record.value(&buffer), &headers);
                }
                None => builder.skip_offset(),
            }
        }
        let producer =
            ProducerInfo { id: batch.producer_id(), epoch: batch.producer_epoch(), sequence: batch.base_sequence() };
        let mut bytes = builder.finish(producer, batch.compression())?;
        keylane_wire::set_log_position(&mut bytes, self.base_offset, batch.leader_epoch());
        Ok(Some(Self { bytes: bytes.into(), max_timestamp_ms, ..*self }))
    }
}
