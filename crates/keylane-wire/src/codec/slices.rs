//! Bounds-checked reads and copies for the codecs, and the error that they share.

/// The reason that decompression failed.
pub(super) enum DecompressError {
    OutputTooSmall,
    Corrupt,
}

pub(super) fn copy_bytes(input: &[u8], out: &mut [u8]) -> Result<usize, DecompressError> {
    out.get_mut(..input.len()).ok_or(DecompressError::OutputTooSmall)?.copy_from_slice(input);
    Ok(input.len())
}

/// Removes the first `count` bytes from `input` and returns them.
pub(super) fn read_bytes<'a>(input: &mut &'a [u8], count: usize) -> Result<&'a [u8], DecompressError> {
    input.split_off(..count).ok_or(DecompressError::Corrupt)
}

pub(super) fn read_array<const SIZE: usize>(input: &mut &[u8]) -> Result<[u8; SIZE], DecompressError> {
    read_bytes(input, SIZE)?.try_into().map_err(|_| DecompressError::Corrupt)
}
