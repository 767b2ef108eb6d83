//! The fetch budget, fairness between partitions, and long polls.

use std::ops::Range;

use super::*;

async fn start_reading(
    broker: &Broker,
    partitions: i32,
    budget_bytes: usize,
    settings: &[(&str, &str)],
) -> FetchFixture {
    let fixture = FetchFixture::new(&connect(broker, settings).await, budget_bytes);
    for partition in 0..partitions {
        fixture.fetcher.start(&orders(partition), Position::at(0));
    }
    fixture
}

/// Reads `partitions` up to `end`, asserts that there is no gap or duplicate, and returns the undecoded data of all
/// others.
async fn read_partitions(fixture: &mut FetchFixture, partitions: Range<i32>, end: i64) -> Vec<CompletedFetch> {
    let (mut positions, mut others) = (vec![0; partitions.len()], Vec::new());
    while positions.iter().any(|&position| position < end) {
        let event = fixture.receive_event().await;
        match event.kind {
            FetchEventKind::Data(fetched) if partitions.contains(&event.partition.partition) => {
                let position = &mut positions[(event.partition.partition - partitions.start) as usize];
                let expected = *position..fetched.next_offset();
                *position = expected.end;
                assert_eq!(get_offsets(&decode_records(fetched)), Vec::from_iter(expected));
            }
            FetchEventKind::Data(fetched) => others.push(fetched),
            FetchEventKind::LogRange { .. } => {}
            other => panic!("expected data, got {other:?}"),
        }
    }
    others
}

#[tokio::test(start_paused = true)]
async fn unconsumed_data_stays_within_the_budget_and_none_is_lost() {
    let broker = create_orders_topic(Broker::builder().nodes(3).build(), 90);
    for partition in 0..90 {
        append_batches(&broker, partition, 20, 4 * KIB);
    }
    let fetches = count_fetches(&broker);
    let mut fixture = start_reading(&broker, 90, 256 * KIB, &[]).await;
    for _ in 0..100 {
        sleep(Duration::from_millis(100)).await;
        // Buffers are rounded up by a quarter at most, and each broker may add one batch.
        assert!(fixture.pool.live_bytes() <= (256 + 3 * 5) * KIB * 5 / 4, "{}", fixture.pool.live_bytes());
    }
    fetches();
    sleep(Duration::from_secs(10)).await;
    assert_eq!(fetches(), 0);
    read_partitions(&mut fixture, 0..90, 20).await;
    assert_eq!(fixture.pool.live_bytes(), 0);
}

#[tokio::test(start_paused = true)]
async fn partitions_that_are_not_consumed_do_not_starve_the_rest() {
    let broker = create_orders_topic(Broker::new(), 12);
    for partition in 0..12 {
        append_batches(&broker, partition, 200, 4 * KIB);
    }
    let mut fixture = start_reading(&broker, 12, MIB, &[]).await;
    let start = Instant::now();
    let stalled = read_partitions(&mut fixture, 10..12, 200).await;
    assert!(start.elapsed() < Duration::from_secs(2), "{:?}", start.elapsed());
    // The stalled data has moved to other buffers meanwhile.
    assert!(stalled.into_iter().flat_map(decode_records).all(|(_, value)| value == [b'x'; 4 * KIB]));
}

#[tokio::test(start_paused = true)]
async fn batches_larger_than_every_limit_are_fetched_alongside_small_ones() {
    let broker = create_orders_topic(Broker::new(), 4);
    for (partition, value_bytes) in (0..).zip([100, 300 * KIB, 100, 20 * KIB]) {
        append_batches(&broker, partition, 5, value_bytes);
    }
    let mut fixture = start_reading(&broker, 4, 64 * KIB, &[("max.partition.fetch.bytes", "1000")]).await;
    let start = Instant::now();
    read_partitions(&mut fixture, 0..4, 5).await;
    assert!(start.elapsed() < Duration::from_millis(100), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn partitions_are_served_round_robin_when_a_response_fits_one() {
    let broker = create_orders_topic(Broker::new(), 3);
    for partition in 0..3 {
        append_batches(&broker, partition, 4, KIB);
    }
    let mut fixture = start_reading(&broker, 3, MIB, &[("fetch.max.bytes", "1500")]).await;
    let mut served = Vec::new();
    while served.len() < 12 {
        let event = fixture.receive_event().await;
        if let FetchEventKind::Data(_) = event.kind {
            served.push(event.partition.partition);
        }
    }
    assert_eq!(served, [0, 1, 2].repeat(4));
}

#[tokio::test(start_paused = true)]
async fn busy_partition_does_not_wait_behind_long_polls() {
    let broker = create_orders_topic(Broker::builder().nodes(2).build(), 4);
    append_batches(&broker, 0, 500, 4 * KIB);
    let mut fixture = start_reading(&broker, 4, 256 * KIB, &[("fetch.max.wait.ms", "20000")]).await;
    let (start, mut working, mut position) = (Instant::now(), Duration::ZERO, 0);
    while position < 500 {
        let fetched = fixture.receive_data().await;
        let work = Duration::from_millis((fetched.next_offset() - position) as u64);
        sleep(work).await;
        working += work;
        position = fetched.next_offset();
    }
    assert!(start.elapsed() < working * 5 / 4, "{:?} for {working:?} of work", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn stalled_partition_costs_few_requests_and_resumes_immediately() {
    let broker = create_orders_topic(Broker::new(), 2);
    append_batches(&broker, 0, 200, 4 * KIB);
    let fetches = count_fetches(&broker);
    let mut fixture = start_reading(&broker, 2, 256 * KIB, &[("fetch.max.wait.ms", "20000")]).await;
    sleep(Duration::from_secs(100)).await;
    assert!(fetches() < 30);
    let start = Instant::now();
    read_partitions(&mut fixture, 0..1, 200).await;
    assert!(start.elapsed() < Duration::from_millis(100), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn start_interrupts_a_long_poll_and_stop_ends_the_data() {
    let broker = create_orders_topic(Broker::new(), 2);
    append_batches(&broker, 1, 3, 10);
    let mut fixture = start_reading(&broker, 1, MIB, &[("fetch.max.wait.ms", "20000")]).await;
    assert!(matches!(
        fixture.receive_event().await.kind,
        FetchEventKind::LogRange { end_offset: 0, log_start_offset: 0 }
    ));
    for first in [0, 2, 1] {
        sleep(Duration::from_secs(1)).await;
        let start = Instant::now();
        assert_eq!(get_offsets(&fixture.read_to_end(&orders(1), first).await.0), Vec::from_iter(first..3));
        assert!(start.elapsed() < Duration::from_millis(10), "{:?}", start.elapsed());
    }
    fixture.fetcher.stop(&orders(1));
    append_batches(&broker, 1, 3, 10);
    sleep(Duration::from_secs(60)).await;
    assert!(fixture.events.is_empty());
}

#[tokio::test(start_paused = true)]
async fn fetch_min_bytes_delays_a_response_until_reached_or_max_wait() {
    let broker = create_orders_topic(Broker::new(), 1);
    let mut fixture =
        start_reading(&broker, 1, MIB, &[("fetch.min.bytes", "5000"), ("fetch.max.wait.ms", "3000")]).await;
    fixture.receive_event().await;
    for (value_bytes, seconds) in [(100, 3), (6000, 0)] {
        let start = Instant::now();
        append_batches(&broker, 0, 1, value_bytes);
        fixture.receive_data().await;
        assert_eq!(start.elapsed().as_secs(), seconds);
    }
}

#[tokio::test(start_paused = true)]
async fn idle_fetcher_sends_one_request_per_max_wait_and_none_once_dropped() {
    let broker = create_orders_topic(Broker::new(), 200);
    let fetches = count_fetches(&broker);
    let FetchFixture { fetcher, events, .. } = start_reading(&broker, 200, MIB, &[("fetch.max.wait.ms", "1000")]).await;
    sleep(Duration::from_millis(9500)).await;
    assert_eq!((fetches(), events.len()), (11, 200));
    drop(fetcher);
    sleep(Duration::from_secs(10)).await;
    assert_eq!((fetches(), events.is_closed()), (0, true));
}

#[tokio::test(start_paused = true)]
async fn seeks_and_resumes_apply_immediately_and_reuse_connections() {
    let broker = create_orders_topic(Broker::builder().nodes(2).build(), 3);
    for partition in 1..3 {
        append_batches(&broker, partition, 3, 10);
    }
    let connections = Arc::new(parking_lot::Mutex::new(std::collections::BTreeSet::new()));
    let seen = connections.clone();
    broker.intercept(move |request| {
        if request.api == Api::Fetch {
            seen.lock().insert(request.connection);
        }
        None
    });
    let mut fixture = start_reading(&broker, 1, MIB, &[]).await;
    for round in 0..60 {
        sleep(Duration::from_millis(round * 13)).await;
        let (partition, started_at) = (orders(1 + round as i32 % 2), Instant::now());
        assert_eq!(get_offsets(&fixture.read_to_end(&partition, 1).await.0), [1, 2]);
        assert!(started_at.elapsed() < Duration::from_millis(10), "{:?}", started_at.elapsed());
        if round % 3 == 0 {
            fixture.fetcher.stop(&partition);
        }
    }
    assert!(connections.lock().len() <= 4, "{} connections to two brokers", connections.lock().len());
}
