//! The status of a stuck record, and the effect of each action on it.

use keylane::testing::TestBroker;
use keylane::{Listener, Outgoing, dead_letter};
use serde_json::{Value, json};

use crate::{ERROR_TEXT, FAILING_KEY, RunningApp, sleep_seconds};

fn make_record_action(action: &str, offset: i64) -> Value {
    json!({"listener": "orders", "action": action, "topic": "orders", "partition": 0, "offset": offset})
}

fn list_handled_values(app: &RunningApp) -> Vec<String> {
    let calls = app.kafka.calls().into_iter().filter(|call| call.failure.is_none());
    calls.map(|call| String::from_utf8(call.record.value.unwrap()).unwrap()).collect()
}

#[tokio::test(start_paused = true)]
async fn status_reports_the_record_that_blocks_the_commit_and_its_error() {
    let app = RunningApp::start_with_stuck_record().await;
    sleep_seconds(10).await;
    let overview = app.fetch_overview().await;
    let partition = &overview.status.listeners[0].partitions[0];
    let record = &partition.stuck[0];
    assert_eq!((partition.lag, partition.unfinished), (3, 2));
    assert_eq!((record.offset, record.attempts, record.waiting_behind), (0, 1, 1));
    assert_eq!((record.key.as_deref(), record.error.as_deref()), (Some(FAILING_KEY), Some(ERROR_TEXT)));
    assert!((3_589_000..=3_590_000).contains(&record.next_try_ms.unwrap()), "{record:?}");
    assert_eq!(app.fetch_findings().await, ["Key “secret-key” is failing"]);
}

#[tokio::test(start_paused = true)]
async fn retry_now_calls_the_handler_and_skip_resumes_the_lane() {
    let app = RunningApp::start_with_stuck_record().await;
    assert_eq!(app.post_action(make_record_action("retry_now", 0)).await.0, 200);
    sleep_seconds(1).await;
    assert_eq!(app.kafka.calls().last().map(|call| (call.record.offset, call.attempt)), Some((0, 2)));
    assert_eq!(app.post_action(make_record_action("skip", 0)).await.0, 200);
    app.kafka.caught_up("shop").await;
    assert_eq!(list_handled_values(&app), ["fine", "next"]);
    assert!(app.kafka.records("orders.dlq").is_empty() && app.fetch_findings().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn replay_by_cause_sends_each_record_once() {
    let app = RunningApp::start_with_stuck_record().await;
    app.kafka.send(Outgoing::to("orders").key("third").value("poison-ivy"));
    assert_eq!(app.post_action(make_record_action("dead_letter", 0)).await.0, 200);
    app.kafka.caught_up("shop").await;
    let replay = json!({"listener": "orders", "action": "replay", "filter": {"exact_cause": "PoisonIvy"}});
    assert_eq!(app.post_action(replay.clone()).await, (200, r#"{"replayed":1}"#.into()));
    assert_eq!(app.post_action(replay).await, (200, r#"{"replayed":0}"#.into()));
    app.kafka.caught_up("shop").await;
    assert_eq!(list_handled_values(&app), ["fine", "next", "poison-ivy"]);

    let causes: Vec<Value> = serde_json::from_str(&app.get("/api/dead-letters?listener=orders").await.1).unwrap();
    let rows: Vec<_> = causes.iter().map(|row| json!([row["cause"], row["count"], row["replayed"]])).collect();
    assert_eq!(rows, [json!(["PoisonIvy", 1, 1]), json!(["keylane::Operator", 1, 0])]);
}

#[tokio::test(start_paused = true)]
async fn replay_from_default_topic_requires_allow_duplicates_and_reports_rejections() {
    let kafka = TestBroker::new().topic("orders", 1).topic("orders.shop.dlq", 1);
    kafka.broker().set_topic_config("orders", "max.message.bytes", "500");
    for value in ["small".to_owned(), std::iter::repeat_with(fastrand::alphanumeric).take(2000).collect()] {
        let letter = Outgoing::to("orders.shop.dlq").value(value).timestamp_ms(1000);
        kafka.send(
            letter.raw_header(dead_letter::ORIGINAL_TOPIC, "orders").raw_header(dead_letter::ORIGINAL_GROUP, "shop"),
        );
    }
    let app = RunningApp::start(&kafka, Listener::new("orders"));
    sleep_seconds(5).await;
    let (status, reason) = app.post_action(json!({"action": "replay", "filter": {}})).await;
    assert!(status == 428 && reason.starts_with("replayed 0; 2 dead letter(s) are older"), "{status} {reason}");
    for expected in ["replayed 1 of 2", "replayed 0 of 1"] {
        let (status, reason) =
            app.post_action(json!({"action": "replay", "filter": {}, "allow_duplicates": true})).await;
        assert!(status == 502 && reason.starts_with(expected) && reason.contains("offset 1 was rejected"), "{reason}");
    }
    assert_eq!(kafka.records("orders").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn paused_listener_or_partition_starts_no_call_until_resumed() {
    let app = RunningApp::start_with_stuck_record().await;
    let make_listener_action = |action| json!({"action": action});
    let make_partition_action =
        |action| json!({"listener": "orders", "action": action, "topic": "orders", "partition": 0});
    for (pause, resume, finding) in [
        (make_listener_action("pause"), make_listener_action("resume"), "Paused"),
        (make_partition_action("pause_partition"), make_partition_action("resume_partition"), "Partitions are paused"),
    ] {
        let initial_count = list_handled_values(&app).len();
        assert_eq!(app.post_action(pause).await.0, 200);
        app.kafka.send(Outgoing::to("orders").key("other").value("later"));
        sleep_seconds(30).await;
        assert!(
            list_handled_values(&app).len() == initial_count
                && app.fetch_findings().await.iter().any(|title| title == finding)
        );
        assert_eq!(app.post_action(resume).await.0, 200);
        sleep_seconds(5).await;
        assert_eq!(list_handled_values(&app).len(), initial_count + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn invalid_action_is_rejected_and_has_no_effect() {
    let app = RunningApp::start_with_stuck_record().await;
    let cases = [
        (make_record_action("skip", 1), 409),
        (make_record_action("delete", 0), 422),
        // It would pause the whole listener if the other fields were ignored.
        (make_record_action("pause", 0), 422),
        (json!({"listener": "orders", "action": "skip"}), 422),
        (json!({"listener": "orders", "action": "pause_partition", "topic": "orders", "partition": 1}), 409),
        (json!({"listener": "orders", "group": "other", "action": "pause"}), 404),
    ];
    for (action, expected) in cases {
        assert_eq!(app.post_action(action.clone()).await.0, expected, "{action}");
    }
    sleep_seconds(5).await;
    assert_eq!(app.fetch_findings().await, ["Key “secret-key” is failing"]);
}
