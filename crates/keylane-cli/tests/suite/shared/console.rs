//! `keylane produce` and `keylane consume`.

use std::process::Stdio;
use std::time::Duration;

use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::support::{Cluster, Endpoint, Reply, TopicFixture, WAIT_TIMEOUT, parse_json_lines};

fn make_numbered_lines(count: usize) -> String {
    (0..count).map(|number| format!("{number}\n")).collect()
}

#[tokio::test]
async fn single_partition_round_trips_in_order_with_every_codec() {
    let kafka = Cluster::start().await;
    let (topic, lines) = (kafka.create_topic("numbers", "--partitions 1").await, make_numbered_lines(60_000));
    for codec in ["none", "", "snappy", "lz4", "zstd"] {
        kafka.produce(&topic, &format!("--compression-codec {codec}"), &lines).await.expect_success();
    }
    assert!(kafka.consume(&topic, "").await == lines.repeat(5));
}

#[tokio::test]
async fn order_partition_delivers_a_partition_sequentially() {
    let fixture = TopicFixture::new(1).await;
    let lines: String = (0..50).map(|number| format!("{number}\t{number}\n")).collect();
    fixture.kafka.produce(&fixture.name, "--property parse.key=true", lines).await.expect_success();
    let endpoint = Endpoint::start(|_| Reply::with_status(200).with_delay(Duration::from_millis(2))).await;
    let _service = fixture.start_service(&endpoint, "--order partition");
    endpoint.wait_for_success_count(50).await;
    assert_eq!(endpoint.list_handled_bodies(), Vec::from_iter(make_numbered_lines(50).lines()));
    assert!(endpoint.lock_calls().windows(2).all(|pair| pair[0].response.unwrap().0 <= pair[1].started_at));
}

#[tokio::test]
async fn client_properties_file_applies_and_a_flag_overrides_it() {
    let kafka = Cluster::start().await;
    let (topic, file) =
        (kafka.create_topic("numbers", "--partitions 1").await, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, "auto.offset.reset=earliest\nmax.request.size=200\n").unwrap();
    let (path, line) = (file.path().display(), format!("{}\n", "x".repeat(300)));
    kafka.produce(&topic, &format!("--producer.config {path}"), &line).await.assert_error(1, &["max.request.size"]);
    kafka
        .produce(&topic, &format!("--producer.config {path} --producer-property max.request.size=999"), &line)
        .await
        .expect_success();
    assert_eq!(
        kafka.run(&format!("consume --topic {topic} --consumer.config {path} --max-messages 1")).await.expect_success(),
        line
    );
}

#[tokio::test]
async fn produce_creates_topic_and_accepts_empty_crlf_and_unterminated_lines() {
    let kafka = Cluster::start().await;
    let topic = kafka.make_name("fresh");
    kafka.produce(&topic, "--sync --partition 0", "a\r\n\n\nb").await.expect_success();
    assert_eq!(kafka.consume(&topic, "").await, "a\n\n\nb\n");
}

#[tokio::test]
async fn keys_headers_and_nulls_are_parsed_and_printed_like_kafka_tools() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("orders", "--partitions 1").await;
    let parse_flags = "--property parse.key=true --property key.separator=:: --reader-property parse.headers=true --property null.marker=~";
    kafka.produce(&topic, parse_flags, "a:1,a:~\tkey::x::y\n~\t~::~\n\t::\n").await.expect_success();
    let print_flags =
        ["offset", "key", "headers", "partition"].map(|field| format!("--property print.{field}=true")).join(" ");
    assert_eq!(
        kafka
            .consume(&topic, &format!("{print_flags} --formatter-property key.separator=| --property null.literal=NIL"))
            .await,
        "Partition:0|Offset:0|a:1,a:NIL|key|x::y\nPartition:0|Offset:1|NO_HEADERS|NIL|NIL\nPartition:0|Offset:2|NO_HEADERS||\n"
    );
}

#[tokio::test]
async fn json_round_trips_binary_data_nulls_repeated_headers_and_timestamps() {
    let kafka = Cluster::start().await;
    let (first, second) =
        (kafka.create_topic("first", "--partitions 1").await, kafka.create_topic("second", "--partitions 1").await);
    let binary = json!({"base64": "/wAKgA=="});
    let headers = json!([{"name": "a", "value": ""}, {"name": "a", "value": null}, {"name": "b", "value": binary}]);
    let records = [
        json!({"key": binary, "value": "two\nlines \"é\"", "headers": headers}),
        json!({"key": "", "value": null}),
        json!({"key": null, "value": ""}),
    ];
    kafka
        .produce(&first, "--json", records.iter().map(|record| format!("{record}\n")).collect::<String>())
        .await
        .expect_success();
    let stdout = kafka.consume(&first, "--json").await;
    let read_back = parse_json_lines(&stdout);
    for (index, record) in records.iter().enumerate() {
        assert!(record.as_object().unwrap().iter().all(|(field, value)| read_back[index][field] == *value), "{stdout}");
    }
    kafka.produce(&second, "--json --keep-partitions", &stdout).await.expect_success();
    assert_eq!(kafka.consume(&second, "--json").await, stdout.replace(&first, &second));
}

#[tokio::test]
async fn invalid_line_is_reported_and_earlier_lines_are_written() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("orders", "--partitions 1").await;
    kafka
        .produce(&topic, "--property parse.key=true", "k\ta\nb\nk\tc\n")
        .await
        .assert_error(1, &["line 2", "key.separator"]);
    kafka.produce(&topic, "--json", r#"{"key": "no value"}"#).await.assert_error(1, &["line 1", "`value`"]);
    kafka.produce(&topic, "", "x".repeat(2 << 20)).await.assert_error(1, &["line 1", "max.request.size"]);
    kafka
        .produce(&topic, "-X max.request.size=100", "x".repeat(999))
        .await
        .assert_error(1, &["line 1", "max.request.size"]);
    kafka.produce(&topic, "--property parse.keys=true", "").await.assert_error(2, &["parse.keys", "parse.key,"]);
    assert_eq!(kafka.consume(&topic, "").await, "a\n");
}

#[tokio::test]
async fn rejected_write_terminates_produce_while_stdin_is_open() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("small", "--config max.message.bytes=100").await;
    let mut command = kafka.make_command(&format!("produce --topic {topic}"));
    let mut child = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(format!("{}\n", "x".repeat(200)).as_bytes()).await.unwrap();
    let output = timeout(WAIT_TIMEOUT, child.wait_with_output()).await.unwrap().unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&output.stderr).contains("max.message.bytes"));
}

#[tokio::test]
async fn consume_honours_start_and_stop_flags() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("numbers", "--partitions 2").await;
    kafka.produce(&topic, "--partition 1", make_numbered_lines(9)).await.expect_success();
    let consume = async |flags: &str| kafka.run(&format!("consume --topic {topic} {flags}")).await;
    assert_eq!(consume("--partition 1 --offset 4 --max-messages 2").await.expect_success(), "4\n5\n");
    assert_eq!(consume("--from-beginning --max-messages 1").await.expect_success(), "0\n");
    assert_eq!(consume("--timeout-ms 300").await.expect_success(), "");
    assert_eq!(consume("--partition 0 --until-end").await.expect_success(), "");
    consume("--partition 2").await.assert_error(1, &[&topic, "2"]);
    consume("-e --value-deserializer LongDeserializer").await.assert_error(1, &["offset 0", "not a Long"]);
    assert_eq!(
        kafka.run(&format!("consume --include {} -e", kafka.make_name("num.*"))).await.expect_success(),
        make_numbered_lines(9)
    );
    kafka
        .run(&format!("consume --include {} -e", kafka.make_name("missing")))
        .await
        .assert_error(1, &["no topic matches"]);
    kafka.run(&format!("consume --topic {}", kafka.make_name("missing"))).await.assert_error(1, &["does not exist"]);
}

#[tokio::test]
async fn consume_with_group_commits_exactly_the_printed_records() {
    let kafka = Cluster::start().await;
    let (topic, group) = (kafka.create_topic("numbers", "--partitions 3").await, kafka.make_name("readers"));
    kafka.produce(&topic, "-X partitioner.class=RoundRobinPartitioner", make_numbered_lines(30)).await.expect_success();
    let first = kafka.consume(&topic, &format!("--group {group} --max-messages 13")).await;
    let second = kafka.consume(&topic, &format!("--group {group}")).await;
    let mut numbers: Vec<usize> = first.lines().chain(second.lines()).map(|line| line.parse().unwrap()).collect();
    numbers.sort();
    assert_eq!((first.lines().count(), numbers), (13, (0..30).collect()));
}

#[tokio::test]
async fn closed_stdout_ends_consume_silently_and_commits_only_written_records() {
    let kafka = Cluster::start().await;
    let (topic, group) = (kafka.create_topic("numbers", "--partitions 1").await, kafka.make_name("readers"));
    kafka.produce(&topic, "", "first\n").await.expect_success();
    let mut command = kafka.make_command(&format!("consume --topic {topic} --group {group} --from-beginning"));
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let line = timeout(WAIT_TIMEOUT, BufReader::new(child.stdout.take().unwrap()).lines().next_line()).await;
    assert_eq!(line.unwrap().unwrap().as_deref(), Some("first"));

    kafka.produce(&topic, "", "second\n").await.expect_success();
    let output = timeout(WAIT_TIMEOUT, child.wait_with_output()).await.unwrap().unwrap();
    assert_eq!((output.status.code(), &*String::from_utf8_lossy(&output.stderr)), (Some(0), ""));
    assert_eq!(kafka.consume(&topic, &format!("--group {group}")).await, "second\n");
}
