//! The four codecs. Each decompresses directly into the caller's slice, whose length limits the output.

mod gzip;
mod lz4;
mod slices;
mod snappy;
#[cfg(feature = "zstd")]
mod zstd;

use self::slices::{DecompressError, copy_bytes};
use crate::{Compression, WireError};

pub(crate) fn decompress(compression: Compression, input: &[u8], out: &mut [u8]) -> Result<usize, WireError> {
    let result = match compression {
        // A batch that compaction has emptied has no payload, whatever codec it specifies.
        _ if input.is_empty() => Ok(0),
        Compression::None => copy_bytes(input, out),
        Compression::Gzip => gzip::decompress(input, out),
        Compression::Snappy => snappy::decompress(input, out),
        Compression::Lz4 => lz4::decompress(input, out),
        #[cfg(feature = "zstd")]
        Compression::Zstd => zstd::decompress(input, out),
        #[cfg(not(feature = "zstd"))]
        Compression::Zstd => return Err(WireError::CodecDisabled(compression)),
    };
    result.map_err(|error| match error {
        DecompressError::OutputTooSmall => WireError::TooLarge { limit: out.len() },
        DecompressError::Corrupt => WireError::Corrupt("its payload cannot be decompressed"),
    })
}

/// Appends the compressed form of `input` to `out`.
pub(crate) fn compress(compression: Compression, input: &[u8], out: &mut Vec<u8>) -> Result<(), WireError> {
    let result = match compression {
        Compression::None => std::io::Write::write_all(out, input),
        Compression::Gzip => gzip::compress(input, out),
        Compression::Snappy => snappy::compress(input, out),
        Compression::Lz4 => lz4::compress(input, out),
        #[cfg(feature = "zstd")]
        Compression::Zstd => zstd::compress(input, out),
        #[cfg(not(feature = "zstd"))]
        Compression::Zstd => return Err(WireError::CodecDisabled(compression)),
    };
    result.map_err(|_| WireError::CodecFailed(compression))
}
