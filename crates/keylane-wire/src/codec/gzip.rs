//! Gzip. The header is parsed here because flate2 cannot reuse a context across gzip streams. The batch's CRC already
//! covers these bytes, so gzip's checksum is not verified.

use std::cell::RefCell;
use std::io::{self, Write};

use flate2::{Decompress, FlushDecompress, Status, write::GzEncoder};

use super::slices::{DecompressError, read_array, read_bytes};

const HAS_HEADER_CRC: u8 = 0x02;
const HAS_EXTRA: u8 = 0x04;
const HAS_NAME: u8 = 0x08;
const HAS_COMMENT: u8 = 0x10;
const TRAILER_BYTES: usize = 8;

thread_local! {
    static CONTEXT: RefCell<Decompress> = RefCell::new(Decompress::new(false));
}

pub(super) fn decompress(mut input: &[u8], out: &mut [u8]) -> Result<usize, DecompressError> {
    CONTEXT.with_borrow_mut(|context| {
        let mut size = 0;
        while !input.is_empty() {
            skip_header(&mut input)?;
            context.reset(false);
            let status = context.decompress(input, &mut out[size..], FlushDecompress::Finish);
            size += context.total_out() as usize;
            match status {
                Ok(Status::StreamEnd) => read_bytes(&mut input, context.total_in() as usize + TRAILER_BYTES)?,
                Ok(_) if size == out.len() => return Err(DecompressError::OutputTooSmall),
                _ => return Err(DecompressError::Corrupt),
            };
        }
        Ok(size)
    })
}

fn skip_header(input: &mut &[u8]) -> Result<(), DecompressError> {
    let [0x1f, 0x8b, 8, flags, ..] = read_array::<10>(input)? else { return Err(DecompressError::Corrupt) };
    if flags & HAS_EXTRA != 0 {
        let length = u16::from_le_bytes(read_array(input)?);
        read_bytes(input, length.into())?;
    }
    for _ in 0..(flags & (HAS_NAME | HAS_COMMENT)).count_ones() {
        while read_array(input)? != [0] {}
    }
    if flags & HAS_HEADER_CRC != 0 {
        read_bytes(input, 2)?;
    }
    Ok(())
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut encoder = GzEncoder::new(out, flate2::Compression::default());
    encoder.write_all(input)?;
    encoder.try_finish()
}
