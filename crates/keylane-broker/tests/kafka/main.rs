//! Kafka's own console tools and kcat (librdkafka) as clients of the embedded broker.

use std::collections::BTreeSet;
use std::process::Stdio;
use std::time::Duration;

use keylane_broker::{Broker, GroupState};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::mpsc;
use tokio::time::timeout;

const TIMEOUT: Duration = Duration::from_secs(300);

/// Builds the command for `line`, whose first word is `kcat` or a tool of `scripts/kafka`.
fn build_command(line: &str) -> Command {
    let (program, arguments) = match line.strip_prefix("kcat ") {
        Some(arguments) => ("kcat", arguments),
        None => (concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/kafka"), line),
    };
    let mut command = Command::new(program);
    command.args(arguments.split(' ')).stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true);
    command
}

async fn run_command(line: &str, input: &str) -> String {
    let mut child = build_command(line).spawn().expect("this test needs kcat, Java and Maven");
    child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
    let output = timeout(TIMEOUT, child.wait_with_output()).await.expect(line).unwrap();
    assert!(output.status.success(), "{line}");
    String::from_utf8(output.stdout).unwrap()
}

fn spawn_consumer(line: &str, name: &'static str, lines: mpsc::UnboundedSender<(&'static str, String)>) -> Child {
    let mut child = build_command(line).spawn().expect("this test needs kcat, Java and Maven");
    let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
    tokio::spawn(async move {
        while output.next_line().await.unwrap().is_some_and(|line| lines.send((name, line)).is_ok()) {}
    });
    child
}

#[tokio::test]
async fn java_and_librdkafka_clients_produce_and_share_a_group() {
    let broker = Broker::builder().nodes(3).build();
    let server = broker.listen(([127, 0, 0, 1], 0).into()).await.unwrap();
    let address = server.address();
    let java_arguments = format!("--bootstrap-server {address} --topic orders");
    run_command(&format!("topics {java_arguments} --create --partitions 4 --replication-factor 2"), "").await;

    let (sender, mut received) = mpsc::unbounded_channel();
    let _members = [
        spawn_consumer(&format!("consume {java_arguments} --group shared --from-beginning"), "java", sender.clone()),
        spawn_consumer(
            &format!("kcat -b {address} -q -u -X auto.offset.reset=earliest -G shared orders"),
            "kcat",
            sender,
        ),
    ];
    let have_both_joined = |broker: &Broker| {
        broker.group("shared").is_some_and(|group| group.state == GroupState::Stable && group.members.len() == 2)
    };
    timeout(TIMEOUT, broker.until(have_both_joined)).await.expect("both clients join");

    let mut producers = vec![format!("produce {java_arguments} --compression-codec snappy --property parse.key=true")];
    producers.extend(
        ["none", "gzip", "snappy", "lz4", "zstd"]
            .map(|codec| format!("kcat -b {address} -P -t orders -K \t -z {codec}")),
    );
    let mut expected = BTreeSet::new();
    for (index, producer) in producers.iter().enumerate() {
        let values: Vec<_> = (0..100).map(|number| format!("producer {index} record {number}")).collect();
        run_command(producer, &values.iter().map(|value| format!("{value}\t{value}\n")).collect::<String>()).await;
        expected.extend(values);
    }

    let mut consumers = BTreeSet::new();
    while !expected.is_empty() {
        let (consumer, value) = timeout(TIMEOUT, received.recv()).await.unwrap().unwrap();
        assert!(expected.remove(&value), "{consumer} printed {value:?}, which is unknown or a duplicate");
        consumers.insert(consumer);
    }
    assert_eq!(consumers, ["java", "kcat"].into());

    let is_fully_committed = |broker: &Broker| {
        let committed = |partition| broker.committed("shared", "orders", partition).map(|commit| commit.offset);
        (0..4).all(|partition| committed(partition) == Some(broker.end_offset("orders", partition)))
    };
    timeout(TIMEOUT, broker.until(is_fully_committed)).await.expect("both clients commit");
    let described = run_command(&format!("groups --bootstrap-server {address} --describe --group shared"), "").await;
    assert_eq!(described.lines().filter(|row| row.starts_with("shared")).count(), 4, "{described}");
}
