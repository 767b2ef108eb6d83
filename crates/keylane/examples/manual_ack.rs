//! Manual ack: the handler passes each record to another task, which finishes them later and in any order.

use keylane::testing::TestBroker;
use keylane::{Ack, App, Failure, Listener, Order, Outgoing, Record, StaleAck, Text, manual};
use tokio::sync::mpsc::{self, Receiver, Sender};

const LINES_PER_FILE: usize = 5;

async fn forward_line(archive: Sender<(String, Ack)>, line: Record<String>, ack: Ack) -> Result<(), Failure> {
    archive.send((line.value, ack)).await?;
    Ok(())
}

/// Acknowledges a line only once its file is written, so a crash before that loses nothing.
async fn write_files(mut lines: Receiver<(String, Ack)>) -> Result<usize, StaleAck> {
    let (mut file_count, mut pending) = (0, Vec::new());
    while let Some(line) = lines.recv().await {
        pending.push(line);
        if pending.len() == LINES_PER_FILE {
            let (file, acks): (Vec<String>, Vec<Ack>) = pending.drain(..).unzip();
            println!("wrote {file:?}");
            file_count += 1;
            for ack in acks.into_iter().rev() {
                ack.done()?;
            }
        }
    }
    Ok(file_count)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let kafka = TestBroker::new().topic("logs", 1);
    for line in 0..10 {
        kafka.send(Outgoing::to("logs").value(format!("line {line}")));
    }

    let (sender, lines) = mpsc::channel(LINES_PER_FILE);
    let archive = tokio::spawn(write_files(lines));
    // A record occupies its lane until its ack, and keyless records share one lane unless order is turned off.
    let listener = Listener::new("logs").order(Order::None);
    let app = App::new("archiver", sender).listen(listener, manual(Text, forward_line));
    let report = app.run(&kafka, kafka.caught_up("archiver")).await?;

    assert_eq!((report.handled, archive.await??), (10, 2));
    Ok(())
}
