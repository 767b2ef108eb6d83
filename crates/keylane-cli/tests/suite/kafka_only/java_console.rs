//! `produce` and `consume` compared with Kafka's own console tools, with the same flags.

use std::collections::BTreeSet;

use tokio::process::Command;

use crate::support::{Cluster, CommandOutput};

async fn run_java_tool(kafka: &Cluster, arguments: &str, input: &str) -> String {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/kafka"));
    command.args(arguments.split_whitespace()).args(["--bootstrap-server", &kafka.get_address()]).kill_on_drop(true);
    let output = CommandOutput::capture_with_input(&mut command, input).await.expect_success();
    // Kafka 4 prints deprecation warnings to stdout, among the records.
    output.lines().filter(|line| !line.contains("deprecated")).map(|line| format!("{line}\n")).collect()
}

#[tokio::test]
async fn round_robin_records_are_printed_like_the_java_consumer() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("letters", "--partitions 3").await;
    let round_robin = "--producer-property partitioner.class=org.apache.kafka.clients.producer.RoundRobinPartitioner";
    kafka.produce(&topic, round_robin, "a\nb\nc\nd\ne\n1\n2\n3\n4\n5\n").await.expect_success();
    let consume_with_both = async |flags: String| {
        let arguments = format!("consume --topic {topic} --from-beginning {flags}");
        (kafka.run(&arguments).await.expect_success(), run_java_tool(&kafka, &arguments, "").await)
    };

    let (keylane_side, java_side) = consume_with_both("--max-messages 10".to_owned()).await;
    assert_eq!(keylane_side.lines().collect::<BTreeSet<_>>(), java_side.lines().collect());
    let mut record_counts = Vec::new();
    for partition in 0..3 {
        let record_count = kafka.consume(&topic, &format!("--partition {partition}")).await.lines().count();
        let (keylane_side, java_side) =
            consume_with_both(format!("--partition {partition} --max-messages {record_count}")).await;
        assert_eq!(keylane_side, java_side);
        record_counts.push(record_count);
    }
    record_counts.sort();
    assert_eq!(record_counts, [3, 3, 4]);
}

#[tokio::test]
async fn keys_are_partitioned_and_printed_like_the_java_tools() {
    let kafka = Cluster::start().await;
    let (keylane_side, java_side) =
        (kafka.create_topic("ours", "--partitions 15").await, kafka.create_topic("theirs", "--partitions 15").await);
    let input: String =
        (0..1000).map(|number| format!("kéy-{number}\t{number}\n")).chain(["\tempty\n".to_owned()]).collect();
    kafka.produce(&keylane_side, "--property parse.key=true", &input).await.expect_success();
    run_java_tool(&kafka, &format!("produce --topic {java_side} --property parse.key=true"), &input).await;
    let to_line_set = |output: String| output.lines().map(str::to_owned).collect::<BTreeSet<_>>();
    let read_partitions_and_keys = async |topic| {
        to_line_set(kafka.consume(topic, "--property print.partition=true --property print.key=true").await)
    };
    assert_eq!(read_partitions_and_keys(&keylane_side).await, read_partitions_and_keys(&java_side).await);

    let fields =
        ["timestamp", "partition", "offset", "headers", "key"].map(|field| format!("--property print.{field}=true"));
    let arguments = format!("consume --topic {keylane_side} --from-beginning --max-messages 1001 {}", fields.join(" "));
    assert_eq!(
        to_line_set(kafka.run(&arguments).await.expect_success()),
        to_line_set(run_java_tool(&kafka, &arguments, "").await)
    );
}
