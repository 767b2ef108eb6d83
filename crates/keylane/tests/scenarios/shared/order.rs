//! Order and concurrency.

use futures_util::FutureExt;
use keylane::client::NewTopic;
use keylane::{Json, Listener, Order, Outgoing, RawRecord, Record, Text, blocking, each};
use tokio::time::sleep;

use crate::support::*;

#[apply(scenario!)]
async fn concurrency_exceeds_partition_count_and_each_key_stays_in_order() {
    let (kafka, journal) = (Cluster::with_partitions(3).await, Journal::default());
    kafka.send_numbers(10_000, 1000).await;
    let handler = make_journaled_handler(|record| async move {
        sleep(ms(fastrand::u64(0..20))).await;
        if record.attempt() == 1 && record.offset() % 100 == 7 { Err("transient".into()) } else { Ok(()) }
    });
    let app =
        kafka.start_listener(journal.clone(), kafka.make_listener().concurrency(200).retry(make_fast_retry()), handler);
    kafka.wait_for_zero_lag().await;
    assert_eq!(app.stop_cleanly().await.handled, 10_000);
    journal.assert_handled_once(&kafka.list_produced());
    assert!(
        (100..=200).contains(&journal.get_max_running_count()),
        "{} calls ran concurrently",
        journal.get_max_running_count()
    );
}

#[apply(scenario!)]
async fn immediate_calls_preserve_order_in_every_order_mode() {
    for (order, key_count) in [(Order::Key, 7), (Order::Key, 0), (Order::Partition, 50), (Order::None, 0)] {
        let (kafka, journal) = (Cluster::with_partitions(2).await, Journal::with_order(order));
        kafka.send_numbers(8000, key_count).await;
        let handler = make_failing_handler(|record| record.attempt() == 1 && record.offset() % 1000 == 500);
        let app =
            kafka.start_listener(journal.clone(), kafka.make_listener().order(order).retry(make_fast_retry()), handler);
        kafka.wait_for_zero_lag().await;
        app.stop_cleanly().await;
        journal.assert_handled_once(&kafka.list_produced());
    }
}

#[apply(scenario!)]
async fn keyless_records_share_a_lane_unless_order_is_none() {
    for (order, expected_concurrency) in [(Order::Key, 1), (Order::None, 10)] {
        let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::with_order(order));
        kafka.send_numbers(10, 0).await;
        let app = kafka.start_listener(journal.clone(), kafka.make_listener().order(order), make_slow_handler(ms(200)));
        kafka.wait_for_zero_lag().await;
        app.stop_cleanly().await;
        journal.assert_handled_once(&kafka.list_produced());
        assert_eq!(journal.get_max_running_count(), expected_concurrency);
    }
}

#[apply(scenario!)]
async fn no_record_is_committed_before_its_call_completes() {
    for kind in HandlerKind::ALL {
        let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::with_order(Order::None));
        kafka.send_numbers(10, 0).await;
        let release = Flag::default();
        let handler_release = release.clone();
        let listener = kafka.make_listener().order(Order::None);
        let app = kind
            .add_listener(kafka.make_app(journal.clone()), listener, move |_| handler_release.wait_until_set().map(Ok));
        let app = kafka.start_app(app);
        wait_until("10 calls are running", async || journal.get_running_count() == 10).await;
        sleep(ms(600)).await;
        assert_eq!(kafka.fetch_committed_offset(0).await, Some(0), "{kind:?}");
        release.set();
        kafka.wait_for_zero_lag().await;
        app.stop_cleanly().await;
        journal.assert_handled_once(&kafka.list_produced());
    }
}

#[apply(scenario!)]
async fn lane_function_determines_order_and_concurrency() {
    // Each lane has records of all 4 keys, and each key has records in all 3 lanes.
    fn get_lane(record: &RawRecord) -> u8 {
        (record.offset() % 3) as u8
    }
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(120, 4).await;
    let handler = each(Text, async |journal: Journal, record| {
        let call = journal.begin_call_in_lane(&record, Some(vec![get_lane(&record)]));
        sleep(ms(fastrand::u64(5..20))).await;
        call.succeed();
        Ok(())
    });
    let app = kafka.start_listener(journal.clone(), kafka.make_listener().lanes(get_lane), handler);
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
    assert_eq!(journal.get_max_running_count(), 3);
}

#[apply(scenario!)]
async fn blocking_calls_run_concurrently_on_separate_threads() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_numbers(8, 8).await;
    let barrier = std::sync::Barrier::new(8);
    let handler = blocking(Text, move |journal: Journal, record| {
        let call = journal.begin_call(&record);
        barrier.wait();
        call.succeed();
        Ok(())
    });
    let app = kafka.start_listener(journal.clone(), kafka.make_listener(), handler);
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn listener_can_publish_to_a_topic_that_the_same_app_consumes() {
    let (kafka, journal) = (Cluster::with_partitions(2).await, Journal::default());
    let doubled_topic = kafka.create_topic(NewTopic::new(kafka.make_name("doubled")).partitions(2)).await;
    kafka.send_numbers(50, 5).await;
    let output_topic = doubled_topic.clone();
    let doubling_handler = each(Json, move |_, record: Record<u64>| {
        let event =
            Outgoing::to(&output_topic).key(record.key().unwrap()).json(&(record.value * 2)).header("type", "Doubled");
        async move { Ok(record.producer().send(event).await.map(drop)?) }
    });
    let app = kafka
        .make_app(journal.clone())
        .listen(kafka.make_listener(), doubling_handler)
        .listen(Listener::new(&doubled_topic), make_immediate_handler());
    let app = kafka.start_app(app);
    kafka.wait_for_zero_lag().await;
    let published = kafka.read_topic(&doubled_topic).await;
    assert_eq!(published.len(), 50, "a record was committed before its output was acknowledged");
    assert_eq!(published[0].get_header("spring_json_header_types"), Some(&br#"{"type":"java.lang.String"}"#[..]));
    journal.wait_for_handled_count(50).await;
    assert_eq!(app.stop_cleanly().await.handled, 100);
    journal.assert_handled_once(
        &published.iter().map(|record| (record.partition().partition, record.offset())).collect::<Vec<_>>(),
    );
}
