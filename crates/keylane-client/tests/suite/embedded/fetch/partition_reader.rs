//! `PartitionReader`, driven by a real fetcher.

use keylane_client::internal::{Input, PartitionReader, QueuedInput, UNUSED_INPUT_TIMEOUT};

use super::*;

/// Passes events to `reader` until it queues one.
async fn receive_input(fixture: &mut FetchFixture, reader: &mut PartitionReader) {
    while reader.receive(fixture.receive_event().await, Instant::now()).is_none() {}
}

async fn start_reading(broker: &Broker, offset: i64) -> (FetchFixture, PartitionReader) {
    let mut fixture = FetchFixture::new(&connect(broker, &[]).await, 8 * MIB);
    let mut reader = PartitionReader::new(orders(0), None);
    fixture.fetcher.send(reader.start(Position::at(offset)));
    receive_input(&mut fixture, &mut reader).await;
    (fixture, reader)
}

fn decode_batch(queued: &mut QueuedInput) {
    let Input::Data(fetch) = &mut queued.input else { panic!("expected data, got {queued:?}") };
    fetch.decode_next(&mut Vec::new()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn partly_decoded_input_returns_to_the_front_with_its_arrival_time() {
    let broker = create_orders_topic(Broker::new(), 1);
    append_batches(&broker, 0, 2, 100 * KIB);
    let (_reader, mut reader) = start_reading(&broker, 0).await;
    assert_eq!((reader.get_buffered_offsets(), reader.end_offset()), (Some(0..=2), Some(2)));
    assert!(!reader.has_expired_input(Instant::now()));

    sleep(UNUSED_INPUT_TIMEOUT).await;
    for (expected_offsets, is_expired) in [(1..=2, true), (2..=2, false)] {
        let mut queued = reader.pop_front().unwrap();
        decode_batch(&mut queued);
        reader.push_front(queued);
        assert_eq!(reader.get_buffered_offsets(), Some(expected_offsets));
        assert_eq!(reader.has_expired_input(Instant::now()), is_expired);
    }
}

#[tokio::test(start_paused = true)]
async fn restart_ignores_earlier_events_and_taken_input() {
    let broker = create_orders_topic(Broker::new(), 1);
    append_batches(&broker, 0, 10, 10);
    let (mut fixture, mut reader) = start_reading(&broker, 5).await;
    let taken = reader.pop_front().unwrap();
    append_batches(&broker, 0, 1, 10);
    let stale_event = fixture.receive_event().await;

    fixture.fetcher.send(reader.start(Position::at(2)));
    assert!(reader.receive(stale_event, Instant::now()).is_none());
    assert!(!reader.is_current(&taken));
    reader.push_front(taken);
    assert_eq!(reader.get_buffered_offsets(), Some(2..=2));
    receive_input(&mut fixture, &mut reader).await;
    assert_eq!(reader.get_buffered_offsets(), Some(2..=11));
}

#[tokio::test(start_paused = true)]
async fn stop_keeps_the_queue_and_discard_frees_its_buffers() {
    let broker = create_orders_topic(Broker::new(), 1);
    append_batches(&broker, 0, 10, KIB);
    let (fixture, mut reader) = start_reading(&broker, 0).await;
    fixture.fetcher.send(reader.stop().unwrap());
    assert_eq!((reader.is_fetching(), reader.get_buffered_offsets()), (false, Some(0..=10)));

    assert!(reader.stop_and_discard().is_none());
    assert_eq!((reader.get_buffered_offsets(), fixture.pool.live_bytes()), (None, 0));
}

#[tokio::test(start_paused = true)]
async fn skip_to_passes_a_retention_gap_but_not_a_truncation() {
    let broker = create_orders_topic(Broker::new(), 1);
    append_batches(&broker, 0, 10, 10);
    broker.delete_records("orders", 0, 7);
    let (mut fixture, mut reader) = start_reading(&broker, 3).await;
    receive_input(&mut fixture, &mut reader).await;
    reader.skip_to(9);
    assert_eq!(reader.get_buffered_offsets(), Some(7..=10));

    broker.truncate("orders", 0, 8);
    receive_input(&mut fixture, &mut reader).await;
    reader.skip_to(10);
    assert!(matches!(reader.front(), Some(Input::Moved { from: 10, reason: MoveReason::Truncated, .. })));
}
