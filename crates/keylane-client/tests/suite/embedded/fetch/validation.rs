//! A position moves only on evidence that a stale broker or a one-off error cannot explain.

use kafka_protocol::ResponseError;

use super::*;

fn create_kafka_2_7(node_count: i32) -> Broker {
    create_orders_topic(Broker::builder().nodes(node_count).emulate_kafka_2_7().build(), 1)
}

/// Expects the record at the log's end to be the next one delivered, with no move before it.
async fn assert_continues(broker: &Broker, fixture: &mut FetchFixture) {
    sleep(Duration::from_secs(20)).await;
    let end_offset = broker.end_offset("orders", 0);
    append_batches(broker, 0, 1, 10);
    assert_eq!(get_offsets(&decode_records(fixture.receive_data().await)), [end_offset]);
}

#[tokio::test(start_paused = true)]
async fn one_error_code_never_moves_a_position() {
    use ResponseError::*;
    for (api, code) in [
        (Api::Fetch, OffsetOutOfRange),
        (Api::Fetch, UnknownTopicOrPartition),
        (Api::Metadata, UnknownTopicOrPartition),
    ] {
        for broker in [create_orders_topic(Broker::new(), 1), create_kafka_2_7(1), create_kafka_2_7(3)] {
            let mut fixture = start_caught_up(&broker).await;
            broker.fail_next(api, 1, Fault::Error(code.code()));
            broker.fail_next(Api::Fetch, 1, Fault::Disconnect);
            assert_continues(&broker, &mut fixture).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn out_of_range_error_does_not_move_a_valid_position_without_an_epoch() {
    let broker = create_orders_topic(Broker::new(), 1);
    append_batches(&broker, 0, 10, 10);
    broker.fail_next(Api::Fetch, 1, Fault::Error(ResponseError::OffsetOutOfRange.code()));
    let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    assert_eq!(get_offsets(&fixture.read_to_end(&orders(0), 8).await.0), [8, 9]);
}

#[tokio::test(start_paused = true)]
async fn broker_that_starts_without_metadata_causes_no_replay() {
    for broker in [create_kafka_2_7(1), create_kafka_2_7(3), create_orders_topic(Broker::new(), 1)] {
        let mut fixture = start_caught_up(&broker).await;
        broker.restart_without_metadata(1);
        sleep(Duration::from_secs(30)).await;
        broker.restore_metadata(1);
        assert_continues(&broker, &mut fixture).await;
    }
}

#[tokio::test(start_paused = true)]
async fn restarted_broker_that_lists_itself_before_its_topics_causes_no_replay() {
    let broker = create_kafka_2_7(1);
    let mut fixture = start_caught_up(&broker).await;
    broker.take_down(1);
    let ready_at = Instant::now() + Duration::from_secs(5);
    let fault = Fault::Error(ResponseError::UnknownTopicOrPartition.code());
    broker.intercept(move |request| (request.api != Api::ApiVersions && Instant::now() < ready_at).then_some(fault));
    broker.bring_up(1);
    assert_continues(&broker, &mut fixture).await;
}

#[tokio::test(start_paused = true)]
async fn commit_newer_than_the_metadata_waits_for_a_current_broker() {
    for broker in [create_orders_topic(Broker::builder().nodes(3).build(), 1), create_kafka_2_7(3)] {
        append_batches(&broker, 0, 5, 10);
        broker.isolate(1);
        append_batches(&broker, 0, 5, 10);
        for position in [Position::new(8, 1), Position::at(8)] {
            let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
            fixture.fetcher.start(&orders(0), position);
            assert_eq!(get_offsets(&decode_records(fixture.receive_data().await)), [8, 9]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn commit_with_an_epoch_that_no_broker_knows_belongs_to_another_topic() {
    let broker = create_orders_topic(Broker::builder().nodes(3).build(), 1);
    append_batches(&broker, 0, 10, 10);
    let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    fixture.fetcher.start(&orders(0), Position::new(8, 4));
    assert_eq!(receive_reset(&mut fixture).await, (8, 0, MoveReason::Recreated));
}

#[tokio::test(start_paused = true)]
async fn log_without_the_epoch_of_the_position_has_diverged() {
    let broker = create_orders_topic(Broker::new(), 1);
    append_batches(&broker, 0, 3, 10);
    broker.move_leader("orders", 0, 1);
    append_batches(&broker, 0, 9, 10);
    // Epoch 2 leaves no record in this log, whose epoch 1 covers offsets 3 to 11.
    for _ in 0..2 {
        broker.move_leader("orders", 0, 1);
    }
    let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    fixture.fetcher.start(&orders(0), Position::new(10, 2));
    assert_eq!(receive_reset(&mut fixture).await, (10, 3, MoveReason::Truncated));
}

#[tokio::test(start_paused = true)]
async fn broker_without_offset_for_leader_epoch_is_read_from_the_commit() {
    let broker = create_orders_topic(Broker::builder().max_version(Api::OffsetForLeaderEpoch, 1).build(), 1);
    append_batches(&broker, 0, 10, 10);
    broker.move_leader("orders", 0, 1);
    let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    fixture.fetcher.start(&orders(0), Position::new(8, 0));
    assert_eq!(get_offsets(&decode_records(fixture.receive_data().await)), [8, 9]);
}

fn replace_topic(broker: &Broker) {
    broker.delete_topic("orders");
    broker.create_topic("orders", 1);
    append_batches(broker, 0, 20, 11);
}

#[tokio::test(start_paused = true)]
async fn replacement_without_topic_ids_is_detected_after_an_outage() {
    let broker = create_kafka_2_7(1);
    let mut fixture = start_caught_up(&broker).await;
    broker.take_down(1);
    sleep(Duration::from_secs(5)).await;
    replace_topic(&broker);
    broker.restart_without_metadata(1);
    broker.restore_metadata(1);
    assert_eq!(receive_reset(&mut fixture).await, (10, 0, MoveReason::Recreated));
}

#[tokio::test(start_paused = true)]
async fn replacement_without_topic_ids_is_detected_on_resume() {
    for is_replaced in [false, true] {
        let broker = create_kafka_2_7(1);
        append_batches(&broker, 0, 10, 10);
        let client = connect(&broker, &[]).await;
        let mut fixture = FetchFixture::new(&client, MIB);
        fixture.read_to_end(&orders(0), 0).await;
        fixture.fetcher.stop(&orders(0));
        sleep(Duration::from_secs(5)).await;
        if is_replaced {
            replace_topic(&broker);
        }
        fixture.fetcher.start_in_topic(&orders(0), Position::new(7, 0), client.get_topic_identity("orders"));
        if is_replaced {
            assert_eq!(receive_reset(&mut fixture).await, (7, 0, MoveReason::Recreated));
        } else {
            assert_eq!(get_offsets(&decode_records(fixture.receive_data().await)), [7, 8, 9]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn compaction_without_topic_ids_is_no_replacement() {
    let broker = create_kafka_2_7(1);
    let mut builder = BatchBuilder::new();
    for (timestamp_ms, key) in [(1, b"a"), (2, b"b"), (3, b"a")] {
        builder.append(timestamp_ms, Some(key), Some(b"value"), &[]);
    }
    broker.append("orders", 0, builder.finish(ProducerInfo::NONE, Compression::None).unwrap());
    let mut fixture = FetchFixture::new(&connect(&broker, &[]).await, MIB);
    fixture.read_to_end(&orders(0), 0).await;
    broker.compact("orders", 0);
    broker.fail_next(Api::Fetch, 1, Fault::Error(ResponseError::UnknownTopicOrPartition.code()));
    assert_continues(&broker, &mut fixture).await;
}

#[tokio::test(start_paused = true)]
async fn fetching_leaves_an_isolated_leader_that_returns_empty_responses() {
    for broker in [create_orders_topic(Broker::builder().nodes(3).build(), 1), create_kafka_2_7(3)] {
        let mut fixture = start_caught_up(&broker).await;
        for offset in 10..16 {
            let node = broker.leader("orders", 0);
            broker.isolate(node);
            append_batches(&broker, 0, 1, 10);
            let isolated_at = Instant::now();
            assert_eq!(get_offsets(&decode_records(fixture.receive_data().await)), [offset]);
            assert!(isolated_at.elapsed() < Duration::from_secs(5), "{:?}", isolated_at.elapsed());
            broker.restore_metadata(node);
            sleep(Duration::from_millis(offset as u64 * 700)).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn stale_broker_neither_deletes_a_topic_nor_restores_its_predecessor() {
    for broker in [Broker::builder().nodes(3).build(), Broker::builder().nodes(3).emulate_kafka_2_7().build()] {
        broker.freeze_metadata(2);
        broker.create_topic("orders", 1);
        let mut fixture = start_caught_up(&broker).await;
        assert_continues(&broker, &mut fixture).await;

        broker.restore_metadata(2);
        broker.freeze_metadata(2);
        broker.delete_topic("orders");
        sleep(Duration::from_secs(20)).await;
        broker.create_topic("orders", 1);
        append_batches(&broker, 0, 20, 11);
        assert_eq!(receive_reset(&mut fixture).await, (11, 0, MoveReason::Recreated));
        assert_eq!(decode_records(fixture.receive_data().await).len(), 20);
        assert_continues(&broker, &mut fixture).await;
    }
}

#[tokio::test(start_paused = true)]
async fn authorization_error_is_an_outage_once_the_topic_was_fetched() {
    let fault = Fault::Error(ResponseError::TopicAuthorizationFailed.code());
    for broker in [create_orders_topic(Broker::new(), 1), create_kafka_2_7(1)] {
        let mut fixture = start_caught_up(&broker).await;
        broker.intercept(move |request| matches!(request.api, Api::Fetch | Api::Metadata).then_some(fault));
        sleep(Duration::from_secs(30)).await;
        broker.clear_faults();
        assert_continues(&broker, &mut fixture).await;
    }
}

#[tokio::test(start_paused = true)]
async fn connection_that_keeps_denying_leadership_is_replaced() {
    let broker = create_orders_topic(Broker::new(), 1);
    let mut fixture = start_caught_up(&broker).await;
    let mut misrouted_connection = None;
    broker.intercept(move |request| {
        let is_misrouted =
            request.api == Api::Fetch && *misrouted_connection.get_or_insert(request.connection) == request.connection;
        is_misrouted.then_some(Fault::Error(ResponseError::NotLeaderOrFollower.code()))
    });
    assert_continues(&broker, &mut fixture).await;
}
