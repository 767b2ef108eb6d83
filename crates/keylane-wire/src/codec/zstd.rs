//! Zstandard. Single-pass decompression needs no window buffer, however large a window the producer chose.

use std::cell::RefCell;
use std::io::{self, Cursor};

use zstd::zstd_safe::{self, CCtx, DCtx, zstd_sys::ZSTD_ErrorCode};

use super::slices::DecompressError;

/// The library returns error codes negated.
const OUTPUT_TOO_SMALL_CODE: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();

thread_local! {
    static DECODER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    static ENCODER: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
}

pub(super) fn decompress(input: &[u8], out: &mut [u8]) -> Result<usize, DecompressError> {
    DECODER.with_borrow_mut(|decoder| decoder.decompress(out, input)).map_err(|code| {
        if code == OUTPUT_TOO_SMALL_CODE { DecompressError::OutputTooSmall } else { DecompressError::Corrupt }
    })
}

pub(super) fn compress(input: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    out.reserve(zstd_safe::compress_bound(input.len()));
    let start = out.len() as u64;
    let mut tail = Cursor::new(out);
    tail.set_position(start);
    ENCODER
        .with_borrow_mut(|encoder| encoder.compress(&mut tail, input, zstd::DEFAULT_COMPRESSION_LEVEL))
        .map_err(|code| io::Error::other(zstd_safe::get_error_name(code)))?;
    Ok(())
}
