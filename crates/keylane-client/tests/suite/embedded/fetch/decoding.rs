//! Decoding of fetched batches: codecs, control records, gaps and corruption.

use keylane_wire::{Marker, set_log_append_time};

use super::*;

#[tokio::test(start_paused = true)]
async fn log_of_mixed_codecs_and_sizes_is_read_from_any_offset() {
    let broker = create_orders_topic(Broker::new(), 1);
    let codecs = Compression::ALL.into_iter().filter(|&codec| cfg!(feature = "zstd") || codec != Compression::Zstd);
    let mut written = Vec::new();
    for (index, codec) in codecs.flat_map(|codec| [codec; 4]).enumerate() {
        let value = vec![index as u8; [10, 300, 70_000, 1][index % 4]];
        let first = broker.append("orders", 0, encode_batch(3, &value, codec));
        written.extend((first..first + 3).map(|offset| (offset, value.clone())));
    }
    let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    for first in (0..written.len()).step_by(7) {
        assert!(fixture.read_to_end(&orders(0), first as i64).await.0 == written[first..], "from offset {first}");
    }
    assert_eq!(fixture.pool.live_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn small_batches_are_decoded_together_per_epoch_and_timestamp_type() {
    let broker = create_orders_topic(Broker::new(), 1);
    append_batches(&broker, 0, 50, 10);
    broker.move_leader("orders", 0, 1);
    append_batches(&broker, 0, 30, 10);
    let mut stamped = encode_batch(2, b"x", Compression::None);
    set_log_append_time(&mut stamped, 99);
    broker.append("orders", 0, stamped);

    let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    fixture.fetcher.start(&orders(0), Position::at(0));
    let (mut fetched, mut views) = (fixture.receive_data().await, Vec::new());
    let groups = [(); 3].map(|()| fetched.decode_next(&mut views).unwrap());
    let groups = groups.map(|group| (group.next_offset, group.leader_epoch, group.log_append_time));
    assert_eq!(groups, [(50, 0, false), (80, 1, false), (82, 1, true)]);
    assert_eq!((views.len(), views[81].timestamp_ms, fetched.is_exhausted()), (82, 99, true));
}

#[tokio::test(start_paused = true)]
async fn position_skips_control_records_and_compaction_gaps() {
    let broker = create_orders_topic(Broker::new(), 1);
    let mut compacted = BatchBuilder::new();
    compacted.append(0, None, Some(b"kept"), &[]);
    for _ in 0..4 {
        compacted.skip_offset();
    }
    let mut emptied = BatchBuilder::new();
    for _ in 0..3 {
        emptied.skip_offset();
    }
    for builder in [compacted, BatchBuilder::marker(0, Marker::Commit), emptied] {
        broker.append("orders", 0, builder.finish(ProducerInfo::NONE, Compression::None).unwrap());
    }
    let mut fixture = FetchFixture::new(&connect(&broker, &[("max.partition.fetch.bytes", "1")]).await, MIB);
    assert_eq!(fixture.read_to_end(&orders(0), 0).await, (vec![(0, b"kept".to_vec())], 9));
    for first in 1..=9 {
        assert_eq!(fixture.read_to_end(&orders(0), first).await, (Vec::new(), 9));
    }
}

#[tokio::test(start_paused = true)]
async fn corrupt_batch_fails_after_the_preceding_records_unless_crcs_are_off() {
    let broker = create_orders_topic(Broker::new(), 1);
    append_batches(&broker, 0, 2, 10);
    let mut corrupt = encode_batch(1, b"value", Compression::None);
    let value_index = corrupt.len() - 2;
    corrupt[value_index] = b'!';
    broker.append("orders", 0, corrupt);

    let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    fixture.fetcher.start(&orders(0), Position::at(0));
    let (mut fetched, mut views) = (fixture.receive_data().await, Vec::new());
    assert_eq!(fetched.decode_next(&mut views).unwrap().next_offset, 2);
    for _ in 0..2 {
        let error = fetched.decode_next(&mut views).unwrap_err();
        assert_eq!((error.kind(), views.len()), (ErrorKind::Corrupt, 2));
        assert!(error.to_string().contains("orders-0 at offset 2"), "{error}");
    }

    let mut trusting = FetchFixture::new(&connect(&broker, &[("check.crcs", "false")]).await, MIB);
    assert_eq!(trusting.read_to_end(&orders(0), 2).await.0, [(2, b"valu!".to_vec())]);
}
