//! `keylane dlq`, on dead letters with keylane's headers and with those of other frameworks.

use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Cluster, CommandOutput, Endpoint, Reply, Service, TopicFixture, parse_json_lines};

fn make_json_record(key: &str, value: Option<&str>, headers: &[(&str, &[u8])]) -> Value {
    let headers =
        headers.iter().map(|(name, value)| json!({"name": name, "value": {"base64": BASE64_STANDARD.encode(value)}}));
    json!({"key": key, "value": value, "headers": headers.collect::<Vec<_>>()})
}

/// Returns the dead letter that Spring Kafka writes when group `billing` fails offset 41 of partition 1.
fn make_spring_dead_letter(origin: &str, key: &str, class: &str) -> Value {
    make_json_record(
        key,
        Some("paid"),
        &[
            ("type", b"OrderPaid"),
            ("kafka_dlt-original-topic", origin.as_bytes()),
            ("kafka_dlt-original-partition", &1i32.to_be_bytes()),
            ("kafka_dlt-original-offset", &41i64.to_be_bytes()),
            ("kafka_dlt-original-consumer-group", b"billing"),
            ("kafka_dlt-exception-cause-fqcn", class.as_bytes()),
            ("kafka_dlt-exception-message", b"Listener failed; \x1b[2Jno stock"),
        ],
    )
}

struct DlqFixture {
    kafka: Cluster,
    origin: String,
    dlq: String,
}

impl DlqFixture {
    async fn new(origin_flags: &str) -> Self {
        let kafka = Cluster::start().await;
        let origin = kafka.create_topic("orders", &format!("--partitions 2 {origin_flags}")).await;
        let dlq = kafka.create_topic("orders.dlq", "--partitions 3").await;
        Self { kafka, origin, dlq }
    }

    async fn add_dead_letters(&self, letters: impl IntoIterator<Item = Value>) {
        let lines: String = letters.into_iter().map(|letter| format!("{letter}\n")).collect();
        self.kafka.produce(&self.dlq, "--json", lines).await.expect_success();
    }

    async fn add_numbered_dead_letters(&self, count: usize) {
        self.add_dead_letters((0..count).map(|key| make_spring_dead_letter(&self.origin, &key.to_string(), "Timeout")))
            .await;
    }

    async fn run_dlq(&self, arguments: &str) -> CommandOutput {
        self.kafka.run(&format!("dlq {arguments} --topic {}", self.dlq)).await
    }

    /// Returns the keys in the origin topic, sorted.
    async fn read_replayed_keys(&self) -> Vec<usize> {
        let keys = self.kafka.consume(&self.origin, "--property print.key=true --property print.value=false").await;
        let mut keys: Vec<_> = keys.lines().map(|key| key.parse().unwrap()).collect();
        keys.sort();
        keys
    }
}

#[tokio::test]
async fn list_groups_every_header_format_by_cause_and_show_filters_and_decodes() {
    let fixture = DlqFixture::new("").await;
    let origin = fixture.origin.as_bytes();
    let mut old = make_spring_dead_letter(&fixture.origin, "old", "shop.OutOfStock");
    old["timestamp"] = json!(jiff::Timestamp::now().as_millisecond() - 3 * 86_400_000);
    fixture
        .add_dead_letters([
            old,
            make_spring_dead_letter(&fixture.origin, "new", "shop.OutOfStock"),
            make_json_record("stream", None, &[("x-original-topic", origin), ("x-exception-fqcn", b"shop.BadSku")]),
            make_json_record(
                "connect",
                None,
                &[("__connect.errors.topic", origin), ("__connect.errors.exception.class.name", b"DataException")],
            ),
        ])
        .await;

    let table = fixture.run_dlq("list").await.expect_success();
    let rows: Vec<Vec<_>> = table.lines().skip(1).map(|row| row.split_whitespace().collect()).collect();
    assert_eq!(
        rows.iter().map(|row| (row[0], row[6])).collect::<Vec<_>>(),
        [("2", "shop.OutOfStock"), ("1", "DataException"), ("1", "shop.BadSku")]
    );
    assert_eq!((rows[0][2], rows[0][4], rows[0][5]), ("3d", fixture.origin.as_str(), "billing"));

    for (filter, key) in [
        ("--key new", "new"),
        ("--cause badsku", "stream"),
        ("--until 1d", "old"),
        ("--group billing --since 1d", "new"),
    ] {
        let dead_letters = parse_json_lines(&fixture.run_dlq(&format!("show --json {filter}")).await.expect_success());
        assert_eq!(dead_letters.iter().map(|letter| &letter["key"]).collect::<Vec<_>>(), [key], "{filter}");
        let show_by_offset =
            format!("show --json --partition {} --offset {}", dead_letters[0]["partition"], dead_letters[0]["offset"]);
        assert_eq!(parse_json_lines(&fixture.run_dlq(&show_by_offset).await.expect_success()), dead_letters);
    }
    let text = fixture.run_dlq("show --key new").await.expect_success();
    for part in [&format!("{} partition 1 offset 41", fixture.origin), r"\u{1b}[2Jno stock", "type: OrderPaid", "paid"]
    {
        assert!(text.contains(part), "{part} in {text}");
    }
}

#[tokio::test]
async fn replay_restores_partition_and_headers_and_adds_the_group_marker() {
    let fixture = DlqFixture::new("").await;
    let mut tombstone = make_spring_dead_letter(&fixture.origin, "0", "Timeout");
    tombstone["value"] = Value::Null;
    tombstone["timestamp"] = json!(jiff::Timestamp::now().as_millisecond() - 3_600_000);
    fixture.add_dead_letters([tombstone.clone()]).await;
    fixture.run_dlq("replay --dry-run").await.expect_success();
    assert!(fixture.read_replayed_keys().await.is_empty());

    let output = fixture.run_dlq("replay").await;
    assert!(output.code == Some(0) && output.stderr.contains("Replayed 1."), "{output:?}");
    let record = parse_json_lines(&fixture.kafka.consume(&fixture.origin, "--json").await).remove(0);
    assert_eq!((&record["partition"], &record["value"]), (&json!(1), &Value::Null));
    let [original_header, group, check] = &record["headers"].as_array().unwrap()[..] else { panic!("{record}") };
    assert_eq!(original_header, &json!({"name": "type", "value": "OrderPaid"}));
    assert_eq!(group, &json!({"name": "keylane-replay-group", "value": "billing"}));
    assert_eq!(check["name"], "keylane-replay-check");
    assert!(record["timestamp"].as_i64() > tombstone["timestamp"].as_i64());
}

#[tokio::test]
async fn replays_with_any_filters_send_each_record_once_unless_again_is_given() {
    let fixture = DlqFixture::new("").await;
    fixture.add_numbered_dead_letters(4).await;
    for (flags, keys) in [
        ("--key 2", &[2][..]),
        ("--since 1h", &[0, 1, 2, 3]),
        ("", &[0, 1, 2, 3]),
        ("--again --key 1", &[0, 1, 1, 2, 3]),
    ] {
        fixture.run_dlq(&format!("replay {flags}")).await.expect_success();
        assert_eq!(fixture.read_replayed_keys().await, keys, "after {flags:?}");
    }
    fixture.add_numbered_dead_letters(1).await;
    let row = parse_json_lines(&fixture.run_dlq("list --json").await.expect_success()).remove(0);
    assert_eq!((&row["count"], &row["replayed"]), (&json!(5), &json!(4)));
}

#[tokio::test]
async fn interrupted_replay_resumes_without_loss_or_duplicates() {
    assert_replay_resumes_after_signals(&[Signal::INT]).await;
}

/// A closing terminal sends one SIGHUP through the shell and one from the kernel.
#[tokio::test]
async fn replay_resumes_without_loss_or_duplicates_after_its_terminal_closes() {
    assert_replay_resumes_after_signals(&[Signal::HUP, Signal::HUP]).await;
}

#[tokio::test]
async fn replay_under_nohup_continues_after_sighup() {
    let fixture = DlqFixture::new("").await;
    fixture.add_numbered_dead_letters(20).await;
    let replay_command = fixture.kafka.make_command(&format!("dlq replay --topic {} --rate 10", fixture.dlq));
    let mut command = tokio::process::Command::new("nohup");
    command.arg(replay_command.as_std().get_program()).args(replay_command.as_std().get_args());
    let mut replay = Service::start(command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true));
    replay.wait_for_log("does not seem to be running").await;
    replay.send_signal(Signal::HUP);
    assert_eq!(replay.wait_for_exit().await, Some(0));
    assert_eq!(fixture.read_replayed_keys().await, Vec::from_iter(0..20));
}

async fn assert_replay_resumes_after_signals(signals: &[Signal]) {
    // Under `nohup` a child would inherit an ignored SIGHUP. It inherits a handled one as the default action.
    let _hangup = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup()).unwrap();
    let fixture = DlqFixture::new("").await;
    fixture.add_numbered_dead_letters(1000).await;
    let mut command = fixture.kafka.make_command(&format!("dlq replay --topic {} --rate 5", fixture.dlq));
    let mut replay = Service::start(command.stdout(Stdio::null()));
    fixture
        .kafka
        .run(&format!("consume --topic {} --from-beginning --max-messages 2", fixture.origin))
        .await
        .expect_success();
    for &signal in signals {
        replay.send_signal(signal);
    }
    assert_eq!(replay.wait_for_exit().await, Some(1));
    assert!(replay.read_log().contains(&format!("stopped after {} of 1000", fixture.read_replayed_keys().await.len())));

    fixture.run_dlq("replay --rate 100000").await.expect_success();
    assert_eq!(fixture.read_replayed_keys().await, Vec::from_iter(0..1000));
}

#[tokio::test]
async fn replay_to_compacted_topic_is_rejected_unless_forced_or_redirected() {
    let fixture = DlqFixture::new("--config cleanup.policy=compact").await;
    let other = fixture.kafka.create_topic("repairs", "").await;
    fixture
        .add_dead_letters([
            make_spring_dead_letter(&other, "0", "Timeout"),
            make_spring_dead_letter(&fixture.origin, "1", "Timeout"),
        ])
        .await;
    fixture.run_dlq("replay").await.assert_error(1, &[&fixture.origin, "compacted", "--force"]);
    fixture.run_dlq(&format!("replay --to {}", fixture.dlq)).await.assert_error(1, &["itself"]);
    assert_eq!(fixture.kafka.consume(&other, "").await, "");

    fixture.run_dlq(&format!("replay --origin {} --to {other}", fixture.origin)).await.expect_success();
    assert_eq!(fixture.kafka.consume(&other, "--property print.headers=true").await, "type:OrderPaid\tpaid\n");
    fixture.run_dlq("replay --force").await.expect_success();
    assert_eq!(fixture.read_replayed_keys().await, [1]);
}

#[tokio::test]
async fn replay_names_each_rejected_record_and_its_count_on_every_run() {
    let fixture = DlqFixture::new("--config max.message.bytes=1000").await;
    let make_large_letter = |key| {
        let mut letter = make_spring_dead_letter(&fixture.origin, key, "Timeout");
        letter["value"] = json!(std::iter::repeat_with(fastrand::alphanumeric).take(4000).collect::<String>());
        letter
    };
    fixture.add_dead_letters([make_large_letter("8"), make_large_letter("9")]).await;
    fixture.add_numbered_dead_letters(3).await;
    for expected in ["replayed 3 of 5", "replayed 0 of 2"] {
        let output = fixture.run_dlq("replay").await;
        assert!(output.code == Some(1) && output.stderr.contains(expected), "{output:?}");
        assert_eq!(output.stderr.matches("was rejected").count(), 2, "{output:?}");
        assert_eq!(fixture.read_replayed_keys().await, [0, 1, 2]);
    }
}

#[tokio::test]
async fn dead_letter_without_origin_blocks_no_other_and_is_reported_on_every_run() {
    let fixture = DlqFixture::new("").await;
    fixture.add_dead_letters([make_json_record("0", Some("bare"), &[])]).await;
    fixture.add_numbered_dead_letters(2).await;
    for _ in 0..2 {
        let output = fixture.run_dlq("replay").await;
        assert!(output.code == Some(1) && output.stderr.contains("1 record(s) name no origin"), "{output:?}");
        assert_eq!(fixture.read_replayed_keys().await, [0, 1]);
    }
}

#[tokio::test]
async fn replay_into_failing_group_copies_records_once_and_other_groups_filter_them() {
    let fixture = TopicFixture::new(2).await;
    fixture.send_numbers(0..4, 4).await;
    let (failing_endpoint, other_group_endpoint) =
        (Endpoint::start(|_| Reply::with_status(422)).await, Endpoint::start(|_| Reply::with_status(200)).await);
    let (topic, dlq) = (&fixture.name, fixture.kafka.make_name("dead"));
    let _services = [
        fixture.start_service(&failing_endpoint, &format!("--dead-letter {dlq}")),
        Service::start(
            &mut fixture
                .kafka
                .make_command(&format!("run --topic {topic} --group {dlq} --http {}", other_group_endpoint.url)),
        ),
    ];
    fixture.wait_for_zero_lag().await;

    fixture.kafka.run(&format!("dlq replay --topic {dlq} --rate 10")).await.expect_success();
    fixture.wait_for_zero_lag().await;
    assert_eq!(failing_endpoint.lock_calls().len(), 8);
    let rows = parse_json_lines(&fixture.kafka.run(&format!("dlq list --topic {dlq} --json")).await.expect_success());
    let summary = rows.iter().map(|row| json!([row["count"], row["replayed"], row["topic"], row["group"]]));
    assert_eq!(summary.collect::<Vec<_>>(), [json!([8, 4, topic, topic])]);

    // These have the same keys, so each runs only after the replayed record before it has been filtered.
    fixture.send_numbers(4..8, 4).await;
    other_group_endpoint.wait_for_success_count(8).await;
    let mut handled = other_group_endpoint.list_handled_bodies();
    handled.sort();
    assert_eq!(handled, ["0", "1", "2", "3", "4", "5", "6", "7"]);
}

#[tokio::test]
async fn dead_letter_topic_with_a_shorter_retention_than_its_source_is_reported() {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..1, 1).await;
    let dlq = fixture.kafka.create_topic("dead", "--config retention.ms=3600000").await;
    let endpoint = Endpoint::start(|_| Reply::with_status(200)).await;
    let mut service = fixture.start_service(&endpoint, &format!("--dead-letter {dlq}"));
    fixture.wait_for_zero_lag().await;
    service.send_signal(Signal::TERM);
    assert_eq!(service.wait_for_exit().await, Some(0));
    let expected = format!("{dlq} has a shorter retention than its source {}: retention.ms is 3600000", fixture.name);
    assert!(service.read_log().contains(&expected), "{}", service.read_log());
}

#[tokio::test]
async fn dead_letter_of_deleted_topic_blocks_no_other_and_replays_after_recreation() {
    let fixture = DlqFixture::new("").await;
    let deleted_topic = fixture.kafka.make_name("deleted");
    fixture.add_dead_letters([make_spring_dead_letter(&deleted_topic, "0", "Timeout")]).await;
    fixture.add_numbered_dead_letters(2).await;
    for expected in ["replayed 2 of 3", "replayed 0 of 1"] {
        let output = fixture.run_dlq("replay").await;
        assert!(output.code == Some(1) && output.stderr.contains(expected), "{output:?}");
        assert!(output.stderr.contains(&format!("--origin {deleted_topic} --to")), "{output:?}");
        assert_eq!(fixture.read_replayed_keys().await, [0, 1]);
    }
    fixture.run_dlq(&format!("replay --to {deleted_topic}")).await.assert_error(1, &[&deleted_topic]);
    fixture.kafka.create_topic("deleted", "").await;
    fixture.run_dlq("replay").await.expect_success();
    assert_eq!(fixture.kafka.consume(&deleted_topic, "").await, "paid\n");
    assert_eq!(fixture.read_replayed_keys().await, [0, 1]);
}

#[tokio::test]
async fn every_dlq_command_names_the_overflow_topic_if_it_exists() {
    let fixture = DlqFixture::new("").await;
    assert!(!fixture.run_dlq("list").await.stderr.contains("overflow"));
    fixture.kafka.run(&format!("topics --create --topic {}.overflow", fixture.dlq)).await.expect_success();
    for action in ["list", "show", "replay"] {
        let output = fixture.run_dlq(action).await;
        let expected = format!("--topic {}.overflow", fixture.dlq);
        assert!(output.code == Some(0) && output.stderr.contains(&expected), "{output:?}");
    }
}
