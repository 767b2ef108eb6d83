//! Zig-zag variable-length integers.

const MAX_BYTES: usize = 10;

/// Reads the integer at `*position` and advances `position`. Returns `None` if it is truncated or too long.
#[inline(always)]
pub(crate) fn read(data: &[u8], position: &mut usize) -> Option<i64> {
    let raw = read_raw(data, position)?;
    Some((raw >> 1) as i64 ^ -((raw & 1) as i64))
}

/// Nearly every integer in a record takes one or two bytes, so those bypass the loop.
#[inline(always)]
fn read_raw(data: &[u8], position: &mut usize) -> Option<u64> {
    let first = u64::from(*data.get(*position)?);
    if first < 0x80 {
        *position += 1;
        return Some(first);
    }
    let second = u64::from(*data.get(*position + 1)?);
    if second < 0x80 {
        *position += 2;
        return Some(first & 0x7f | second << 7);
    }
    let (raw, size) = read_long(&data[*position..])?;
    *position += size;
    Some(raw)
}

#[inline(never)]
fn read_long(data: &[u8]) -> Option<(u64, usize)> {
    let mut raw = 0;
    for (index, &byte) in data.iter().take(MAX_BYTES).enumerate() {
        raw |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((raw, index + 1));
        }
    }
    None
}

#[inline]
pub(crate) fn write(out: &mut Vec<u8>, value: i64) {
    let mut raw = encode_zig_zag(value);
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

#[inline]
pub(crate) fn get_encoded_size(value: i64) -> usize {
    ((encode_zig_zag(value) | 1).ilog2() / 7 + 1) as usize
}

#[inline]
fn encode_zig_zag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}
