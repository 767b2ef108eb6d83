//! Splits log bytes into batches, parses their headers and decompresses their payloads.

use crate::layout::{self, BATCH_HEADER_BYTES};
use crate::{Compression, WireError, codec};

/// The maximum decompressed size of one batch: 256 MiB. It bounds the memory that a decompression bomb can take.
pub const MAX_DECOMPRESSED_BYTES: usize = 256 << 20;

/// The minimum value of the length field in any format, that of an empty v0 message.
const MIN_LENGTH: usize = 14;

/// Iterates over the complete batches in `data`. A truncated last batch is normal in a Fetch response, and ends the
/// iteration.
#[inline]
pub fn batches(data: &[u8]) -> Batches<'_> {
    Batches { remainder: data }
}

/// Returns the total size of the batch at the start of `data`, or `None` if `data` ends before the end of its length
/// field.
#[inline]
pub fn read_batch_size(data: &[u8]) -> Option<usize> {
    let length = i32::from_be_bytes(*data.get(layout::LENGTH..)?.first_chunk()?);
    Some(layout::LEADER_EPOCH + length.max(0) as usize)
}

/// The iterator returned by [`batches`]. It ends after its first error.
#[derive(Clone, Debug)]
pub struct Batches<'a> {
    remainder: &'a [u8],
}

impl<'a> Batches<'a> {
    /// The bytes not yet returned: once the iteration has ended without an error, the truncated last batch.
    #[inline]
    pub fn remainder(&self) -> &'a [u8] {
        self.remainder
    }
}

impl<'a> Iterator for Batches<'a> {
    type Item = Result<Batch<'a>, WireError>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let size = read_batch_size(self.remainder)?;
        let (bytes, rest) = self.remainder.split_at_checked(size)?;
        let batch = Batch::parse(bytes);
        self.remainder = if batch.is_ok() { rest } else { &[] };
        Some(batch)
    }
}

/// The type of a transaction marker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Marker {
    /// The transaction was aborted: `read_committed` consumers skip its records.
    Abort = 0,
    /// The transaction was committed.
    Commit = 1,
}

/// One complete batch with a valid header. [`verify_crc`](Self::verify_crc) checks its CRC.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    header: &'a [u8; BATCH_HEADER_BYTES],
    bytes: &'a [u8],
    compression: Compression,
}

impl<'a> Batch<'a> {
    #[inline]
    fn parse(bytes: &'a [u8]) -> Result<Self, WireError> {
        const TOO_SHORT: WireError = WireError::Corrupt("it is shorter than its header");
        if bytes.len() < layout::LEADER_EPOCH + MIN_LENGTH {
            return Err(TOO_SHORT);
        }
        match bytes[layout::MAGIC] {
            layout::FORMAT_VERSION => {}
            version @ (0 | 1) => return Err(WireError::UnsupportedFormat(version)),
            _ => return Err(WireError::Corrupt("its format version is unknown")),
        }
        let header: &[u8; BATCH_HEADER_BYTES] = bytes.first_chunk().ok_or(TOO_SHORT)?;
        let compression = Compression::from_code(header[layout::FLAGS] & layout::CODEC_MASK)
            .ok_or(WireError::Corrupt("its compression codec is unknown"))?;
        let batch = Batch { header, bytes, compression };
        let offset_count = i64::from(batch.last_offset_delta()) + 1;
        if batch.base_offset() < 0 || offset_count < 1 || batch.base_offset().checked_add(offset_count).is_none() {
            return Err(WireError::Corrupt("its offsets are out of range"));
        }
        if batch.record_count() < 0 {
            return Err(WireError::Corrupt("its record count is negative"));
        }
        Ok(batch)
    }

    #[inline(always)]
    fn read_field<const SIZE: usize>(&self, position: usize) -> [u8; SIZE] {
        let mut field = [0; SIZE];
        field.copy_from_slice(&self.header[position..position + SIZE]);
        field
    }

    #[inline]
    fn last_offset_delta(&self) -> i32 {
        i32::from_be_bytes(self.read_field(layout::LAST_OFFSET_DELTA))
    }

    /// The first offset that it covers. Compaction may have removed that record.
    #[inline]
    pub fn base_offset(&self) -> i64 {
        i64::from_be_bytes(self.read_field(layout::BASE_OFFSET))
    }

    /// The last offset that it covers. Compaction may have removed that record.
    #[inline]
    pub fn last_offset(&self) -> i64 {
        self.base_offset() + i64::from(self.last_offset_delta())
    }

    /// The offset to fetch after this batch.
    #[inline]
    pub fn next_offset(&self) -> i64 {
        self.last_offset() + 1
    }

    /// The epoch of the leader that appended it, or -1.
    #[inline]
    pub fn leader_epoch(&self) -> i32 {
        i32::from_be_bytes(self.read_field(layout::LEADER_EPOCH))
    }

    /// The record count in its header, which is never negative.
    #[inline]
    pub fn record_count(&self) -> i32 {
        i32::from_be_bytes(self.read_field(layout::RECORD_COUNT))
    }

    /// The codec of its records.
    #[inline]
    pub fn compression(&self) -> Compression {
        self.compression
    }

    /// Whether it is a control batch, such as a transaction marker.
    #[inline]
    pub fn is_control(&self) -> bool {
        self.header[layout::FLAGS] & layout::CONTROL != 0
    }

    /// Whether it was written inside a transaction.
    #[inline]
    pub fn is_transactional(&self) -> bool {
        self.header[layout::FLAGS] & layout::TRANSACTIONAL != 0
    }

    /// Whether its timestamps are the broker's rather than the producer's.
    #[inline]
    pub fn is_log_append_time(&self) -> bool {
        self.header[layout::FLAGS] & layout::LOG_APPEND_TIME != 0
    }

    /// The idempotent producer that wrote it, or -1.
    #[inline]
    pub fn producer_id(&self) -> i64 {
        i64::from_be_bytes(self.read_field(layout::PRODUCER_ID))
    }

    /// That producer's epoch, or -1.
    #[inline]
    pub fn producer_epoch(&self) -> i16 {
        i16::from_be_bytes(self.read_field(layout::PRODUCER_EPOCH))
    }

    /// That producer's sequence number for the first record, or -1.
    #[inline]
    pub fn base_sequence(&self) -> i32 {
        i32::from_be_bytes(self.read_field(layout::BASE_SEQUENCE))
    }

    #[inline]
    pub(crate) fn base_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.read_field(layout::BASE_TIMESTAMP))
    }

    /// The latest timestamp of its records, in milliseconds.
    #[inline]
    pub fn max_timestamp(&self) -> i64 {
        i64::from_be_bytes(self.read_field(layout::MAX_TIMESTAMP))
    }

    /// The whole batch, header included.
    #[inline]
    pub fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// The stored bytes of the records, which may be compressed.
    #[inline]
    pub fn payload(&self) -> &'a [u8] {
        &self.bytes[BATCH_HEADER_BYTES..]
    }

    /// The CRC-32C in its header.
    #[inline]
    pub fn crc(&self) -> u32 {
        u32::from_be_bytes(self.read_field(layout::CRC))
    }

    /// Checks the CRC-32C.
    #[inline]
    pub fn verify_crc(&self) -> Result<(), WireError> {
        if layout::compute_crc(self.bytes) == self.crc() {
            Ok(())
        } else {
            Err(WireError::Corrupt("its checksum does not match"))
        }
    }

    /// Decompresses the records into the start of `out` and returns their size.
    ///
    /// [`WireError::TooLarge`] means that `out` is too short. Nothing is allocated except the codec's reused context.
    pub fn decompress_to_slice(&self, out: &mut [u8]) -> Result<usize, WireError> {
        codec::decompress(self.compression, self.payload(), out)
    }

    /// Appends the decompressed records to `out`. If they exceed `limit` bytes, it fails and leaves `out` unchanged.
    pub fn decompress_into_vec(&self, out: &mut Vec<u8>, limit: usize) -> Result<(), WireError> {
        let start = out.len();
        let expected_ratio = if self.compression == Compression::None { 1 } else { 4 };
        let mut capacity = (self.payload().len() * expected_ratio).min(limit);
        loop {
            out.resize(start + capacity, 0);
            let result = self.decompress_to_slice(&mut out[start..]);
            if capacity < limit && matches!(result, Err(WireError::TooLarge { .. })) {
                capacity = capacity.saturating_mul(4).clamp(1, limit);
                continue;
            }
            out.truncate(start + result.as_ref().unwrap_or(&0));
            return result.map(drop);
        }
    }
}
