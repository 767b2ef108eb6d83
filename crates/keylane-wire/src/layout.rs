//! The byte offset of each field in a batch header. All fields are big-endian.

pub(crate) const BASE_OFFSET: usize = 0;
pub(crate) const LENGTH: usize = 8;
/// The length field counts the bytes from here on.
pub(crate) const LEADER_EPOCH: usize = 12;
pub(crate) const MAGIC: usize = 16;
pub(crate) const CRC: usize = 17;
/// The checksum covers the bytes from here on.
pub(crate) const ATTRIBUTES: usize = 21;
pub(crate) const LAST_OFFSET_DELTA: usize = 23;
pub(crate) const BASE_TIMESTAMP: usize = 27;
pub(crate) const MAX_TIMESTAMP: usize = 35;
pub(crate) const PRODUCER_ID: usize = 43;
pub(crate) const PRODUCER_EPOCH: usize = 51;
pub(crate) const BASE_SEQUENCE: usize = 53;
pub(crate) const RECORD_COUNT: usize = 57;
/// The size of a batch without its records.
pub const BATCH_HEADER_BYTES: usize = 61;

pub(crate) const FORMAT_VERSION: u8 = 2;

/// Every attribute that is in use is in the second of the field's two bytes.
pub(crate) const FLAGS: usize = ATTRIBUTES + 1;
pub(crate) const CODEC_MASK: u8 = 0x07;
pub(crate) const LOG_APPEND_TIME: u8 = 0x08;
pub(crate) const TRANSACTIONAL: u8 = 0x10;
pub(crate) const CONTROL: u8 = 0x20;

/// Computes the CRC-32C of a complete `batch`.
#[inline]
pub(crate) fn compute_crc(batch: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(&batch[ATTRIBUTES..])
}
