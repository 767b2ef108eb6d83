//! Options of the compressed formats that other producers use and this crate does not write.

use std::io::Write;

use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;

/// Compresses a record of several blocks, some compressible and some not, and reads it back.
fn assert_readable(codec: Compression, compress: impl Fn(&[u8]) -> Vec<u8>) {
    let noise =
        (0..140_000_u64).map(|index| (index.wrapping_mul(index).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8);
    let value = Vec::from_iter(b"a repeated phrase ".repeat(10_000).into_iter().chain(noise));
    let uncompressed = build_batch_with_value(value.clone(), Compression::None);
    let bytes = replace_payload(
        &build_batch_with_value(Vec::new(), codec),
        &compress(parse_single_batch(&uncompressed).payload()),
    );
    let (buffer, views) = parse_single_batch(&bytes).decode().unwrap();
    assert!(views[0].value(&buffer) == Some(&value));
}

#[test]
fn snappy_is_read_without_framing() {
    assert_readable(Compression::Snappy, |uncompressed| snap::raw::Encoder::new().compress_vec(uncompressed).unwrap());
}

#[test]
fn lz4_is_read_with_linked_blocks_checksums_and_content_size() {
    assert_readable(Compression::Lz4, |uncompressed| {
        let frame = FrameInfo::new().block_mode(BlockMode::Linked).block_size(BlockSize::Max64KB);
        let frame = frame.block_checksums(true).content_checksum(true).content_size(Some(uncompressed.len() as u64));
        let mut encoder = FrameEncoder::with_frame_info(frame, Vec::new());
        encoder.write_all(uncompressed).unwrap();
        encoder.finish().unwrap()
    });
}

#[test]
fn gzip_is_read_with_optional_fields_and_several_members() {
    let member = |part: &[u8]| {
        let header = flate2::GzBuilder::new().filename("name").comment("comment").extra([1, 2, 3]);
        let mut encoder = header.write(Vec::new(), flate2::Compression::fast());
        encoder.write_all(part).unwrap();
        encoder.finish().unwrap()
    };
    assert_readable(Compression::Gzip, |uncompressed| uncompressed.chunks(200_000).flat_map(member).collect());
}

#[cfg(feature = "zstd")]
#[test]
fn zstd_is_read_as_streamed_frames_without_content_size() {
    let frame = |part: &[u8]| zstd::encode_all(part, 1).unwrap();
    assert_readable(Compression::Zstd, |uncompressed| uncompressed.chunks(200_000).flat_map(frame).collect());
}
