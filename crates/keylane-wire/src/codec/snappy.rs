//! Snappy, which Java wraps in xerial's framing and most other clients send raw.

use std::cell::RefCell;
use std::io;

use super::slices::{DecompressError, read_array, read_bytes};

const MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The framing's version and its minimum compatible version.
const VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_BYTES: usize = 32 << 10;

thread_local! {
    static ENCODER: RefCell<snap::raw::Encoder> = RefCell::new(snap::raw::Encoder::new());
}

pub(super) fn decompress(mut input: &[u8], out: &mut [u8]) -> Result<usize, DecompressError> {
    if !input.starts_with(MAGIC) {
        return decompress_block(input, out);
    }
    let mut size = 0;
    while !input.is_empty() {
        if input.starts_with(MAGIC) {
            read_bytes(&mut input, MAGIC.len() + VERSIONS.len())?;
        } else {
            let length = u32::from_be_bytes(read_array(&mut input)?);
            size += decompress_block(read_bytes(&mut input, length as usize)?, &mut out[size..])?;
        }
    }
    Ok(size)
}

fn decompress_block(block: &[u8], out: &mut [u8]) -> Result<usize, DecompressError> {
    snap::raw::Decoder::new().decompress(block, out).map_err(|error| match error {
        snap::Error::BufferTooSmall { .. } => DecompressError::OutputTooSmall,
        _ => DecompressError::Corrupt,
    })
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.extend_from_slice(MAGIC);
    out.extend_from_slice(&VERSIONS);
    for block in input.chunks(BLOCK_BYTES) {
        let start = out.len() + size_of::<u32>();
        out.resize(start + snap::raw::max_compress_len(block.len()), 0);
        let length = ENCODER.with_borrow_mut(|encoder| encoder.compress(block, &mut out[start..]))?;
        out[start - size_of::<u32>()..start].copy_from_slice(&(length as u32).to_be_bytes());
        out.truncate(start + length);
    }
    Ok(())
}
