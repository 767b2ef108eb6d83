//! Processes start, stop and are killed under load. The endpoint must receive every record once, and each key in order.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rustix::process::Signal;
use tokio::time::Instant;

use crate::Backend;
use crate::support::{Call, Endpoint, Reply, Service, TopicFixture, wait_until};

const KEY_COUNT: usize = 1000;
/// The commit interval is 250 ms. The rest is a margin for a loaded machine.
const COMMIT_WINDOW: Duration = Duration::from_secs(3);

/// A topic of numbered records, and an endpoint that takes 0 to 20 ms and fails the first attempt of 1% of them. The
/// backoff is longer than the interval between a key's records, so reordering would be detected.
pub(crate) struct LoadTest {
    pub(crate) fixture: TopicFixture,
    pub(crate) endpoint: Endpoint,
    flags: String,
    sent_count: usize,
    instance_count: usize,
}

impl LoadTest {
    pub(crate) async fn new(partitions: i32, flags: &str) -> Self {
        let endpoint = Endpoint::start(|call| {
            let should_fail = parse_number(call).is_multiple_of(101) && call.get_header("kafka-attempt") == Some("1");
            Reply::with_status(if should_fail { 503 } else { 200 })
                .with_delay(Duration::from_millis(fastrand::u64(0..=20)))
        });
        Self {
            fixture: TopicFixture::new(partitions).await,
            endpoint: endpoint.await,
            flags: flags.to_owned(),
            sent_count: 0,
            instance_count: 0,
        }
    }

    async fn send(&mut self, count: usize) {
        self.fixture.send_numbers(self.sent_count..self.sent_count + count, KEY_COUNT).await;
        self.sent_count += count;
    }

    /// Sends `count` more records, and returns when half of them are handled.
    async fn send_and_wait_for_half(&mut self, count: usize) {
        self.send(count).await;
        self.endpoint.wait_for_success_count(self.sent_count - count / 2).await;
    }

    /// Starts a process, and sends records until it has received one.
    async fn start_instance(&mut self) -> Service {
        self.instance_count += 1;
        let name = self.instance_count.to_string();
        let service =
            self.fixture.start_service(&self.endpoint, &format!("{} --http-header X-Instance:{name}", self.flags));
        let mut checked_count = self.endpoint.lock_calls().len();
        wait_until("the new process gets a record", async || {
            self.send(10).await;
            let calls = self.endpoint.lock_calls();
            let start_index = checked_count;
            checked_count = calls.len();
            calls[start_index..].iter().any(|call| call.get_header("x-instance") == Some(&name))
        })
        .await;
        service
    }

    async fn finish(&self, services: impl IntoIterator<Item = Service>) {
        self.endpoint.wait_for_success_count(self.sent_count).await;
        self.fixture.wait_for_zero_lag().await;
        for mut service in services {
            service.stop().await;
        }
        assert_eq!(self.fixture.fetch_lag().await, 0);
        let handled: BTreeSet<usize> =
            self.endpoint.lock_calls().iter().filter(|call| call.has_succeeded()).map(parse_number).collect();
        let lost: Vec<usize> = (0..self.sent_count).filter(|number| !handled.contains(number)).collect();
        assert_eq!(lost, [0; 0], "lost");
    }

    /// Asserts that each call of a key starts after the previous one has ended, and is for the key's first unhandled
    /// record.
    fn assert_once_and_in_order(&self) {
        let calls = self.endpoint.lock_calls();
        let mut latest: BTreeMap<usize, &Call> = BTreeMap::new();
        for call in calls.iter() {
            let key = parse_number(call) % KEY_COUNT;
            let Some(previous) = latest.insert(key, call) else {
                assert_eq!(parse_number(call), key, "out of order");
                continue;
            };
            assert!(
                previous.response.is_some_and(|(ended_at, _)| ended_at <= call.started_at),
                "overlapping calls:\n{previous:?}\n{call:?}"
            );
            let expected = parse_number(previous) + if previous.has_succeeded() { KEY_COUNT } else { 0 };
            assert_eq!(parse_number(call), expected, "duplicate or out of order:\n{previous:?}\n{call:?}");
        }
    }
}

fn parse_number(call: &Call) -> usize {
    call.get_body_text().parse().unwrap()
}

#[tokio::test]
async fn restarts_and_second_instance_cause_no_loss_duplicates_or_reordering() {
    let mut load = LoadTest::new(3, "").await;
    let mut first = load.start_instance().await;
    for _ in 0..3 {
        load.send_and_wait_for_half(Backend::LOAD_RECORD_COUNT / 5).await;
        first.stop().await;
        first = load.start_instance().await;
    }
    load.send_and_wait_for_half(Backend::LOAD_RECORD_COUNT / 5).await;
    let second = load.start_instance().await;
    load.send_and_wait_for_half(Backend::LOAD_RECORD_COUNT / 5).await;
    load.finish([first, second]).await;
    load.assert_once_and_in_order();
}

#[tokio::test]
async fn sigkill_loses_nothing_and_redelivers_only_records_since_the_last_commit() {
    let mut load = LoadTest::new(3, "-X session.timeout.ms=6000").await;
    let mut first = load.start_instance().await;
    let mut kills = BTreeMap::new();
    for _ in 0..3 {
        load.send_and_wait_for_half(Backend::LOAD_RECORD_COUNT / 5).await;
        first.send_signal(Signal::KILL);
        let killed_at = Instant::now();
        assert_eq!(first.wait_for_exit().await, None);
        kills.insert(load.instance_count.to_string(), (killed_at, load.fixture.fetch_committed_offsets().await));
        first = load.start_instance().await;
    }
    load.send_and_wait_for_half(Backend::LOAD_RECORD_COUNT / 5).await;
    let second = load.start_instance().await;
    load.send_and_wait_for_half(Backend::LOAD_RECORD_COUNT / 5).await;
    load.finish([first, second]).await;

    let calls = load.endpoint.lock_calls();
    let mut handled = BTreeMap::new();
    for call in calls.iter().filter(|call| call.has_succeeded()) {
        assert!(
            parse_number(call) < KEY_COUNT || handled.contains_key(&(parse_number(call) - KEY_COUNT)),
            "out of order: {call:?}"
        );
        let Some(previous) = handled.insert(parse_number(call), call) else { continue };
        let get_numeric_header = |header| previous.get_header(header).unwrap().parse::<i64>().unwrap();
        let (killed_at, committed) = kills
            .get(previous.get_header("x-instance").unwrap())
            .expect("a duplicate of a process that was not killed");
        assert!(
            get_numeric_header("kafka-offset") >= committed[get_numeric_header("kafka-partition") as usize],
            "duplicate of a committed record: {call:?}"
        );
        assert!(
            previous.started_at + COMMIT_WINDOW >= *killed_at,
            "duplicate of a record that finished before the commit window: {call:?}"
        );
        assert_eq!(previous.get_header("idempotency-key"), call.get_header("idempotency-key"));
    }
}

/// Restarts each of three processes in sequence.
pub(crate) async fn assert_clean_rolling_restart(mut load: LoadTest) {
    let mut services = vec![load.start_instance().await, load.start_instance().await, load.start_instance().await];
    for service in &mut services {
        load.send_and_wait_for_half(KEY_COUNT).await;
        service.stop().await;
        *service = load.start_instance().await;
    }
    load.finish(services).await;
    load.assert_once_and_in_order();
}

/// Uses an eager assignor, where the tests above use the cooperative one. The library's scenarios cover all four.
#[tokio::test]
async fn rolling_restart_with_range_assignor_causes_no_loss_or_duplicates() {
    assert_clean_rolling_restart(LoadTest::new(6, "-X partition.assignment.strategy=range").await).await;
}
