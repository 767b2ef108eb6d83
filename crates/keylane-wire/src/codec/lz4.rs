//! LZ4 frames. They are parsed here because lz4_flex's frame reader copies every block twice. The batch's CRC already
//! covers these bytes, so the frame's checksums are not verified.

use std::io::{self, Write};

use lz4_flex::block::{self, decompress_into, decompress_into_with_dict};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::slices::{DecompressError, copy_bytes, read_array, read_bytes};

const VERSION_MASK: u8 = 0xc0;
const VERSION: u8 = 0x40;
const INDEPENDENT_BLOCKS: u8 = 0x20;
const HAS_BLOCK_CHECKSUMS: u8 = 0x10;
const HAS_CONTENT_SIZE: u8 = 0x08;
const HAS_CONTENT_CHECKSUM: u8 = 0x04;
const HAS_DICTIONARY: u8 = 0x01;
const STORED_BLOCK: u32 = 1 << 31;

pub(super) fn decompress(mut input: &[u8], out: &mut [u8]) -> Result<usize, DecompressError> {
    let mut size = 0;
    while !input.is_empty() {
        size += decompress_frame(&mut input, &mut out[size..])?;
    }
    Ok(size)
}

fn decompress_frame(input: &mut &[u8], out: &mut [u8]) -> Result<usize, DecompressError> {
    let [0x04, 0x22, 0x4d, 0x18, flags, _block_size] = read_array(input)? else { return Err(DecompressError::Corrupt) };
    if flags & (VERSION_MASK | HAS_DICTIONARY) != VERSION {
        return Err(DecompressError::Corrupt);
    }
    let get_optional_size = |flag: u8, bytes: usize| if flags & flag == 0 { 0 } else { bytes };
    // The header ends with a checksum of one byte.
    read_bytes(input, get_optional_size(HAS_CONTENT_SIZE, 8) + 1)?;
    let mut size = 0;
    loop {
        let block_header = u32::from_le_bytes(read_array(input)?);
        if block_header == 0 {
            read_bytes(input, get_optional_size(HAS_CONTENT_CHECKSUM, 4))?;
            return Ok(size);
        }
        let block = read_bytes(input, (block_header & !STORED_BLOCK) as usize)?;
        read_bytes(input, get_optional_size(HAS_BLOCK_CHECKSUMS, 4))?;
        let (previous_output, remaining_output) = out.split_at_mut(size);
        size += if block_header & STORED_BLOCK != 0 {
            copy_bytes(block, remaining_output)?
        } else if flags & INDEPENDENT_BLOCKS != 0 {
            decompress_into(block, remaining_output).map_err(convert_error)?
        } else {
            decompress_into_with_dict(block, remaining_output, previous_output).map_err(convert_error)?
        };
    }
}

fn convert_error(error: block::DecompressError) -> DecompressError {
    match error {
        block::DecompressError::OutputTooSmall { .. } => DecompressError::OutputTooSmall,
        _ => DecompressError::Corrupt,
    }
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    // Java reads independent blocks only.
    let frame = FrameInfo::new().block_mode(BlockMode::Independent).block_size(BlockSize::Max64KB);
    let mut encoder = FrameEncoder::with_frame_info(frame, out);
    encoder.write_all(input)?;
    encoder.finish()?;
    Ok(())
}
