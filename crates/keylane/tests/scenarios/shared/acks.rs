//! Manual acks.

use keylane::{Order, StaleAck};
use tokio::time::sleep;

use crate::support::*;

#[apply(scenario!)]
async fn commit_waits_for_the_oldest_ack_when_acks_arrive_out_of_order() {
    let (kafka, (handler, mut deliveries)) = (Cluster::with_partitions(1).await, make_ack_forwarding_handler());
    kafka.send_numbers(10, 0).await;
    let app = kafka.start_listener((), kafka.make_listener().order(Order::None), handler);
    let mut acks = Vec::new();
    while acks.len() < 10 {
        acks.push(deliveries.recv().await.unwrap());
    }
    acks.sort_by_key(|(record, _)| record.offset());
    for (_, ack) in acks.drain(1..).rev() {
        ack.done().unwrap();
    }
    sleep(ms(600)).await;
    assert_eq!(kafka.fetch_committed_offset(0).await, Some(0));
    acks.remove(0).1.done().unwrap();
    kafka.wait_for_zero_lag().await;
    assert_eq!(app.stop_cleanly().await.handled, 10);
}

#[apply(scenario!)]
async fn dropped_expired_or_failed_ack_is_a_failure_and_stale_ack_is_rejected() {
    let (kafka, (handler, mut deliveries)) = (Cluster::with_partitions(1).await, make_ack_forwarding_handler());
    kafka.send_numbers(2, 1).await;
    let listener = kafka.make_listener().retry(make_fast_retry()).timeout(ms(1500)).dead_letter(kafka.make_name("dlq"));
    let app = kafka.start_listener((), listener, handler);
    let mut receive_ack = async |expected| {
        let (record, ack) = deliveries.recv().await.unwrap();
        assert_eq!((record.offset(), record.attempt()), expected);
        ack
    };
    drop(receive_ack((0, 1)).await);
    let (expired_ack, last_ack) = (receive_ack((0, 2)).await, receive_ack((0, 3)).await);
    assert_eq!(expired_ack.done(), Err(StaleAck));
    last_ack.fail("injected failure").unwrap();
    receive_ack((1, 1)).await.done().unwrap();
    kafka.wait_for_zero_lag().await;
    let report = app.stop_cleanly().await;
    assert_eq!((report.handled, report.dead_lettered), (1, 1));
}
