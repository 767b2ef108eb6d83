//! `keylane groups`.

use keylane_client::{Commit, Position, TopicPartition};
use keylane_core::OrderMode;
use keylane_core::progress::{DEFAULT_LIMIT_CHARS, Fingerprint, ProgressMap};
use serde_json::{Value, json};

use crate::support::{Cluster, Service, parse_json_lines, wait_until};

const HOUR_MS: i64 = 3_600_000;

/// Creates a one-partition topic with ten records, one hour apart. The newest is 30 minutes old.
async fn create_topic_with_hourly_records(kafka: &Cluster) -> String {
    let topic = kafka.create_topic("orders", "--partitions 1").await;
    let first_ms = jiff::Timestamp::now().as_millisecond() - 10 * HOUR_MS + HOUR_MS / 2;
    let make_line =
        |hour: i64| format!("{}\n", json!({"value": hour.to_string(), "timestamp": first_ms + hour * HOUR_MS}));
    kafka.produce(&topic, "--json", (0..10).map(make_line).collect::<String>()).await.expect_success();
    topic
}

async fn describe_group(kafka: &Cluster, group: &str, view: &str) -> Value {
    parse_json_lines(&kafka.run(&format!("groups --describe --group {group} --json {view}")).await.expect_success())
        .remove(0)
}

#[tokio::test]
async fn active_group_shows_its_member_and_rejects_reset_and_delete() {
    let kafka = Cluster::start().await;
    let (topic, group) = (create_topic_with_hourly_records(&kafka).await, kafka.make_name("readers"));
    let mut command =
        kafka.make_command(&format!("consume --topic {topic} --group {group} --from-beginning -X client.id=ann"));
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut member = Service::start(command.stdout(output.reopen().unwrap()));
    wait_until("the last record is printed", async || std::fs::read(&output).unwrap().ends_with(b"9\n")).await;

    assert_eq!(describe_group(&kafka, &group, "").await["client_id"], "ann");
    assert_eq!(describe_group(&kafka, &group, "--members").await["assignment"], json!({&topic: [0]}));
    assert_eq!(describe_group(&kafka, &group, "--state").await["state"], "Stable");
    assert!(kafka.run("groups --list --state stable").await.expect_success().contains(&group));
    let delete = format!("groups --delete --group {group}");
    kafka.run(&delete).await.assert_error(1, &["has members"]);
    kafka
        .run(&format!("groups --reset-offsets --group {group} --all-topics --to-earliest"))
        .await
        .assert_error(1, &["1 member"]);

    member.stop().await;
    let table = kafka.run(&format!("groups --describe --group {group}")).await.expect_success();
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row, [&group, &topic, "0", "10", "10", "0", "0", "-", "-", "-"]);
    kafka.run(&format!("{delete} --topic {topic}")).await.assert_error(2, &["--reset-offsets"]);
    kafka.run(&delete).await.expect_success();
    kafka.run(&format!("groups --describe --group {group}")).await.assert_error(1, &["does not exist"]);
}

#[tokio::test]
async fn unfinished_count_comes_from_the_progress_map_which_a_reset_clears() {
    let kafka = Cluster::start().await;
    let (topic, group, client) =
        (create_topic_with_hourly_records(&kafka).await, kafka.make_name("billing"), kafka.connect_client().await);
    let partition = TopicPartition::new(topic.as_str(), 0);
    let map = ProgressMap { frontier: 9, unfinished: 2, listed: vec![1, 4], ..ProgressMap::empty(1, OrderMode::Key) };
    let metadata = map.encode(Fingerprint::new(client.cluster_id(), &partition), DEFAULT_LIMIT_CHARS);
    let commit = Commit::new(partition, Position::at(1), metadata);
    assert_eq!(client.admin().offsets(&group).commit(vec![commit]).await, [Ok(())]);

    let reset = format!("groups --reset-offsets --group {group} --all-topics --to-current");
    for (flag, unfinished) in [("", 3), ("--dry-run", 3), ("--execute", 9)] {
        kafka.run(&format!("{reset} {flag}")).await.expect_success();
        let row = describe_group(&kafka, &group, "").await;
        assert_eq!((&row["lag"], &row["unfinished"]), (&json!(9), &json!(unfinished)), "after {flag:?}");
    }
}

#[tokio::test]
async fn every_reset_mode_commits_its_offset_within_the_log_range() {
    let kafka = Cluster::start().await;
    let (topic, group) = (create_topic_with_hourly_records(&kafka).await, kafka.make_name("billing"));
    let reset = format!("groups --reset-offsets --group {group}");
    let three_hours_ago = jiff::Timestamp::now() - jiff::SignedDuration::from_hours(3);
    kafka.run(&format!("{reset} --topic {topic} --shift-by 1")).await.assert_error(1, &["no offset"]);
    for (mode, offset) in [
        ("--to-latest", 10),
        ("--shift-by -4", 6),
        ("--to-earliest", 0),
        ("--to-offset 99", 10),
        ("--by-duration PT2H", 8),
        (&format!("--to-datetime {}", three_hours_ago.strftime("%Y-%m-%dT%H:%M:%S.000")), 7),
    ] {
        kafka.run(&format!("{reset} --topic {topic}:0 {mode} --execute")).await.expect_success();
        assert_eq!(describe_group(&kafka, &group, "").await["current_offset"], offset, "{mode}");
    }

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, kafka.run(&format!("{reset} --all-topics --to-offset 9 --export")).await.expect_success())
        .unwrap();
    kafka.run(&format!("{reset} --from-file {} --execute", file.path().display())).await.expect_success();
    assert_eq!(kafka.consume(&topic, &format!("--group {group}")).await, "9\n");
}
