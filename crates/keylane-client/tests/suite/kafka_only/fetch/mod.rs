//! The fetcher on data that Java's producer and librdkafka wrote.

use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use keylane_client::internal::FetchEventKind;
use keylane_client::{Compression, Message, Position, Producer, TopicPartition};
use keylane_test_support::{get_kafka_bootstrap, make_unique_name};

use crate::kafka_only::support::connect;
use crate::shared::fetch_fixture::{FetchFixture, decode_records, get_offsets};

const BUDGET_BYTES: usize = 8 << 20;

/// The topics that `Seed.java` has written. One run serves every test, since a JVM is slow to start.
struct Seeded {
    prefix: String,
    /// For each offset up to the last stable one, the offsets that Java's consumer reads from there.
    committed_reads: Vec<Vec<i64>>,
}

static SEEDED: LazyLock<Seeded> = LazyLock::new(|| {
    let (prefix, root) = (make_unique_name("fetch"), env!("CARGO_MANIFEST_DIR"));
    let class_path = run_command(Command::new(format!("{root}/../../scripts/kafka")).arg("classpath"), b"");
    let source = format!("{root}/tests/suite/kafka_only/fetch/Seed.java");
    let arguments = ["-XX:TieredStopAtLevel=1", "-cp", class_path.trim(), &source, &get_kafka_bootstrap(), &prefix];
    let printed = run_command(Command::new("java").args(arguments), b"");
    let read_line = |line: &str| line.split(' ').map(str::parse).collect::<Result<Vec<i64>, _>>().ok();
    let committed_reads = printed.lines().filter_map(read_line).map(|line| line[1..].to_vec()).collect();
    Seeded { prefix, committed_reads }
});

fn run_command(command: &mut Command, input: &[u8]) -> String {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn make_kcat_command(partition: &TopicPartition) -> Command {
    let mut command = Command::new("kcat");
    command.args(["-b", &get_kafka_bootstrap(), "-t", &partition.topic, "-p", &partition.partition.to_string()]);
    command
}

fn get_seeded_partition(topic: &str, partition: i32) -> TopicPartition {
    TopicPartition::new(format!("{}-{topic}", SEEDED.prefix), partition)
}

/// The same text as `Seed.java` writes.
fn make_number_text(size: usize) -> Vec<u8> {
    let (mut text, mut number) = (Vec::new(), 0);
    while text.len() < size {
        write!(text, "{} ", number % 10_007).unwrap();
        number += 1;
    }
    text
}

#[tokio::test]
async fn small_and_large_batches_from_java_are_read_in_every_codec() {
    let expected = Vec::from_iter((0..).zip([100, 500_000, 5_000_000].map(make_number_text)));
    let partitions = Compression::ALL.map(|codec| (get_seeded_partition("java", codec as i32), codec));
    let mut fixture = FetchFixture::new(&connect(&[]).await, BUDGET_BYTES);
    for (partition, codec) in partitions {
        assert!(fixture.read_to_end(&partition, 0).await.0 == expected, "{codec}");
    }
    assert!(fixture.pool.live_bytes() < 1 << 20, "the large buffers have been released");
}

#[tokio::test]
async fn small_and_large_batches_from_librdkafka_are_read_in_every_codec() {
    let values = [100, 500_000].map(make_number_text);
    let partitions = Compression::ALL.map(|codec| (get_seeded_partition("kcat", codec as i32), codec));
    let mut fixture = FetchFixture::new(&connect(&[]).await, BUDGET_BYTES);
    for (partition, codec) in partitions {
        let setting = format!("compression.codec={codec}");
        run_command(
            make_kcat_command(&partition).args(["-P", "-X", &setting, "-X", "batch.num.messages=1"]),
            &values.join(&b'\n'),
        );
        assert!(fixture.read_to_end(&partition, 0).await.0 == Vec::from_iter((0..).zip(values.clone())), "{codec}");
    }
}

/// The broker decompresses and validates each batch with Java's codecs before it accepts it.
#[tokio::test]
async fn produced_batches_are_read_by_the_broker_and_librdkafka_in_every_codec() {
    let value = make_number_text(300_000);
    for codec in Compression::ALL {
        let partition = get_seeded_partition("ours", codec as i32);
        let producer = Producer::new(&connect(&[("compression.type", codec.name())]).await);
        let message = Message::new(&partition.topic).partition(partition.partition).value(&value);
        producer.send(message).await.unwrap().await.unwrap();
        let read = run_command(
            make_kcat_command(&partition).args(["-C", "-c", "1", "-X", "check.crcs=true", "-f", "%s"]),
            b"",
        );
        assert!(read.as_bytes() == value, "{codec}");
    }
}

#[tokio::test]
async fn transactions_read_as_in_java_from_every_offset_and_at_every_fetch_size() {
    let partition = get_seeded_partition("transactions", 0);
    let stable_end = SEEDED.committed_reads.len() as i64 - 1;
    let (everything, end) = FetchFixture::new(&connect(&[("isolation.level", "read_uncommitted")]).await, BUDGET_BYTES)
        .read_to_end(&partition, 0)
        .await;
    assert_eq!((everything.len(), end), (18, 24), "18 records and 6 markers");
    let below_stable_end = everything.iter().filter(|(offset, _)| *offset < stable_end).count();
    assert!(stable_end < end && (1..below_stable_end).contains(&SEEDED.committed_reads[0].len()));

    for limit in ["1", "300", "1000000"] {
        let mut fixture = FetchFixture::new(&connect(&[("max.partition.fetch.bytes", limit)]).await, BUDGET_BYTES);
        for (first, expected) in (0..).zip(&SEEDED.committed_reads) {
            let (records, position) = fixture.read_to_end(&partition, first).await;
            assert_eq!(
                (&get_offsets(&records), position),
                (expected, stable_end),
                "from {first}, {limit} bytes at a time"
            );
        }
    }
}

#[tokio::test]
async fn compacted_log_is_read_to_its_end_from_inside_every_gap() {
    const RETAINED_OFFSETS: [i64; 7] = [0, 1, 6, 7, 8, 9, 10];
    let partition = get_seeded_partition("compacted", 0);
    let mut fixture = FetchFixture::new(&connect(&[("max.partition.fetch.bytes", "1")]).await, BUDGET_BYTES);
    let deadline = Instant::now() + Duration::from_secs(120);
    while get_offsets(&fixture.read_to_end(&partition, 0).await.0) != RETAINED_OFFSETS {
        assert!(Instant::now() < deadline, "the log was never compacted");
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    for first in 0..=11 {
        let (records, position) = fixture.read_to_end(&partition, first).await;
        let expected = Vec::from_iter(RETAINED_OFFSETS.into_iter().filter(|&offset| offset >= first));
        assert_eq!((get_offsets(&records), position), (expected, 11));
    }
}

/// The small budget makes partitions leave and rejoin the broker's fetch session constantly.
#[tokio::test]
async fn many_partitions_are_read_through_a_changing_fetch_session() {
    const RECORDS: usize = 20_000;
    let topic = get_seeded_partition("many", 0).topic;
    let client = connect(&[("batch.size", "4000")]).await;
    let mut fixture = FetchFixture::new(&client, 128 << 10);
    for partition in 0..40 {
        fixture.fetcher.start(&TopicPartition::new(topic.clone(), partition), Position::at(0));
    }
    let writing = async {
        let (producer, value) = (Producer::new(&client), make_number_text(200));
        for index in 0..RECORDS {
            // Low partitions get most of the records, and the highest few get none.
            let partition = (index % (index % 36 + 1)) as i32;
            let message = Message::new(&topic).partition(partition).value(&value);
            let delivery = producer.send(message).await.unwrap();
            if index % 2000 == 1999 {
                delivery.await.unwrap();
            }
        }
        producer
    };
    let reading = async {
        let mut positions = [0; 40];
        while positions.iter().sum::<i64>() < RECORDS as i64 {
            let event = fixture.receive_event().await;
            let position = &mut positions[event.partition.partition as usize];
            match event.kind {
                FetchEventKind::Data(fetched) => {
                    let expected = *position..fetched.next_offset();
                    *position = expected.end;
                    assert_eq!(get_offsets(&decode_records(fetched)), Vec::from_iter(expected));
                }
                FetchEventKind::LogRange { end_offset, .. } => assert!(end_offset >= *position),
                other => panic!("expected data, got {other:?}"),
            }
        }
    };
    tokio::join!(writing, reading);
}
