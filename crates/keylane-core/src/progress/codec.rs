//! The stored format of a progress map, which must stay readable by released versions. docs/architecture.md has the
//! layout.

use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use bitstream_io::{BigEndian, BitRead, BitReader, BitWrite, BitWriter};

use super::size::{
    ATTEMPTS_BITS, CHECKSUM_BYTES, COUNT_BITS, PREFIX, TAG_BITS, WIDTH_BITS, choose_rice_parameter, get_bit_width,
};
use super::{Entry, Fingerprint, ProgressMap};
use crate::{LaneKey, OrderMode};

const ORDERS: [OrderMode; 4] = [OrderMode::Key, OrderMode::Partition, OrderMode::None, OrderMode::Custom];
const KEY_TAG: u64 = 0;
const NULL_KEY_TAG: u64 = 1;
const PARTITION_TAG: u64 = 2;

/// The reason that a stored map is rejected.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum MapError {
    /// The base64 text, the checksum or a field is invalid.
    #[error("it is corrupt")]
    Corrupt,
    /// The map belongs to this other offset: a tool changed the committed offset and kept the metadata.
    #[error("it was written for offset {0}")]
    OffsetMismatch(i64),
    /// The fingerprint differs: a tool copied the commit from another cluster, topic or partition.
    #[error("it was written for another cluster, topic or partition")]
    FingerprintMismatch,
}

impl ProgressMap {
    /// Decodes the `metadata` of a commit of the offset `committed`. Returns `None` for another client's metadata.
    pub fn decode(metadata: &str, committed: i64, fingerprint: Fingerprint) -> Result<Option<Self>, MapError> {
        let Some(text) = metadata.strip_prefix(PREFIX) else { return Ok(None) };
        let (map, stored_fingerprint) = decode_body(text).ok_or(MapError::Corrupt)?;
        if stored_fingerprint != fingerprint {
            return Err(MapError::FingerprintMismatch);
        }
        if map.committed != committed {
            return Err(MapError::OffsetMismatch(map.committed));
        }
        Ok(Some(map))
    }

    /// Returns the metadata to commit. If it would exceed `limit_chars`, a binary search finds a lower frontier at
    /// which it fits. The records above that frontier may then be redelivered.
    pub fn encode(&self, fingerprint: Fingerprint, limit_chars: usize) -> String {
        let encode_map = |map: &Self| {
            if map.frontier > map.committed { encode_untruncated(map, fingerprint) } else { String::new() }
        };
        let full_text = encode_map(self);
        if full_text.len() <= limit_chars {
            return full_text;
        }
        let (mut fitting_frontier, mut oversized_frontier, mut fitting_text) =
            (self.committed, self.frontier, String::new());
        while oversized_frontier - fitting_frontier > 1 {
            let middle = fitting_frontier + (oversized_frontier - fitting_frontier) / 2;
            let text = encode_map(&self.truncate_at(middle));
            if text.len() <= limit_chars {
                (fitting_frontier, fitting_text) = (middle, text);
            } else {
                oversized_frontier = middle;
            }
        }
        fitting_text
    }
}

fn encode_untruncated(map: &ProgressMap, fingerprint: Fingerprint) -> String {
    let mut bytes = Vec::new();
    if write_map(&mut BitWriter::endian(&mut bytes, BigEndian), map, fingerprint).is_err() {
        // Empty metadata marks no record as finished, so it safely replaces a map that the format cannot represent.
        return String::new();
    }
    bytes.extend(compute_checksum(&bytes));
    format!("{PREFIX}{}", STANDARD_NO_PAD.encode(bytes))
}

fn decode_body(text: &str) -> Option<(ProgressMap, Fingerprint)> {
    let bytes = STANDARD_NO_PAD.decode(text).ok()?;
    let (body, stored_checksum) = bytes.split_last_chunk::<CHECKSUM_BYTES>()?;
    if compute_checksum(body) != *stored_checksum {
        return None;
    }
    read_map(&mut BitReader::endian(body, BigEndian)).ok()
}

fn compute_checksum(body: &[u8]) -> [u8; CHECKSUM_BYTES] {
    (xxhash_rust::xxh3::xxh3_64(body) as u32).to_be_bytes()
}

fn write_map(output: &mut impl BitWrite, map: &ProgressMap, fingerprint: Fingerprint) -> io::Result<()> {
    let to_relative = |offset: i64| (offset - map.committed) as u64;
    let span = to_relative(map.frontier);
    let offset_bits = get_bit_width(span);
    output.write_var(64, map.committed as u64)?;
    output.write_var(64, fingerprint.0)?;
    output.write_var(32, map.leader_epoch.unwrap_or(-1) as u32)?;
    output.write_var(
        TAG_BITS,
        ORDERS.iter().position(|&order| order == map.order).ok_or_else(make_invalid_data_error)? as u64,
    )?;
    output.write_var(WIDTH_BITS, offset_bits)?;
    output.write_var(offset_bits, span)?;
    output.write_var(offset_bits, map.unfinished.min(span))?;

    output.write_var(COUNT_BITS, map.entries.len() as u64)?;
    for entry in &map.entries {
        match entry.lane {
            LaneKey::Key(hash) => output.write_var(TAG_BITS, KEY_TAG).and_then(|()| output.write_var(64, hash))?,
            LaneKey::NullKey => output.write_var(TAG_BITS, NULL_KEY_TAG)?,
            LaneKey::Partition => output.write_var(TAG_BITS, PARTITION_TAG)?,
            LaneKey::Transient(_) => return Err(make_invalid_data_error()),
        }
        output.write_var(offset_bits, to_relative(entry.offset))?;
        output.write_var(ATTEMPTS_BITS, entry.attempts.min((1 << ATTEMPTS_BITS) - 1))?;
    }

    output.write_var(COUNT_BITS, map.listed.len() as u64)?;
    if let (Some(&first), Some(&last)) = (map.listed.first(), map.listed.last()) {
        let low_bits = choose_rice_parameter(map.listed.len() as u64, (last - first + 1) as u64);
        output.write_var(WIDTH_BITS, low_bits)?;
        output.write_var(offset_bits, to_relative(first))?;
        for pair in map.listed.windows(2) {
            let gap = (pair[1] - pair[0] - 1) as u64;
            output.write_unary::<1>((gap >> low_bits) as u32)?;
            output.write_var(low_bits, gap & ((1 << low_bits) - 1))?;
        }
    }
    output.byte_align()
}

fn read_map(input: &mut impl BitRead) -> io::Result<(ProgressMap, Fingerprint)> {
    let committed = i64::try_from(input.read_var::<u64>(64)?).map_err(|_| make_invalid_data_error())?;
    let fingerprint = Fingerprint(input.read_var(64)?);
    let leader_epoch = Some(input.read_var::<u32>(32)? as i32).filter(|&epoch| epoch >= 0);
    let order = ORDERS[input.read_var::<u8>(TAG_BITS)? as usize];
    let offset_bits = input.read_var(WIDTH_BITS)?;
    let span: u64 = input.read_var(offset_bits)?;
    let frontier = committed.checked_add_unsigned(span).ok_or_else(make_invalid_data_error)?;
    let to_absolute =
        |relative: u64| if relative < span { Ok(committed + relative as i64) } else { Err(make_invalid_data_error()) };
    let unfinished = input.read_var(offset_bits)?;

    let mut entries = Vec::new();
    for _ in 0..input.read_var::<u32>(COUNT_BITS)? {
        let lane = match input.read_var(TAG_BITS)? {
            KEY_TAG => LaneKey::Key(input.read_var(64)?),
            NULL_KEY_TAG => LaneKey::NullKey,
            PARTITION_TAG => LaneKey::Partition,
            _ => return Err(make_invalid_data_error()),
        };
        let offset = to_absolute(input.read_var(offset_bits)?)?;
        entries.push(Entry { lane, offset, attempts: input.read_var(ATTEMPTS_BITS)? });
    }

    let mut listed = Vec::new();
    let count = input.read_var::<u32>(COUNT_BITS)?;
    if count > 0 {
        let low_bits = input.read_var(WIDTH_BITS)?;
        let mut relative: u64 = input.read_var(offset_bits)?;
        listed.push(to_absolute(relative)?);
        for _ in 1..count {
            let high = u64::from(input.read_unary::<1>()?).saturating_mul(1u64 << low_bits);
            relative = relative.saturating_add(high).saturating_add(input.read_var::<u64>(low_bits)? + 1);
            listed.push(to_absolute(relative)?);
        }
    }
    Ok((ProgressMap { committed, frontier, leader_epoch, order, unfinished, listed, entries }, fingerprint))
}

fn make_invalid_data_error() -> io::Error {
    io::ErrorKind::InvalidData.into()
}

/// Panics unless `body`, with a valid checksum appended, is rejected or decodes to a consistent map that round-trips.
#[cfg(any(test, fuzzing))]
#[allow(unreachable_pub, reason = "only a fuzzing build exports it")]
pub fn check_any_body(body: &[u8]) {
    let Some((map, fingerprint)) = decode_body(&STANDARD_NO_PAD.encode([body, &compute_checksum(body)].concat()))
    else {
        return;
    };
    let mut offsets = map.listed.iter().copied().chain(map.entries.iter().map(|entry| entry.offset));
    assert!(offsets.all(|offset| (map.committed..map.frontier).contains(&offset)));
    assert!(map.listed.is_sorted_by(|earlier, later| earlier < later));
    let text = encode_untruncated(&map, fingerprint);
    let unfinished = map.unfinished.min((map.frontier - map.committed) as u64);
    assert_eq!(text.strip_prefix(PREFIX).and_then(decode_body), Some((ProgressMap { unfinished, ..map }, fingerprint)));
}
