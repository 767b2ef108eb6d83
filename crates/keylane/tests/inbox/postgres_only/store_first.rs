//! Store-first, with the embedded broker.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keylane::inbox::{Inbox, RowFilter, RowStatus, Rows, sqlx};
use keylane::testing::TestBroker;
use keylane::{App, Failure, Handler, Json, Listener, Outgoing, Raw, Record, Retry, each};
use keylane_test_support::wait_until;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::support::run_app_during;
use crate::once::{create_broker, make_listener};
use crate::{Db, Server, open_inbox};

const HOUR: Duration = Duration::from_secs(3600);

/// Returns each row's status and attempt count, in sequence order.
async fn read_row_states(inbox: &Inbox<Db>) -> Vec<String> {
    let query = sqlx::query_scalar("SELECT status || ' ' || attempts FROM keylane_inbox ORDER BY sequence");
    query.fetch_all(inbox.pool()).await.unwrap()
}

async fn wait_for_row_states(inbox: &Inbox<Db>, expected: &[&str]) {
    wait_until(&format!("the rows are {expected:.40?}"), async || read_row_states(inbox).await == expected).await;
}

/// Returns the values of the successful calls, in order.
fn list_handled_values(kafka: &TestBroker) -> Vec<i64> {
    kafka.calls().iter().filter(|call| call.failure.is_none()).map(|call| call.record.json()).collect()
}

fn make_failing_handler(should_fail: impl Fn(i64) -> bool + Send + Sync + 'static) -> Handler<()> {
    each(Json, move |(), record: Record<i64>| {
        std::future::ready(if should_fail(record.value) { Err(Failure::retry("database\0 error")) } else { Ok(()) })
    })
}

/// Returns a handler whose calls wait until `gate` has a permit.
fn make_gated_handler(gate: &Arc<Semaphore>) -> Handler<()> {
    let gate = gate.clone();
    each(Json, move |(), _: Record<i64>| {
        let gate = gate.clone();
        async move { Ok(gate.acquire().await.map(drop)?) }
    })
}

fn send_numbers(kafka: &TestBroker, key: &str, numbers: impl IntoIterator<Item = i64>) {
    for number in numbers {
        kafka.send(Outgoing::to("in").key(key).json(&number));
    }
}

async fn run_app(kafka: &TestBroker, listener: Listener, handler: Handler<()>, scenario: impl Future<Output = ()>) {
    assert!(run_app_during(App::new("group", ()).listen(listener, handler), kafka, scenario).await.is_clean());
}

#[tokio::test]
async fn offsets_are_committed_before_calls_complete_and_row_status_after() {
    let (server, kafka, gate) = (Server::start(), create_broker(0..3), Arc::new(Semaphore::new(0)));
    let inbox = open_inbox(&server).await.unwrap();
    let scenario = async {
        kafka.caught_up("group").await;
        assert_eq!(read_row_states(&inbox).await, ["received 0"; 3]);
        gate.add_permits(1);
        wait_for_row_states(&inbox, &["done 1"; 3]).await;
    };
    run_app(&kafka, make_listener().store_first(&inbox), make_gated_handler(&gate), scenario).await;
}

#[tokio::test]
async fn stored_record_is_delivered_unchanged() {
    let (server, kafka) = (Server::start(), create_broker([]));
    let unusual_record =
        Outgoing::to("in").key([0, 255]).value([0; 300_000]).raw_header("twice", [0]).raw_header("twice", [255]);
    for record in [unusual_record.header("é", "\"text\""), Outgoing::to("in"), Outgoing::to("in").key("").value("")] {
        kafka.send(record.timestamp_ms(1234));
    }
    let mut results = Vec::new();
    for (group, listener) in [("plain", make_listener()), ("stored", make_listener().store_first(&server.url))] {
        let received = Arc::new(Mutex::new(Vec::new()));
        let handler = each(Raw, async |received: Arc<Mutex<Vec<_>>>, record| {
            let headers = format!("{:?}", Vec::from_iter(record.headers()));
            let position = (record.offset(), record.leader_epoch(), record.timestamp_ms());
            received.lock().push((position, record.id(), record.key().map(Vec::from), record.value, headers));
            Ok(())
        });
        let app = App::new(group, received.clone()).buffer(64 << 10).listen(listener, handler);
        app.run(&kafka, kafka.calls_ended(3 * (results.len() + 1))).await.unwrap();
        received.lock().sort();
        results.push(received.lock().clone());
    }
    assert!(results[0].len() == 3 && results[0] == results[1]);
}

#[tokio::test]
async fn next_owner_continues_attempt_count_and_runs_old_rows_before_recreated_topic() {
    let (server, old_kafka, new_kafka) = (Server::start(), create_broker([]), create_broker([]));
    let inbox = open_inbox(&server).await.unwrap();
    let make_stored_listener = || make_listener().retry(Retry::attempts(2).backoff(HOUR)).store_first(&inbox);
    send_numbers(&old_kafka, "key", 0..3);
    let waiting = wait_for_row_states(&inbox, &["done 1", "received 1", "received 0"]);
    run_app(&old_kafka, make_stored_listener(), make_failing_handler(|number| number == 1), waiting).await;

    send_numbers(&new_kafka, "key", 3..5);
    let finished = wait_for_row_states(&inbox, &["done 1", "failed 2", "done 1", "done 1", "done 1"]);
    run_app(&new_kafka, make_stored_listener(), make_failing_handler(|number| number == 1), finished).await;
    assert_eq!((new_kafka.calls()[0].attempt, list_handled_values(&new_kafka)), (2, vec![2, 3, 4]));
    assert_eq!(new_kafka.records("dead")[0].header("kafka_dlt-original-offset"), Some(&1_i64.to_be_bytes()[..]));
}

#[tokio::test]
async fn backlog_of_held_key_stays_in_the_table_and_runs_in_order_after_retry() {
    let (server, kafka, is_broken) = (Server::start(), create_broker([]), Arc::new(AtomicBool::new(true)));
    let inbox = open_inbox(&server).await.unwrap();
    let rows = Rows::connect(&server.url).await.unwrap();
    send_numbers(&kafka, "bad", 0..3000);
    send_numbers(&kafka, "good", [3000]);
    let handler_is_broken = is_broken.clone();
    let handler = make_failing_handler(move |number| number == 0 && handler_is_broken.load(Ordering::Relaxed));
    let holding_listener = Listener::new("in").retry(Retry::attempts(1)).store_first(&inbox);
    let app = App::new("group", ()).buffer(256 << 10).listen(holding_listener, handler);
    let control = app.control();
    let scenario = async {
        wait_for_row_states(&inbox, &[&["failed 1"][..], &["received 0"; 2999], &["done 1"]].concat()).await;
        let status = control.status().listeners.remove(0);
        assert!(status.lane_bytes < 256 << 10 && status.partitions[0].parked_lanes == 1, "{status:?}");
        let failed = RowFilter::default().with_status(RowStatus::Failed);
        let row = rows.list(&failed, 10).await.unwrap().remove(0);
        assert_eq!((row.offset, row.is_held, row.last_error.as_deref()), (0, true, Some("database  error")));

        is_broken.store(false, Ordering::Relaxed);
        assert_eq!(rows.retry(&failed).await.unwrap(), 1);
        wait_until("all rows are done", async || rows.count(&RowFilter::default()).await.unwrap()[0].done == 3001)
            .await;
    };
    run_app_during(app, &kafka, scenario).await;
    assert_eq!(list_handled_values(&kafka), Vec::from_iter([3000].into_iter().chain(0..3000)));
}

#[tokio::test]
async fn failed_rows_are_not_pruned_and_can_be_retried() {
    let (server, kafka, is_broken) = (Server::start(), create_broker([]), Arc::new(AtomicBool::new(true)));
    let inbox = open_inbox(&server).await.unwrap().retention(Duration::ZERO);
    send_numbers(&kafka, "key", 0..4);
    let handler_is_broken = is_broken.clone();
    let scenario = async {
        wait_for_row_states(&inbox, &["failed 2", "failed 2", "failed 2", "done 1"]).await;
        assert_eq!(inbox.prune().await.unwrap(), 1);
        is_broken.store(false, Ordering::Relaxed);
        let rows = Rows::connect(&server.url).await.unwrap();
        assert_eq!(rows.retry(&RowFilter::default().with_offset(1)).await.unwrap(), 1);
        wait_for_row_states(&inbox, &["failed 2", "failed 2", "done 1"]).await;
        assert_eq!(rows.retry(&RowFilter::default()).await.unwrap(), 2);
        wait_for_row_states(&inbox, &["done 1"; 3]).await;
    };
    let handler = make_failing_handler(move |number| number < 3 && handler_is_broken.load(Ordering::Relaxed));
    run_app(&kafka, make_listener().store_first(&inbox), handler, scenario).await;
    assert_eq!(list_handled_values(&kafka), [3, 1, 0, 2]);
}

#[tokio::test]
async fn owner_with_stale_epoch_writes_nothing() {
    let (server, kafka, gate) = (Server::start(), create_broker([0]), Arc::new(Semaphore::new(0)));
    let inbox = open_inbox(&server).await.unwrap();
    let app = App::new("group", ()).listen(make_listener().store_first(&inbox), make_gated_handler(&gate));
    let raise_epoch = async {
        kafka.caught_up("group").await;
        sqlx::query("UPDATE keylane_inbox_owners SET epoch = epoch + 1").execute(inbox.pool()).await.unwrap();
        send_numbers(&kafka, "late", [1]);
        gate.add_permits(1);
    };
    app.run(&kafka, raise_epoch).await.unwrap();
    assert_eq!(read_row_states(&inbox).await, ["received 0"]);
    assert_eq!(kafka.broker().committed("group", "in", 0).unwrap().offset, 1);
}

#[tokio::test]
async fn current_owner_reacquires_epoch_that_a_zombie_has_incremented() {
    let (server, kafka) = (Server::start(), create_broker([0]));
    let inbox = open_inbox(&server).await.unwrap();
    let scenario = async {
        wait_for_row_states(&inbox, &["done 1"]).await;
        sqlx::query("UPDATE keylane_inbox_owners SET epoch = epoch + 1").execute(inbox.pool()).await.unwrap();
        send_numbers(&kafka, "late", [1]);
        wait_for_row_states(&inbox, &["done 1"; 2]).await;
    };
    run_app(&kafka, make_listener().store_first(&inbox), make_failing_handler(|_| false), scenario).await;
    assert_eq!(list_handled_values(&kafka), [0, 1]);
}

#[tokio::test]
async fn database_outage_delays_commits_and_causes_no_duplicates() {
    let (server, kafka, gate) = (Server::start(), create_broker([]), Arc::new(Semaphore::new(0)));
    let inbox = open_inbox(&server).await.unwrap();
    send_numbers(&kafka, "key", [0]);
    let app = App::new("group", ()).listen(make_listener().store_first(&inbox), make_gated_handler(&gate));
    let control = app.control();
    let scenario = async {
        wait_until("the call is running", async || {
            control
                .status()
                .listeners
                .iter()
                .flat_map(|status| &status.partitions)
                .any(|status| status.running_lanes == 1)
        })
        .await;
        kafka.caught_up("group").await;
        server.run_script("down");
        send_numbers(&kafka, "key", [1]);
        gate.add_permits(1);
        wait_until("a commit has failed", async || control.status().listeners[0].failed_commits > 0).await;
        assert_eq!(kafka.broker().committed("group", "in", 0).unwrap().offset, 1);
        server.run_script("up");
        wait_for_row_states(&inbox, &["done 1"; 2]).await;
    };
    assert!(run_app_during(app, &kafka, scenario).await.is_clean());
    assert_eq!(list_handled_values(&kafka), [0, 1]);
}

#[tokio::test]
async fn switching_to_store_first_redelivers_no_finished_record() {
    let (server, kafka) = (Server::start(), create_broker(0..5));
    let inbox = open_inbox(&server).await.unwrap();
    let slow_retry_listener = make_listener().retry(Retry::attempts(2).backoff(HOUR));
    run_app(&kafka, slow_retry_listener, make_failing_handler(|number| number == 1), kafka.calls_ended(5)).await;
    run_app(
        &kafka,
        make_listener().store_first(&inbox),
        make_failing_handler(|_| false),
        wait_for_row_states(&inbox, &["done 1"]),
    )
    .await;
    assert_eq!(list_handled_values(&kafka)[4..], [1]);
}

#[tokio::test]
async fn store_first_rejects_sqlite_with_the_reason() {
    let directory = tempfile::tempdir().unwrap();
    let inbox = Inbox::sqlite(directory.path().join("inbox.db")).await.unwrap();
    for listener in [make_listener().store_first(&inbox), make_listener().store_first("sqlite://inbox.db")] {
        let error = App::new("group", ()).listen(listener, make_failing_handler(|_| false)).check().unwrap_err();
        assert!(error.is_settings() && error.to_string().contains("all instances must share the database"), "{error}");
    }
}
