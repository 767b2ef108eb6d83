//! The widths of the map's fields, and the upper bound on its encoded length that the scheduler checks before it admits
//! a record.

/// The colon is not a base64 character, which keeps other frameworks from parsing the map as their own.
pub(super) const PREFIX: &str = "kl1:";

pub(super) const WIDTH_BITS: u32 = 6;
pub(super) const TAG_BITS: u32 = 2;
pub(super) const ATTEMPTS_BITS: u32 = 12;
pub(super) const COUNT_BITS: u32 = 16;
pub(super) const CHECKSUM_BYTES: usize = 4;

/// Offset, fingerprint, epoch, order, two widths, two counts, padding and checksum.
const FIXED_BITS: u64 =
    (64 + 64 + 32 + TAG_BITS + 2 * WIDTH_BITS + 2 * COUNT_BITS + 7 + 8 * CHECKSUM_BYTES as u32) as u64;

/// The quantities that determine a map's encoded length. Finishing a record increases none of them, nor `bits`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    /// From the committed offset to the frontier.
    pub span: u64,
    pub entries: u64,
    pub listed: u64,
    /// From the lowest listed offset to the frontier.
    pub listed_span: u64,
}

impl Shape {
    /// Returns an upper bound on the encoded length of any map with this shape.
    pub(crate) fn bits(self) -> u64 {
        let list_bits =
            count_rice_bits(self.listed, self.listed_span, choose_rice_parameter(self.listed, self.listed_span));
        FIXED_BITS + 3 * u64::from(get_bit_width(self.span)) + self.entries * self.entry_bits() + list_bits
    }

    pub(crate) fn entry_bits(self) -> u64 {
        u64::from(TAG_BITS + 64 + get_bit_width(self.span) + ATTEMPTS_BITS)
    }
}

/// Returns the number of payload bits that fit in `limit_chars` characters of metadata.
pub(crate) fn capacity_bits(limit_chars: usize) -> u64 {
    (limit_chars.saturating_sub(PREFIX.len()) * 6 / 8 * 8) as u64
}

/// Returns the number of bits needed for any value up to `span`.
pub(super) fn get_bit_width(span: u64) -> u32 {
    u64::BITS - span.leading_zeros()
}

/// Returns the number of low bits per gap that minimizes the Rice-coded list. With 0, the list is a plain bitmap.
pub(super) fn choose_rice_parameter(count: u64, span: u64) -> u32 {
    let estimate = get_bit_width(span.saturating_sub(count) / count.max(1));
    (estimate.saturating_sub(2)..=estimate)
        .min_by_key(|&low_bits| count_rice_bits(count, span, low_bits))
        .unwrap_or(estimate)
}

fn count_rice_bits(count: u64, span: u64, low_bits: u32) -> u64 {
    if count == 0 { 0 } else { count * u64::from(low_bits + 1) + (span.saturating_sub(count) >> low_bits) }
}
