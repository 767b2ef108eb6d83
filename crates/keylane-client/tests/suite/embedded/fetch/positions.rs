//! Offset resets after retention, truncation and recreation.

use super::*;

async fn receive_error_kind(fixture: &mut FetchFixture) -> ErrorKind {
    match fixture.receive_change().await {
        FetchEventKind::Failed(error) => error.kind(),
        other => panic!("expected a failure, got {other:?}"),
    }
}

fn create_broker_without_topic_ids() -> Broker {
    create_orders_topic(Broker::builder().nodes(2).max_version(Api::Metadata, 9).max_version(Api::Fetch, 12).build(), 1)
}

#[tokio::test(start_paused = true)]
async fn deleted_offset_resets_to_the_log_start_or_fails_with_reset_none() {
    let broker = create_orders_topic(Broker::new(), 1);
    append_batches(&broker, 0, 10, 10);
    broker.delete_records("orders", 0, 7);

    let mut fixture = FetchFixture::new(&connect(&broker, &[("auto.offset.reset", "latest")]).await, MIB);
    fixture.fetcher.start(&orders(0), Position::new(3, 0));
    assert_eq!(receive_reset(&mut fixture).await, (3, 7, MoveReason::Retention));
    assert_eq!(get_offsets(&decode_records(fixture.receive_data().await)), [7, 8, 9]);

    let mut strict = FetchFixture::new(&connect(&broker, &[("auto.offset.reset", "none")]).await, MIB);
    strict.fetcher.start(&orders(0), Position::at(3));
    assert_eq!(receive_error_kind(&mut strict).await, ErrorKind::NoOffset);
}

#[tokio::test(start_paused = true)]
async fn truncation_is_detected_after_the_log_has_grown_again() {
    let broker = create_orders_topic(Broker::new(), 1);
    let running = start_caught_up(&broker).await;
    broker.truncate("orders", 0, 4);
    append_batches(&broker, 0, 20, 10);
    let starting = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    starting.fetcher.start(&orders(0), Position::new(10, 0));
    for mut fixture in [running, starting] {
        assert_eq!(receive_reset(&mut fixture).await, (10, 4, MoveReason::Truncated));
        assert_eq!(get_offsets(&decode_records(fixture.receive_data().await)), Vec::from_iter(4..24));
    }
}

#[tokio::test(start_paused = true)]
async fn offset_beyond_the_end_resets_to_the_end() {
    let broker = create_orders_topic(Broker::new(), 1);
    append_batches(&broker, 0, 3, 10);
    let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    fixture.fetcher.start(&orders(0), Position::at(50));
    assert_eq!(receive_reset(&mut fixture).await, (50, 3, MoveReason::Truncated));
    append_batches(&broker, 0, 1, 10);
    assert_eq!(get_offsets(&decode_records(fixture.receive_data().await)), [3]);
}

#[tokio::test(start_paused = true)]
async fn deleted_topic_is_retried_and_read_from_the_start_once_recreated() {
    for broker in [create_orders_topic(Broker::new(), 1), create_broker_without_topic_ids()] {
        let mut fixture = start_caught_up(&broker).await;
        broker.delete_topic("orders");
        sleep(Duration::from_secs(200)).await;
        assert_eq!(broker.partitions("orders"), None);
        broker.create_topic("orders", 1);
        append_batches(&broker, 0, 20, 10);
        assert_eq!(receive_reset(&mut fixture).await, (10, 0, MoveReason::Recreated));
        assert_eq!(get_offsets(&decode_records(fixture.receive_data().await)), Vec::from_iter(0..20));
    }
}

#[tokio::test(start_paused = true)]
async fn recreation_between_fetches_is_detected_by_id_length_or_epoch() {
    for (broker, elections, records) in [
        (create_orders_topic(Broker::new(), 1), 0, 20),
        (create_broker_without_topic_ids(), 0, 5),
        (create_broker_without_topic_ids(), 2, 20),
    ] {
        for _ in 0..elections {
            broker.move_leader("orders", 0, 1);
        }
        let mut fixture = start_caught_up(&broker).await;
        broker.delete_topic("orders");
        broker.create_topic("orders", 1);
        append_batches(&broker, 0, records, 10);
        assert_eq!(receive_reset(&mut fixture).await, (10, 0, MoveReason::Recreated));
        assert_eq!(decode_records(fixture.receive_data().await).len(), records);
    }
}

#[tokio::test(start_paused = true)]
async fn leader_changes_outages_and_disconnects_cause_no_loss_or_duplicates() {
    let faults: [fn(&Broker); 6] = [
        |broker| broker.move_leader("orders", 0, 2),
        |broker| (1..=2).for_each(|node| broker.take_down(node)),
        |broker| broker.fail_next(Api::Fetch, 3, Fault::LoseReply),
        |broker| broker.fail_next(Api::Fetch, 1, Fault::Stall),
        |broker| broker.fail_next(Api::Fetch, 3, Fault::Error(-1)),
        |broker| broker.fail_next(Api::Fetch, 3, Fault::Error(75)),
    ];
    for broker in [create_orders_topic(Broker::builder().nodes(2).build(), 1), create_broker_without_topic_ids()] {
        let mut fixture = start_caught_up(&broker).await;
        for (inject_fault, offset) in faults.into_iter().zip(10..) {
            inject_fault(&broker);
            sleep(Duration::from_secs(1)).await;
            append_batches(&broker, 0, 1, 10);
            sleep(Duration::from_secs(300)).await;
            for node in 1..=2 {
                broker.bring_up(node);
            }
            assert_eq!(get_offsets(&decode_records(fixture.receive_data().await)), [offset]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn authorization_error_at_startup_ends_the_cursor() {
    let broker = create_orders_topic(Broker::new(), 1);
    let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    broker.fail_next(Api::Fetch, 1, Fault::Error(29));
    fixture.fetcher.start(&orders(0), Position::at(0));
    assert_eq!(receive_error_kind(&mut fixture).await, ErrorKind::Auth);
    append_batches(&broker, 0, 1, 10);
    sleep(Duration::from_secs(5)).await;
    assert!(fixture.events.is_empty());
}
