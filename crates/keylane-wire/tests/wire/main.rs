//! Batches round-trip, and no input makes the decoder panic or allocate without bound.

mod checks;
mod corruption;
mod framings;
mod round_trip;

use keylane_wire::{BATCH_HEADER_BYTES, Batch, BatchBuilder, Compression, ProducerInfo, batches, set_producer};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

/// Timestamp, key, value and headers.
type Record = (i64, Option<Vec<u8>>, Option<Vec<u8>>, Vec<(Vec<u8>, Option<Vec<u8>>)>);

fn any_records() -> impl Strategy<Value = Vec<Record>> {
    let bytes = |max_length| vec(any::<u8>(), 0..max_length);
    let headers = vec((bytes(4), option::of(bytes(8))), 0..3);
    vec((any::<i64>(), option::of(bytes(20)), option::of(bytes(200)), headers), 1..8)
}

fn list_enabled_codecs() -> Vec<Compression> {
    Compression::ALL.into_iter().filter(|&codec| cfg!(feature = "zstd") || codec != Compression::Zstd).collect()
}

fn any_codec() -> impl Strategy<Value = Compression> {
    proptest::sample::select(list_enabled_codecs())
}

fn build_batch(records: &[Record], codec: Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for (timestamp, key, value, headers) in records {
        let headers = Vec::from_iter(headers.iter().map(|(name, value)| (&name[..], value.as_deref())));
        let predicted_size = builder.size_after_append(*timestamp, key.as_deref(), value.as_deref(), &headers);
        builder.append(*timestamp, key.as_deref(), value.as_deref(), &headers);
        assert_eq!(builder.size(), predicted_size);
    }
    builder.finish(ProducerInfo::NONE, codec).unwrap()
}

fn build_batch_with_value(value: Vec<u8>, codec: Compression) -> Vec<u8> {
    build_batch(&[(0, None, Some(value), Vec::new())], codec)
}

fn parse_single_batch(bytes: &[u8]) -> Batch<'_> {
    let [batch] = Vec::from_iter(batches(bytes)).try_into().unwrap();
    batch.unwrap()
}

/// Returns the header of `batch` followed by `payload`, with a valid length and CRC.
fn replace_payload(batch: &[u8], payload: &[u8]) -> Vec<u8> {
    let mut bytes = [&batch[..BATCH_HEADER_BYTES], payload].concat();
    let length = bytes.len() as i32 - 12;
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    set_producer(&mut bytes, ProducerInfo::NONE);
    bytes
}
