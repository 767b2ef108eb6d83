//! Writes batches, and rewrites the header fields that producers and brokers fill in later.

use crate::layout::{self, BATCH_HEADER_BYTES};
use crate::{Compression, Header, Marker, WireError, codec, varint};

/// The producer fields of a batch header, from which a broker detects duplicates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerInfo {
    /// The producer id.
    pub id: i64,
    /// The producer epoch.
    pub epoch: i16,
    /// The sequence number of the batch's first record.
    pub sequence: i32,
}

impl ProducerInfo {
    /// A producer that is not idempotent.
    pub const NONE: ProducerInfo = ProducerInfo { id: -1, epoch: -1, sequence: -1 };
}

/// Collects records into one batch, whose offsets start at 0.
#[derive(Clone, Debug)]
pub struct BatchBuilder {
    /// The header's bytes, zeroed until `finish`, followed by the records.
    bytes: Vec<u8>,
    record_count: i32,
    next_offset: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    flags: u8,
}

impl Default for BatchBuilder {
    fn default() -> Self {
        Self::new()
    }
}

impl BatchBuilder {
    /// An empty batch.
    pub fn new() -> Self {
        Self::with_capacity(0)
    }

    /// An empty batch that can grow to `bytes` without reallocating.
    pub fn with_capacity(bytes: usize) -> Self {
        let mut bytes = Vec::with_capacity(bytes.max(BATCH_HEADER_BYTES));
        bytes.resize(BATCH_HEADER_BYTES, 0);
        BatchBuilder { bytes, record_count: 0, next_offset: 0, base_timestamp: -1, max_timestamp: -1, flags: 0 }
    }

    /// The control batch that ends a transaction.
    pub fn marker(timestamp_ms: i64, marker: Marker) -> Self {
        let mut builder = BatchBuilder { flags: layout::TRANSACTIONAL | layout::CONTROL, ..Self::new() };
        // The value is a version and the coordinator's epoch.
        builder.append(timestamp_ms, Some(&[0, 0, 0, marker as u8]), Some(&[0; 6]), &[]);
        builder
    }

    /// Marks the batch as part of a transaction.
    pub fn transactional(mut self) -> Self {
        self.flags |= layout::TRANSACTIONAL;
        self
    }

    /// Adds a record.
    #[inline]
    pub fn append(&mut self, timestamp_ms: i64, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) {
        if self.record_count == 0 {
            self.base_timestamp = timestamp_ms;
        }
        let length = self.get_record_length(timestamp_ms, key, value, headers);
        let out = &mut self.bytes;
        out.reserve(varint::get_encoded_size(length as i64) + length);
        varint::write(out, length as i64);
        out.push(0);
        varint::write(out, timestamp_ms.wrapping_sub(self.base_timestamp));
        varint::write(out, self.next_offset.into());
        write_field(out, key);
        write_field(out, value);
        varint::write(out, headers.len() as i64);
        for &(name, value) in headers {
            write_field(out, Some(name));
            write_field(out, value);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp_ms);
        self.record_count += 1;
        self.next_offset += 1;
    }

    /// Leaves the next offset without a record, as compaction does. Brokers reject such a batch from a producer.
    pub fn skip_offset(&mut self) {
        self.next_offset += 1;
    }

    /// The batch's size before compression, header included.
    #[inline]
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// What [`size`](Self::size) would be after appending this record.
    #[inline]
    pub fn size_after_append(
        &self,
        timestamp_ms: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) -> usize {
        let length = self.get_record_length(timestamp_ms, key, value, headers);
        self.size() + varint::get_encoded_size(length as i64) + length
    }

    /// The number of appended records.
    #[inline]
    pub fn record_count(&self) -> i32 {
        self.record_count
    }

    #[inline]
    fn get_record_length(
        &self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) -> usize {
        let timestamp_delta = if self.record_count == 0 { 0 } else { timestamp.wrapping_sub(self.base_timestamp) };
        let varint_sizes =
            [timestamp_delta, self.next_offset.into(), headers.len() as i64].map(varint::get_encoded_size);
        let headers = headers.iter().map(|&(name, value)| get_field_size(Some(name)) + get_field_size(value));
        1 + varint_sizes.iter().sum::<usize>() + get_field_size(key) + get_field_size(value) + headers.sum::<usize>()
    }

    /// Compresses the records and completes the header.
    pub fn finish(self, producer: ProducerInfo, compression: Compression) -> Result<Vec<u8>, WireError> {
        let mut batch = self.bytes;
        if compression != Compression::None {
            let uncompressed = std::mem::replace(&mut batch, vec![0; BATCH_HEADER_BYTES]);
            codec::compress(compression, &uncompressed[BATCH_HEADER_BYTES..], &mut batch)?;
        }
        let length = i32::try_from(batch.len() - layout::LEADER_EPOCH)
            .map_err(|_| WireError::TooLarge { limit: i32::MAX as usize })?;
        set_log_position(&mut batch, 0, -1);
        write_header_field(&mut batch, layout::LENGTH, length.to_be_bytes());
        batch[layout::MAGIC] = layout::FORMAT_VERSION;
        batch[layout::FLAGS] = self.flags | compression as u8;
        write_header_field(&mut batch, layout::LAST_OFFSET_DELTA, (self.next_offset - 1).max(0).to_be_bytes());
        write_header_field(&mut batch, layout::BASE_TIMESTAMP, self.base_timestamp.to_be_bytes());
        write_header_field(&mut batch, layout::MAX_TIMESTAMP, self.max_timestamp.to_be_bytes());
        write_header_field(&mut batch, layout::RECORD_COUNT, self.record_count.to_be_bytes());
        set_producer(&mut batch, producer);
        Ok(batch)
    }
}

/// Sets the base offset and the leader epoch of one complete `batch`. The CRC does not cover these fields.
///
/// # Panics
/// If `batch` is shorter than a header, as do the other setters.
pub fn set_log_position(batch: &mut [u8], base_offset: i64, leader_epoch: i32) {
    write_header_field(batch, layout::BASE_OFFSET, base_offset.to_be_bytes());
    write_header_field(batch, layout::LEADER_EPOCH, leader_epoch.to_be_bytes());
}

/// Replaces the producer fields of one complete `batch`, and recomputes its CRC.
pub fn set_producer(batch: &mut [u8], producer: ProducerInfo) {
    write_header_field(batch, layout::PRODUCER_ID, producer.id.to_be_bytes());
    write_header_field(batch, layout::PRODUCER_EPOCH, producer.epoch.to_be_bytes());
    write_header_field(batch, layout::BASE_SEQUENCE, producer.sequence.to_be_bytes());
    update_crc(batch);
}

/// Marks one complete `batch` as `LogAppendTime` with `timestamp_ms`, and recomputes its CRC.
pub fn set_log_append_time(batch: &mut [u8], timestamp_ms: i64) {
    batch[layout::FLAGS] |= layout::LOG_APPEND_TIME;
    write_header_field(batch, layout::MAX_TIMESTAMP, timestamp_ms.to_be_bytes());
    update_crc(batch);
}

fn update_crc(batch: &mut [u8]) {
    write_header_field(batch, layout::CRC, layout::compute_crc(batch).to_be_bytes());
}

fn write_header_field<const SIZE: usize>(batch: &mut [u8], position: usize, field: [u8; SIZE]) {
    batch[position..position + SIZE].copy_from_slice(&field);
}

#[inline]
fn get_field_size(field: Option<&[u8]>) -> usize {
    field.map_or(1, |bytes| varint::get_encoded_size(bytes.len() as i64) + bytes.len())
}

#[inline]
fn write_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    varint::write(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(field.unwrap_or_default());
}
