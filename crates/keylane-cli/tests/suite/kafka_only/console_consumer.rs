//! Kafka's own console consumer reads what `keylane run` wrote.

use tokio::process::Command;

use crate::shared::failures::dead_letter_one_record;
use crate::support::CommandOutput;

#[tokio::test]
async fn kafka_console_consumer_prints_a_dead_letter() {
    let (fixture, topic) = dead_letter_one_record().await;
    let mut consumer = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/kafka"));
    consumer.args([
        "consume",
        "--bootstrap-server",
        &fixture.kafka.get_address(),
        "--topic",
        &topic,
        "--from-beginning",
        "--max-messages",
        "1",
    ]);
    consumer.args(["--property", "print.key=true", "--property", "print.headers=true"]).kill_on_drop(true);
    let stdout = CommandOutput::capture(&mut consumer).await.expect_success();
    assert!(stdout.contains("type:OrderPlaced") && stdout.ends_with("\tk\tpoison\n"), "{stdout}");
}
