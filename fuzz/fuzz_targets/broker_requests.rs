//! Arbitrary bytes as a few requests to the embedded broker, over a memory pipe. A panic in its task ends the process.

#![no_main]

use std::time::Duration;

use keylane_broker::Broker;
use keylane_wire::{BatchBuilder, Compression, ProducerInfo};
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};

/// A request's key, its version, and what follows its client id.
type Request<'a> = (u8, u8, &'a [u8]);

async fn send_request(broker: &Broker, (key, version, body): Request<'_>) -> io::Result<()> {
    let mut pipe = broker.connect("node-1.invalid", 9092)?;
    let frame = [&[0, key % 48, 0, version % 18, 0, 0, 0, 1, 0, 0], body].concat();
    pipe.write_u32(frame.len() as u32).await?;
    pipe.write_all(&frame).await?;
    pipe.read_u32().await.map(drop)
}

libfuzzer_sys::fuzz_target!(|requests: Vec<Request<'_>>| {
    let broker = Broker::builder().seed(1).build();
    let mut batch = BatchBuilder::new();
    batch.append(0, Some(b"key"), Some(b"value"), &[]);
    broker.create_topic("t", 2);
    broker.append("t", 0, batch.finish(ProducerInfo::NONE, Compression::None).unwrap());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        for request in requests {
            // A closed connection and a timeout are both acceptable.
            drop(tokio::time::timeout(Duration::from_secs(1), send_request(&broker, request)).await);
        }
    });
});
