//! Fetched batches and their decoding, which runs on the consumer's thread.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::{Buf, Bytes};
use keylane_core::TopicPartition;
use keylane_wire::{BATCH_HEADER_BYTES, Batch, Compression, MAX_DECOMPRESSED_BYTES, RecordView, WireError, batches};

use super::BufferPool;
use super::aborted::AbortedTransactions;
use super::budget::BudgetPermit;
use crate::{Error, ErrorKind, Result};

/// Small batches are decoded together up to this size, to amortize the consumer's per-batch costs.
const MAX_GROUP_BYTES: usize = 64 << 10;
/// The compression ratio that is assumed until one has been measured.
const DEFAULT_COMPRESSION_RATIO: usize = 4;

/// A log's start offset, and its end offset for the isolation level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct LogRange {
    pub(super) log_start_offset: i64,
    pub(super) end_offset: i64,
}

/// The state that decoding needs, shared by all fetches of one cursor. The atomics are only size estimates.
pub(super) struct BatchDecoder {
    pub(super) partition: TopicPartition,
    pool: BufferPool,
    check_crcs: bool,
    /// The compression ratio of recent batches, in sixteenths. Most codecs do not store the decompressed size.
    ratio_sixteenths: AtomicUsize,
    /// The decompressed size of recent batches.
    decompressed_bytes: AtomicUsize,
}

impl BatchDecoder {
    pub(super) fn new(partition: TopicPartition, pool: BufferPool, check_crcs: bool) -> Self {
        let (ratio_sixteenths, decompressed_bytes) =
            (AtomicUsize::new(DEFAULT_COMPRESSION_RATIO * 16), AtomicUsize::new(0));
        BatchDecoder { partition, pool, check_crcs, ratio_sixteenths, decompressed_bytes }
    }

    pub(super) fn make_decode_error(&self, offset: i64, error: &WireError) -> Error {
        let kind = match error {
            WireError::Corrupt(_) => ErrorKind::Corrupt,
            WireError::TooLarge { .. } => ErrorKind::TooLarge,
            _ => ErrorKind::Unsupported,
        };
        Error::new(kind, format!("cannot read {} at offset {offset}: {error}", self.partition))
            .with_partition(&self.partition)
    }

    /// An estimate of the decompressed size of `compressed_bytes`, with some headroom.
    fn estimate_decompressed_size(&self, compressed_bytes: usize) -> usize {
        let estimate = compressed_bytes.saturating_mul(self.ratio_sixteenths.load(Ordering::Relaxed)) / 16;
        // After one batch with a ratio of 1,000, the ratio alone would allocate 1,000 times the next batch's size.
        let upper_bound =
            (2 * self.decompressed_bytes.load(Ordering::Relaxed)).max(compressed_bytes * DEFAULT_COMPRESSION_RATIO);
        let estimate = estimate.min(upper_bound.max(MAX_GROUP_BYTES));
        (estimate + estimate / 8 + 64).min(MAX_DECOMPRESSED_BYTES)
    }

    /// An estimate that is too low costs a second decompression, so it rises immediately and decays by half.
    fn record_decompressed_size(&self, compressed_bytes: usize, decompressed_bytes: usize) {
        let ratio_sixteenths = decompressed_bytes.saturating_mul(16).div_ceil(compressed_bytes.max(1));
        for (estimate, observed) in
            [(&self.ratio_sixteenths, ratio_sixteenths), (&self.decompressed_bytes, decompressed_bytes)]
        {
            estimate.store(observed.max(observed.midpoint(estimate.load(Ordering::Relaxed))), Ordering::Relaxed);
        }
    }
}

/// Complete batches of one partition, not yet verified or parsed. Dropping it returns its bytes to the fetch budget.
pub struct CompletedFetch {
    pub(super) decoder: Arc<BatchDecoder>,
    pub(super) permit: BudgetPermit,
    pub(super) aborted: AbortedTransactions,
    pub(super) log_range: LogRange,
    /// Every record below this offset has been decoded, or was not requested.
    pub(super) decoded_offset: i64,
    pub(super) next_offset: i64,
    pub(super) remaining_bytes: usize,
}

/// The result of [`CompletedFetch::decode_next`].
#[derive(Clone, Debug)]
pub struct DecodedBatch {
    /// The buffer that the record views index. It may be a slice of a whole response, which it then keeps in memory.
    pub buffer: Bytes,
    /// Every offset below this has now been returned, or holds no record for the consumer.
    pub next_offset: i64,
    /// The epoch of the leader that wrote these batches, or -1.
    pub leader_epoch: i32,
    /// Whether the timestamps are the broker's rather than the producer's.
    pub log_append_time: bool,
    /// Under `LogAppendTime`, the offset and producer's timestamp of each record with headers, in order.
    pub(crate) create_times: Vec<(i64, i64)>,
}

impl DecodedBatch {
    /// Returns the producer's timestamp of `record`. Under `LogAppendTime` it is known only for a record with headers,
    /// and only if the stored timestamp differs from the broker's, with which compaction overwrites it.
    pub fn get_create_time_ms(&self, record: &RecordView) -> Option<i64> {
        if !self.log_append_time {
            return Some(record.timestamp_ms);
        }
        let index = self.create_times.binary_search_by_key(&record.offset, |&(offset, _)| offset).ok()?;
        Some(self.create_times[index].1).filter(|&create_time_ms| create_time_ms != record.timestamp_ms)
    }
}

impl CompletedFetch {
    /// The last stable offset or the high watermark, by isolation level.
    pub fn end_offset(&self) -> i64 {
        self.log_range.end_offset
    }

    /// The log start offset.
    pub fn log_start_offset(&self) -> i64 {
        self.log_range.log_start_offset
    }

    /// The offset below which every record has been decoded, or was not requested.
    pub fn decoded_offset(&self) -> i64 {
        self.decoded_offset
    }

    /// The offset after its last batch, where the cursor's next data begins.
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The fetched size of the batches that are not decoded yet.
    pub fn remaining_bytes(&self) -> usize {
        self.remaining_bytes
    }

    /// Whether every batch has been decoded.
    pub fn is_exhausted(&self) -> bool {
        self.remaining_bytes == 0
    }

    /// Verifies, decompresses and parses the next batch, or several small ones, and appends their records to `records`.
    ///
    /// Control records, aborted records and records below the fetch offset are omitted, so it may append none. The
    /// records before a corrupt batch are returned first; every later call fails.
    pub fn decode_next(&mut self, records: &mut Vec<RecordView>) -> Result<DecodedBatch> {
        let data = self.permit.data().lock().clone();
        let mut group = BatchGroup::default();
        let result = self.decode_group(&data, &mut group, records);
        if let (Err(error), 0) = (&result, group.read_bytes) {
            return Err(self.decoder.make_decode_error(self.decoded_offset, error));
        }
        self.permit.data().lock().advance(group.read_bytes);
        self.remaining_bytes -= group.read_bytes;
        let (leader_epoch, log_append_time) = group.kind.unwrap_or((-1, false));
        let buffer = match group.decompressed {
            Some(decompressed) => decompressed.freeze(&self.decoder.pool),
            None => data.slice(..group.read_bytes),
        };
        Ok(DecodedBatch {
            buffer,
            next_offset: self.decoded_offset,
            leader_epoch,
            log_append_time,
            create_times: group.create_times,
        })
    }

    fn decode_group(
        &mut self,
        data: &[u8],
        group: &mut BatchGroup,
        records: &mut Vec<RecordView>,
    ) -> Result<(), WireError> {
        for batch in batches(data) {
            let batch = batch?;
            if !group.try_admit(&batch, &self.decoder) {
                break;
            }
            if self.decoder.check_crcs {
                batch.verify_crc()?;
            }
            if !self.aborted.should_skip(&batch)? && batch.next_offset() > self.decoded_offset {
                let (buffer, range) = if batch.compression() == Compression::None {
                    group.has_uncompressed_records = true;
                    (data, group.read_bytes + BATCH_HEADER_BYTES..group.read_bytes + batch.bytes().len())
                } else {
                    let unread_bytes = data.len() - group.read_bytes;
                    let decompressed = group
                        .decompressed
                        .get_or_insert_with(|| DecompressionBuffer::new(&batch, unread_bytes, &self.decoder));
                    let start = decompressed.used_bytes;
                    decompressed.append(&batch, &self.decoder)?;
                    (&decompressed.buffer[..], start..decompressed.used_bytes)
                };
                let first_index = records.len();
                batch.parse_records_as_produced(buffer, range, self.decoded_offset, records)?;
                if batch.is_log_append_time() {
                    let with_headers = records[first_index..].iter().filter(|record| record.headers(buffer).len() > 0);
                    group.create_times.extend(with_headers.map(|record| (record.offset, record.timestamp_ms)));
                    batch.apply_log_append_time(&mut records[first_index..]);
                }
            }
            group.read_bytes += batch.bytes().len();
            self.decoded_offset = self.decoded_offset.max(batch.next_offset());
        }
        Ok(())
    }
}

impl fmt::Debug for CompletedFetch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "CompletedFetch({}, {}..{})", self.decoder.partition, self.decoded_offset, self.next_offset)
    }
}

/// The batches that one call decodes. Their records are in one buffer: the fetched bytes, or `decompressed`.
#[derive(Default)]
struct BatchGroup {
    /// The leader epoch and timestamp type that they share.
    kind: Option<(i32, bool)>,
    read_bytes: usize,
    has_uncompressed_records: bool,
    decompressed: Option<DecompressionBuffer>,
    create_times: Vec<(i64, i64)>,
}

impl BatchGroup {
    #[inline]
    fn try_admit(&mut self, batch: &Batch<'_>, decoder: &BatchDecoder) -> bool {
        let kind = (batch.leader_epoch(), batch.is_log_append_time());
        let Some(shared_kind) = self.kind else {
            self.kind = Some(kind);
            return true;
        };
        let fits = match (&self.decompressed, batch.compression()) {
            (None, Compression::None) => true,
            (None, _) => !self.has_uncompressed_records,
            (Some(_), Compression::None) => batch.is_control(),
            (Some(decompressed), _) => {
                decompressed.used_bytes + decoder.estimate_decompressed_size(batch.payload().len())
                    <= decompressed.capacity()
            }
        };
        fits && kind == shared_kind && self.read_bytes + batch.bytes().len() <= MAX_GROUP_BYTES
    }
}

/// A pooled buffer, initialised to its capacity, whose first `used_bytes` hold decompressed records.
struct DecompressionBuffer {
    buffer: Vec<u8>,
    used_bytes: usize,
}

impl DecompressionBuffer {
    fn new(first: &Batch<'_>, unread_bytes: usize, decoder: &BatchDecoder) -> Self {
        let first_batch_bytes = decoder.estimate_decompressed_size(first.payload().len());
        let capacity = if first_batch_bytes > MAX_GROUP_BYTES / 2 {
            first_batch_bytes
        } else {
            decoder.estimate_decompressed_size(unread_bytes).min(MAX_GROUP_BYTES)
        };
        DecompressionBuffer { buffer: Self::allocate_initialised(capacity, decoder), used_bytes: 0 }
    }

    fn allocate_initialised(capacity: usize, decoder: &BatchDecoder) -> Vec<u8> {
        let mut buffer = decoder.pool.allocate(capacity);
        buffer.resize(buffer.capacity().min(MAX_DECOMPRESSED_BYTES), 0);
        buffer
    }

    fn capacity(&self) -> usize {
        self.buffer.len()
    }

    fn append(&mut self, batch: &Batch<'_>, decoder: &BatchDecoder) -> Result<(), WireError> {
        let size = loop {
            match batch.decompress_to_slice(&mut self.buffer[self.used_bytes..]) {
                Err(WireError::TooLarge { .. }) if self.capacity() < MAX_DECOMPRESSED_BYTES => {
                    let mut larger =
                        Self::allocate_initialised((self.capacity() * 2).min(MAX_DECOMPRESSED_BYTES), decoder);
                    larger[..self.used_bytes].copy_from_slice(&self.buffer[..self.used_bytes]);
                    decoder.pool.recycle(std::mem::replace(&mut self.buffer, larger));
                }
                result => break result?,
            }
        };
        self.used_bytes += size;
        decoder.record_decompressed_size(batch.payload().len(), size);
        Ok(())
    }

    /// A mostly empty buffer would count in full against the memory budget, so its contents are copied out.
    fn freeze(self, pool: &BufferPool) -> Bytes {
        if self.used_bytes >= self.capacity() / 2 {
            return pool.freeze(self.buffer).slice(..self.used_bytes);
        }
        let copy = pool.copy(&self.buffer[..self.used_bytes]);
        pool.recycle(self.buffer);
        copy
    }
}
