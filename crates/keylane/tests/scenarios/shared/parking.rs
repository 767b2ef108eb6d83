//! A bad key delays only itself. `KEYLANE_TEST_SCALE=100` runs these on 2,000,000 records with a 16 MiB buffer.

use keylane::{App, Handler, Retry};
use tokio::time::sleep;

use crate::support::*;

fn get_scale() -> usize {
    std::env::var("KEYLANE_TEST_SCALE").map_or(1, |text| text.parse().unwrap())
}

fn get_buffer_bytes() -> usize {
    (get_scale() << 19).min(16 << 20)
}

/// Sends 500-byte records, of which every tenth has one of `bad_key_count` bad keys. Returns the other records.
async fn send_good_and_bad_records(kafka: &Cluster, bad_key_count: usize) -> Vec<RecordId> {
    let key = |number: usize| {
        if number.is_multiple_of(10) {
            format!("bad{}", number / 10 % bad_key_count)
        } else {
            format!("k{}", number % 5003)
        }
    };
    let ids = kafka
        .send_records((0..20_000 * get_scale()).map(|number| kafka.make_record().key(key(number)).value([b'v'; 500])))
        .await;
    ids.into_iter().enumerate().filter(|(number, _)| !number.is_multiple_of(10)).map(|(_, id)| id).collect()
}

fn is_bad(record: &keylane::RawRecord) -> bool {
    record.key().unwrap().starts_with(b"bad")
}

fn make_retrying_app(kafka: &Cluster, journal: &Journal, handler: Handler<Journal>) -> App<Journal> {
    let listener = kafka.make_listener().retry(Retry::attempts(u32::MAX).backoff(ms(300)).multiplier(1.0));
    kafka.make_app(journal.clone()).buffer(get_buffer_bytes()).listen(listener, handler)
}

/// Restarts the app after a quarter of the good records, and moves the partition to another member after half.
async fn assert_isolation_across_restart_and_rebalance(
    bad_key_count: usize,
    handler: impl Fn(Flag) -> Handler<Journal>,
) {
    let (kafka, journal, release) = (Cluster::with_partitions(1).await, Journal::default(), Flag::default());
    let good_records = send_good_and_bad_records(&kafka, bad_key_count).await;
    let count_handled_good_records = || good_records.partition_point(|&id| journal.has_handled(id));
    // The rate limit prevents an instance from finishing before it is stopped.
    let start_instance = |rate: Option<usize>| {
        let app = make_retrying_app(&kafka, &journal, handler(release.clone()));
        app.control().listeners()[0].set_rate(rate.map(|rate| rate as f64)).unwrap();
        kafka.start_app(app)
    };
    let first = start_instance(Some(good_records.len() / 3));
    wait_until("a quarter of the good records are handled", async || {
        count_handled_good_records() > good_records.len() / 4
    })
    .await;
    first.stop_cleanly().await;
    let second = start_instance(Some(good_records.len() / 3));
    sleep(ms(500)).await;
    let third = start_instance(None);
    wait_until("half of the good records are handled", async || count_handled_good_records() > good_records.len() / 2)
        .await;
    second.stop_cleanly().await;
    wait_until("all good records are handled", async || good_records.iter().all(|&id| journal.has_handled(id))).await;

    third.wait_for_partitions(1).await;
    let get_status = || third.control.status().listeners.remove(0);
    let count_unhandled_records = || (kafka.list_produced().len() - journal.get_handled_count()) as u64;
    wait_until("the status counts the unhandled records", async || {
        get_status().partitions[0].unfinished == count_unhandled_records()
    })
    .await;
    assert!(count_unhandled_records() > 0 && get_status().partitions[0].parked_lanes > 0);
    assert!(get_status().lane_bytes + get_status().buffer_bytes < get_buffer_bytes() + (1 << 20));
    release.set();
    kafka.wait_for_zero_lag().await;
    third.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

fn make_stuck_key_handler(release: Flag) -> Handler<Journal> {
    make_failing_handler(move |record| is_bad(record) && !release.is_set())
}

#[apply(scenario!)]
async fn stuck_key_delays_only_itself_across_restart_and_rebalance() {
    assert_isolation_across_restart_and_rebalance(1, make_stuck_key_handler).await;
}

#[apply(scenario!)]
async fn two_hundred_stuck_keys_delay_only_themselves() {
    assert_isolation_across_restart_and_rebalance(200, make_stuck_key_handler).await;
}

#[apply(scenario!)]
async fn slow_key_delays_only_itself() {
    let make_slow_key_handler = |release: Flag| {
        make_journaled_handler(move |record| {
            let is_slow = is_bad(&record) && !release.is_set();
            async move {
                if is_slow {
                    sleep(ms(200)).await;
                }
                Ok(())
            }
        })
    };
    assert_isolation_across_restart_and_rebalance(1, make_slow_key_handler).await;
}

#[apply(scenario!)]
async fn full_progress_map_applies_backpressure_without_loss() {
    let (kafka, journal, release) = (Cluster::with_partitions(1).await, Journal::default(), Flag::default());
    send_good_and_bad_records(&kafka, 500).await;
    let start_instance =
        || kafka.start_app(make_retrying_app(&kafka, &journal, make_stuck_key_handler(release.clone())));
    let app = start_instance();
    app.wait_for_partitions(1).await;
    let get_stall_reason = || app.control.status().listeners.remove(0).partitions.remove(0).stall;
    wait_until("the status reports a full progress map", async || {
        get_stall_reason().is_some_and(|stall| stall.contains("progress map"))
    })
    .await;
    app.stop_cleanly().await;
    release.set();
    let app = start_instance();
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&kafka.list_produced());
}

#[apply(scenario!)]
async fn partition_that_cannot_park_does_not_starve_other_partitions() {
    let (kafka, journal) = (Cluster::with_partitions(4).await, Journal::with_order(keylane::Order::Partition));
    let ids = kafka
        .send_records((0..12_000).map(|number| kafka.make_record().partition(number % 4).value([b'v'; 500])))
        .await;
    let listener = kafka.make_listener().lanes(|_| ());
    let app = kafka.start_app(
        kafka
            .make_app(journal.clone())
            .buffer(2 << 20)
            .listen(listener, make_failing_handler(|record| record.partition() == 0)),
    );
    journal.wait_for_handled_count(9000).await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&ids.into_iter().filter(|id| id.0 != 0).collect::<Vec<_>>());
}
