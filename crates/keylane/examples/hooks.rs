//! Hooks notify an app of partition assignments, and of the retry decision for each failure.

use std::sync::mpsc::{self, Sender};

use keylane::testing::TestBroker;
use keylane::{App, Failure, Listener, Outgoing, Record, Text, TopicPartition, each};

async fn look_up_word(log: Sender<String>, word: Record<String>) -> Result<(), Failure> {
    if word.attempt() == 1 {
        return Err("a transient error".into());
    }
    Ok(log.send(format!("handled {}", word.value))?)
}

async fn log_partitions(log: Sender<String>, action: &str, partitions: Vec<TopicPartition>) {
    for partition in partitions {
        log.send(format!("{action} {partition}")).ok();
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("words", 1);
    kafka.send(Outgoing::to("words").value("lane"));

    let (log, logged) = mpsc::channel();
    App::new("dictionary", log.clone())
        .listen(Listener::new("words"), each(Text, look_up_word))
        .on_assigned(|log, partitions| log_partitions(log, "load", partitions))
        .on_revoked(|log, partitions| log_partitions(log, "save", partitions))
        // Another instance may already own these, so nothing may be written for them.
        .on_lost(|log, partitions| log_partitions(log, "forget", partitions))
        .on_failure(move |_, failure, next_step| _ = log.send(format!("{failure}, then {next_step:?}")))
        .run(&kafka, kafka.caught_up("dictionary"))
        .await?;

    let lines: Vec<String> = logged.try_iter().collect();
    println!("{}", lines.join("\n"));
    assert_eq!(lines, ["load words-0", "a transient error, then Retry(1s)", "handled lane", "save words-0"]);
    Ok(())
}
