//! The destination of an app's log. A process has one global subscriber and one stderr, so each app runs in a child
//! process.

use std::io::{self, Write};
use std::process::Command;
use std::time::Duration;

use keylane::client::Settings;
use keylane::testing::broker::Broker;
use keylane::{App, Failure, Listener, Outgoing, Producer, Record, Text, each};

/// Runs one of the ignored tests in a child process, and returns its stderr.
fn run_child_process(test_name: &str) -> String {
    let arguments = ["--ignored", "--exact", test_name];
    let output = Command::new(std::env::current_exe().unwrap()).args(arguments).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

/// Runs an app on its own threads until it has dead-lettered one record, and stops it.
fn dead_letter_one_record() {
    async fn reject(_: (), _: Record<String>) -> Result<(), Failure> {
        Err(Failure::permanent("no such customer"))
    }
    let scenario = async {
        let broker = Broker::new();
        broker.create_topic("orders", 1);
        broker.create_topic("orders.dlq", 1);
        let listening = broker.listen(([127, 0, 0, 1], 0).into()).await.unwrap();
        let address = listening.address().to_string();
        let producer = Producer::connect_with(&address, Settings::default()).await.unwrap();
        producer.send(Outgoing::to("orders").value("a")).await.unwrap();

        let app = App::new("shop", ()).listen(Listener::new("orders").dead_letter("orders.dlq"), each(Text, reject));
        let report = app.run(&address, broker.until(|broker| broker.end_offset("orders.dlq", 0) == 1)).await.unwrap();
        assert_eq!(report.dead_lettered, 1);
    };
    // The test's own thread enforces the timeout, since a blocked runtime could not.
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(scenario);
        sender.send(()).unwrap();
    });
    receiver.recv_timeout(Duration::from_secs(120)).expect("timed out waiting for the app to stop");
}

#[test]
fn without_a_subscriber_a_warning_goes_to_stderr_once() {
    let stderr = run_child_process("child_without_subscriber");
    let lines: Vec<_> = stderr.lines().filter(|line| line.contains("no such customer")).collect();
    assert_eq!(lines.len(), 1, "{stderr}");
    assert!(lines[0].contains("WARN") && lines[0].contains("offset=0"), "{stderr}");
    assert!(!stderr.contains("INFO"), "{stderr}");
}

#[test]
#[ignore = "the child process of another test"]
fn child_without_subscriber() {
    dead_letter_one_record();
}

#[test]
fn blocked_subscriber_blocks_neither_processing_nor_shutdown() {
    assert_eq!(run_child_process("child_with_blocked_subscriber"), "");
}

#[test]
#[ignore = "the child process of another test"]
fn child_with_blocked_subscriber() {
    struct BlockedWriter;

    impl Write for BlockedWriter {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            loop {
                std::thread::park();
            }
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    tracing_subscriber::fmt().with_writer(|| BlockedWriter).init();
    dead_letter_one_record();
}
