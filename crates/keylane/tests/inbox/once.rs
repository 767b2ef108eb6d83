//! `once` and `once_batch` on every database. The crate root selects the database.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use keylane::inbox::{Inbox, Transaction, sqlx};
use keylane::testing::{CallOutcome, TestBroker};
use keylane::{
    App, Failure, IntoHandler, Json, Listener, Outgoing, Record, Report, ResultExt, Retry, SeekTo, TopicPartition,
    routes,
};

use crate::{Db, Server, open_inbox};

/// Opens the inbox, and creates the table `effects`, into which these tests' handlers insert.
pub(crate) async fn open_inbox_with_effects(server: &Server) -> Inbox<Db> {
    let inbox = open_inbox(server).await.unwrap();
    sqlx::query("CREATE TABLE effects (number bigint)").execute(inbox.pool()).await.unwrap();
    inbox
}

pub(crate) async fn read_effects(inbox: &Inbox<Db>) -> Vec<i64> {
    sqlx::query_scalar("SELECT number FROM effects ORDER BY number").fetch_all(inbox.pool()).await.unwrap()
}

/// Creates a broker whose topic `in` holds `numbers`, each with a different key.
pub(crate) fn create_broker(numbers: impl IntoIterator<Item = i64>) -> TestBroker {
    let kafka = TestBroker::new().topic("in", 1).topic("out", 1);
    for number in numbers {
        kafka.send(Outgoing::to("in").key(number.to_string()).json(&number));
    }
    kafka
}

pub(crate) fn make_listener() -> Listener {
    Listener::new("in").retry(Retry::attempts(2).backoff(Duration::from_millis(1))).dead_letter("dead")
}

pub(crate) async fn insert_effect(number: i64, transaction: &mut Transaction<Db>) -> Result<(), Failure> {
    sqlx::query("INSERT INTO effects VALUES ($1)").bind(number).execute(&mut **transaction).await?;
    Ok(())
}

pub(crate) async fn handle_record(_: (), record: Record<i64>, mut transaction: Transaction<Db>) -> Result<(), Failure> {
    insert_effect(record.value, &mut transaction).await
}

async fn handle_batch(_: (), records: Vec<Record<i64>>, mut transaction: Transaction<Db>) -> Result<(), Failure> {
    for record in records {
        insert_effect(record.value, &mut transaction).await?;
    }
    Ok(())
}

pub(crate) async fn run_app(kafka: &TestBroker, group: &str, handler: impl IntoHandler<()>) -> Report {
    App::new(group, ()).listen(make_listener(), handler).run(kafka, kafka.caught_up(group)).await.unwrap()
}

/// Seeks a group with no lag to the beginning, and runs it until `record_count` records are redelivered.
async fn redeliver_records(
    kafka: &TestBroker,
    group: &str,
    record_count: usize,
    handler: impl IntoHandler<()>,
) -> Report {
    let app = App::new(group, ()).listen(make_listener(), handler);
    let (control, initial_call_count) = (app.control().listener("in").unwrap(), kafka.calls().len());
    let wait_for_redelivery = async {
        while control.seek(TopicPartition::new("in", 0), SeekTo::Beginning).await.is_err() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        kafka.calls_ended(initial_call_count + record_count).await;
    };
    app.run(kafka, wait_for_redelivery).await.unwrap()
}

#[tokio::test]
async fn redelivered_record_is_deduplicated_alone_and_in_a_batch() {
    let (server, kafka) = (Server::start(), create_broker(0..20));
    let inbox = open_inbox_with_effects(&server).await;
    run_app(&kafka, "group", inbox.once(Json, handle_record)).await;
    let report = redeliver_records(&kafka, "group", 20, inbox.once(Json, handle_record)).await;
    assert_eq!((report.handled, report.deduplicated), (0, 20));
    for number in 20..30 {
        kafka.send(Outgoing::to("in").json(&number));
    }
    run_app(&kafka, "group", inbox.once_batch(Json, handle_batch)).await;
    let report = redeliver_records(&kafka, "group", 30, inbox.once_batch(Json, handle_batch)).await;
    assert_eq!((report.handled, report.deduplicated), (0, 30));
    assert_eq!(kafka.calls().last().unwrap().outcome, CallOutcome::Deduplicated);
    assert_eq!(read_effects(&inbox).await, Vec::from_iter(0..30));
}

#[tokio::test]
async fn each_group_and_each_scope_handles_the_record_once() {
    let (server, kafka) = (Server::start(), create_broker([7]));
    let inbox = open_inbox_with_effects(&server).await;
    run_app(&kafka, "one", inbox.once(Json, handle_record)).await;
    let audit = inbox.clone().scope("audit").once(Json, handle_record);
    run_app(&kafka, "two", routes().always(audit).otherwise(inbox.once(Json, handle_record))).await;
    assert_eq!(read_effects(&inbox).await, [7, 7, 7]);
}

#[tokio::test]
async fn records_of_recreated_topic_are_not_deduplicated_by_offset() {
    let server = Server::start();
    let inbox = open_inbox_with_effects(&server).await;
    for timestamp_ms in [1000, 2000] {
        let kafka = create_broker([]);
        kafka.send(Outgoing::to("in").json(&5).timestamp_ms(timestamp_ms));
        run_app(&kafka, "group", inbox.once(Json, handle_record)).await;
    }
    assert_eq!(read_effects(&inbox).await, [5, 5]);
}

#[tokio::test]
async fn id_header_deduplicates_producer_retries_for_any_bytes() {
    let (server, kafka) = (Server::start(), create_broker([]));
    let inbox = open_inbox_with_effects(&server).await.id_from_header("event");
    let long_id: Vec<u8> = std::iter::repeat_with(|| fastrand::alphanumeric() as u8).take(20_000).collect();
    for (number, id) in [&b"a\"'\\"[..], b"\xff", b"a\0b", &long_id, b""].into_iter().enumerate() {
        for _ in 0..2 {
            kafka.send(Outgoing::to("in").json(&number).raw_header("event", id));
        }
    }
    run_app(&kafka, "each", inbox.once(Json, handle_record)).await;
    assert_eq!(read_effects(&inbox).await, [0, 1, 2, 3, 4, 4]);
    run_app(&kafka, "batch", inbox.once_batch(Json, handle_batch)).await;
    assert_eq!(read_effects(&inbox).await, [0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 4, 4]);
}

#[tokio::test]
async fn failed_or_panicked_attempt_leaves_no_row_event_or_deduplication_entry() {
    let (server, kafka) = (Server::start(), create_broker(0..2));
    let inbox = open_inbox_with_effects(&server).await;
    let handler = inbox.once(Json, async |(), record: Record<i64>, mut transaction| {
        insert_effect(record.value, &mut transaction).await?;
        transaction.publish(Outgoing::to("out").json(&record.attempt()));
        match (record.attempt(), record.value) {
            (1, 0) => Err("transient".into()),
            (1, _) => panic!("transient"),
            _ => Ok(()),
        }
    });
    run_app(&kafka, "group", handler).await;
    assert_eq!(read_effects(&inbox).await, [0, 1]);
    assert_eq!(Vec::from_iter(kafka.records("out").iter().map(|event| event.json::<u32>())), [2, 2]);
}

#[tokio::test]
async fn event_that_kafka_rejects_rolls_back_the_transaction() {
    let (server, kafka) = (Server::start(), create_broker([1]));
    let inbox = open_inbox_with_effects(&server).await;
    let handler = inbox.once(Json, async |(), record: Record<i64>, mut transaction| {
        transaction.publish(Outgoing::to("out").value(vec![0; 4 << 20]));
        insert_effect(record.value, &mut transaction).await
    });
    assert_eq!(run_app(&kafka, "group", handler).await.dead_lettered, 1);
    assert!(read_effects(&inbox).await.is_empty());
}

#[tokio::test]
async fn handler_that_retains_its_transaction_fails() {
    let (server, kafka) = (Server::start(), create_broker([1]));
    let (inbox, retained_transaction) =
        (open_inbox_with_effects(&server).await, Arc::new(parking_lot::Mutex::new(None)));
    let slot = retained_transaction.clone();
    let handler = inbox.once(Json, move |(), _: Record<i64>, transaction| {
        *slot.lock() = Some(transaction);
        async { Ok(()) }
    });
    let app = App::new("group", ()).listen(make_listener().retry(Retry::attempts(1)), handler);
    assert_eq!(app.run(&kafka, kafka.caught_up("group")).await.unwrap().dead_lettered, 1);
    assert!(kafka.calls()[0].failure.as_ref().unwrap().0.contains("kept its transaction"));
}

#[tokio::test]
async fn prune_deletes_only_expired_entries() {
    let (server, kafka) = (Server::start(), create_broker(0..3));
    let inbox = open_inbox_with_effects(&server).await;
    run_app(&kafka, "kept", inbox.once(Json, handle_record)).await;
    run_app(&kafka, "expired", inbox.clone().retention(Duration::ZERO).once(Json, handle_record)).await;
    inbox.prune().await.unwrap();
    let groups = sqlx::query_scalar::<_, String>("SELECT consumer_group FROM keylane_seen").fetch_all(inbox.pool());
    assert_eq!(groups.await.unwrap(), ["kept"; 3]);
}

#[tokio::test]
async fn concurrent_instances_migrate_once_and_newer_schema_is_rejected() {
    let server = Server::start();
    let inboxes = try_join_all((0..8).map(|_| open_inbox(&server))).await.unwrap();
    let insert_newer_version = "INSERT INTO keylane_migrations SELECT max(version) + 1 FROM keylane_migrations";
    sqlx::query(insert_newer_version).execute(inboxes[0].pool()).await.unwrap();
    let error = open_inbox(&server).await.err().unwrap().to_string();
    assert!(error.contains("this keylane supports only"), "{error}");
}

#[tokio::test]
async fn handlers_can_query_the_pool_while_they_hold_every_transaction() {
    let (server, kafka) = (Server::start(), create_broker(0..40));
    let inbox = open_inbox_with_effects(&server).await;
    let pool = inbox.pool().clone();
    let handler = inbox.once(Json, move |(), record: Record<i64>, mut transaction| {
        let pool = pool.clone();
        async move {
            insert_effect(record.value, &mut transaction).await?;
            sqlx::query("SELECT count(*) FROM effects").execute(&pool).await.permanent()?;
            Ok(())
        }
    });
    assert_eq!(run_app(&kafka, "group", handler).await.handled, 40);
}
