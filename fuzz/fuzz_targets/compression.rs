//! Arbitrary bytes after a valid batch header: as plain records, as each codec's stream, and inside snappy's framing.

#![no_main]

#[path = "../../crates/keylane-wire/tests/wire/checks.rs"]
mod checks;

use keylane_wire::{BATCH_HEADER_BYTES, BatchBuilder, Compression, ProducerInfo};

const SNAPPY_FRAMING: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
const LENGTH_RANGE: std::ops::Range<usize> = 8..12;
/// The low byte of the attributes.
const CODEC_INDEX: usize = 22;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [selector, payload @ ..] = data else { return };
    let mut builder = BatchBuilder::new();
    for _ in 0..=selector / 128 {
        builder.append(0, None, None, &[]);
    }
    let mut batch = builder.finish(ProducerInfo::NONE, Compression::None).unwrap();
    batch.truncate(BATCH_HEADER_BYTES);
    let (codec, framing) = if selector % 6 == 5 { (2, SNAPPY_FRAMING) } else { (selector % 6, &[][..]) };
    batch[CODEC_INDEX] = codec;
    batch.extend([framing, payload].concat());
    let length = (batch.len() - LENGTH_RANGE.end) as u32;
    batch[LENGTH_RANGE].copy_from_slice(&length.to_be_bytes());
    checks::check_decoding(&batch);
});
