//! The console commands on a topic whose partition 1 has no leader.

use std::process::Stdio;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::time::timeout;

use crate::support::{TopicFixture, WAIT_TIMEOUT, parse_json_lines};

/// Each of three partitions holds one record, whose value is the partition's index. The group is at offset 0.
async fn create_topic_with_leaderless_partition() -> TopicFixture {
    let fixture = TopicFixture::new(3).await;
    fixture
        .send(
            ["0", "1", "2"].iter().zip(0..).map(|(value, index)| fixture.make_message().partition(index).value(value)),
        )
        .await;
    let reset = format!("groups --reset-offsets --group {0} --topic {0} --to-earliest --execute", fixture.name);
    fixture.kafka.run(&reset).await.expect_success();
    fixture.kafka.backend.broker.remove_leader(&fixture.name, 1);
    fixture
}

#[tokio::test]
async fn describe_shows_every_partition_and_names_the_leaderless_one() {
    let fixture = create_topic_with_leaderless_partition().await;
    let output = fixture.kafka.run(&format!("groups --describe --group {} --json", fixture.name)).await;
    assert!(output.stderr.contains(&format!("{}-1", fixture.name)), "{output:?}");
    let rows = parse_json_lines(&output.expect_success());
    let offsets_and_lags: Vec<_> = rows.iter().map(|row| json!([row["current_offset"], row["lag"]])).collect();
    assert_eq!(offsets_and_lags, [json!([0, 1]), json!([0, null]), json!([0, 1])]);
}

#[tokio::test]
async fn reset_moves_the_healthy_partitions_and_fails_for_the_leaderless_one() {
    let fixture = create_topic_with_leaderless_partition().await;
    let reset = format!("groups --reset-offsets --group {} --all-topics --to-latest --execute", fixture.name);
    let output = fixture.kafka.run(&reset).await;
    assert!(output.code == Some(1) && output.stderr.contains(&format!("{}-1", fixture.name)), "{output:?}");
    assert_eq!(fixture.fetch_committed_offsets().await, [1, 0, 1]);
}

#[tokio::test]
async fn until_end_prints_the_healthy_partitions_and_fails_for_the_other() {
    let fixture = create_topic_with_leaderless_partition().await;
    for flags in [String::new(), format!("--group {}", fixture.name), format!("--group {}-new", fixture.name)] {
        let output = fixture.kafka.run(&format!("consume --topic {} --until-end {flags}", fixture.name)).await;
        assert!(output.code == Some(1) && output.stderr.contains(&format!("{}-1", fixture.name)), "{output:?}");
        let mut values: Vec<_> = output.stdout.lines().collect();
        values.sort();
        assert_eq!(values, ["0", "2"], "{flags}");
    }
}

#[tokio::test]
async fn consume_reads_healthy_partitions_and_adds_the_other_after_leader_election() {
    let fixture = create_topic_with_leaderless_partition().await;
    let mut command = fixture.kafka.make_command(&format!("consume --topic {} --from-beginning", fixture.name));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut read_line = async || timeout(WAIT_TIMEOUT, lines.next_line()).await.unwrap().unwrap().unwrap();
    let mut values = [read_line().await, read_line().await];
    values.sort();
    assert_eq!(values, ["0", "2"]);
    fixture.kafka.backend.broker.move_leader(&fixture.name, 1, 1);
    assert_eq!(read_line().await, "1");
}

#[tokio::test]
async fn dlq_list_and_show_print_the_healthy_partitions_and_fail_for_the_other() {
    let fixture = create_topic_with_leaderless_partition().await;
    let run_dlq =
        async |arguments: &str| fixture.kafka.run(&format!("dlq {arguments} --json --topic {}", fixture.name)).await;
    let (listed, shown) = tokio::join!(run_dlq("list"), run_dlq("show"));
    for (output, field, expected) in [(listed, "count", json!([2])), (shown, "value", json!(["0", "2"]))] {
        output.assert_error(1, &[&format!("{}-1", fixture.name)]);
        let values: Vec<_> = parse_json_lines(&output.stdout).iter().map(|row| row[field].clone()).collect();
        assert_eq!(json!(values), expected);
    }
    assert_eq!(parse_json_lines(&run_dlq("show --partition 2").await.expect_success()).len(), 1);
}
