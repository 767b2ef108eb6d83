use keylane_wire::{Marker, RecordView, set_log_append_time, set_log_position};

use super::*;

fn to_owned_record(view: &RecordView, buffer: &[u8]) -> Record {
    let headers = view.headers(buffer).map(|(name, value)| (name.to_vec(), value.map(Vec::from))).collect();
    (view.timestamp_ms, view.key(buffer).map(Vec::from), view.value(buffer).map(Vec::from), headers)
}

proptest! {
    #[test]
    fn records_round_trip(records in any_records(), codec in any_codec(), base in 0..1i64 << 60) {
        let mut bytes = build_batch(&records, codec);
        set_log_position(&mut bytes, base, 7);
        let batch = parse_single_batch(&bytes);
        prop_assert_eq!((batch.compression(), batch.leader_epoch()), (codec, 7));
        let (buffer, views) = batch.decode().unwrap();
        prop_assert!(views.iter().map(|view| view.offset).eq(base..batch.next_offset()));
        prop_assert_eq!(Vec::from_iter(views.iter().map(|view| to_owned_record(view, &buffer))), records);
    }

    #[test]
    fn copy_out_preserves_the_record_and_allocates_exactly_its_size(records in any_records()) {
        let (buffer, views) = parse_single_batch(&build_batch(&records, Compression::None)).decode().unwrap();
        for (view, record) in views.iter().zip(&records) {
            let (copied_buffer, copied_view) = view.copy_out(&buffer);
            prop_assert_eq!((&to_owned_record(&copied_view, &copied_buffer), copied_view.offset, copied_buffer.capacity()), (record, view.offset, view.size()));
        }
    }
}

#[test]
fn truncated_last_batch_ends_the_iteration_without_an_error() {
    let batch = build_batch_with_value(b"value".to_vec(), Compression::None);
    for length in 0..batch.len() {
        let data = [&batch[..], &batch[..length]].concat();
        let mut iterator = batches(&data);
        assert_eq!(iterator.by_ref().map(Result::unwrap).count(), 1);
        assert_eq!(iterator.remainder(), &batch[..length]);
    }
}

#[test]
fn compacted_batch_keeps_its_offset_range_and_skips_records_below_first_offset() {
    let mut builder = BatchBuilder::new();
    for _ in 0..3 {
        builder.append(0, None, None, &[]);
        builder.skip_offset();
    }
    let bytes = builder.finish(ProducerInfo::NONE, Compression::None).unwrap();
    let (batch, mut views) = (parse_single_batch(&bytes), Vec::new());
    batch.parse_records(&bytes, BATCH_HEADER_BYTES..bytes.len(), 1, &mut views).unwrap();
    assert_eq!((Vec::from_iter(views.iter().map(|view| view.offset)), batch.next_offset()), (vec![2, 4], 6));
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    let mut bytes = build_batch(&[(5, None, None, vec![]), (9, None, None, vec![])], Compression::Lz4);
    set_log_append_time(&mut bytes, 1234);
    assert!(parse_single_batch(&bytes).decode().unwrap().1.iter().map(|view| view.timestamp_ms).eq([1234, 1234]));
}

#[test]
fn parse_marker_distinguishes_abort_commit_and_data() {
    let producer = ProducerInfo { id: 9, epoch: 2, sequence: -1 };
    for marker in [Marker::Abort, Marker::Commit] {
        let bytes = BatchBuilder::marker(0, marker).finish(producer, Compression::None).unwrap();
        let batch = parse_single_batch(&bytes);
        assert_eq!((batch.parse_marker(), batch.producer_id(), batch.producer_epoch()), (Ok(Some(marker)), 9, 2));
    }
    assert_eq!(
        parse_single_batch(&build_batch(&[(0, Some(vec![0; 4]), None, vec![])], Compression::None)).parse_marker(),
        Ok(None)
    );
}
