use keylane_wire::WireError;
use proptest::sample::Index;

use super::checks::check_decoding;
use super::*;

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn arbitrary_bytes_decode_without_panic(data in vec(any::<u8>(), 0..300), codec in any_codec()) {
        check_decoding(&data);
        check_decoding(&replace_payload(&build_batch_with_value(vec![1], codec), &data));
    }

    #[test]
    fn mutated_batch_decodes_without_panic(
        records in any_records(),
        codec in any_codec(),
        mutations in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut bytes = build_batch(&records, codec);
        for (index, byte) in mutations {
            *index.get_mut(&mut bytes) = byte;
        }
        check_decoding(&bytes);
    }

    #[test]
    fn crc_detects_any_flipped_bit(records in any_records(), index: Index, bit in 0..8) {
        let mut bytes = build_batch(&records, Compression::None);
        *index.get_mut(&mut bytes[17..]) ^= 1_u8 << bit;
        let result = batches(&bytes).next().unwrap().and_then(|batch| batch.verify_crc());
        prop_assert!(matches!(result, Err(WireError::Corrupt(_))));
    }

    #[test]
    fn truncated_payload_is_corrupt(records in any_records(), codec in any_codec(), length: Index) {
        let bytes = build_batch(&records, codec);
        let payload = parse_single_batch(&bytes).payload();
        let truncated = replace_payload(&bytes, &payload[..length.index(payload.len())]);
        prop_assert!(matches!(parse_single_batch(&truncated).decode(), Err(WireError::Corrupt(_))));
    }
}

#[test]
fn decompression_limit_is_exact() {
    let size = parse_single_batch(&build_batch_with_value(vec![0; 300_000], Compression::None)).payload().len();
    for codec in list_enabled_codecs() {
        let (bytes, mut out) = (build_batch_with_value(vec![0; 300_000], codec), b"kept".to_vec());
        assert_eq!(
            parse_single_batch(&bytes).decompress_into_vec(&mut out, size - 1),
            Err(WireError::TooLarge { limit: size - 1 }),
            "{codec}"
        );
        assert_eq!(out, b"kept");
        assert_eq!(parse_single_batch(&bytes).decompress_into_vec(&mut out, size), Ok(()), "{codec}");
        assert_eq!(out.len(), 4 + size);
    }
}

#[test]
fn formats_before_v2_are_unsupported() {
    let message = [&[0; 8][..], &22_i32.to_be_bytes(), &[0, 0, 0, 0, 1], &[0; 17]].concat();
    assert_eq!(batches(&message).next().unwrap().unwrap_err(), WireError::UnsupportedFormat(1));
}

#[test]
fn repeated_offset_deltas_are_accepted() {
    let record = |value: u8| (0, None, Some(vec![value]), Vec::new());
    let decode = |record_count: u8, last_offset_delta: i32| {
        let mut header = build_batch(&Vec::from_iter((0..record_count).map(record)), Compression::None);
        header[23..27].copy_from_slice(&last_offset_delta.to_be_bytes());
        // The first record of a batch has offset delta 0.
        let payloads = (0..record_count).map(|value| {
            parse_single_batch(&build_batch_with_value(vec![value], Compression::None)).payload().to_vec()
        });
        let bytes = replace_payload(&header, &Vec::from_iter(payloads.flatten()));
        let (buffer, views) = parse_single_batch(&bytes).decode().unwrap();
        Vec::from_iter(views.iter().map(|view| (view.offset, view.value(&buffer).unwrap()[0])))
    };
    assert_eq!(decode(3, 2), [(0, 0), (1, 1), (2, 2)]);
    // Compaction has removed a record, so the offset of the repeat is unknown.
    assert_eq!(decode(2, 2), [(0, 0)]);
}
