//! The fetcher, on a paused clock.

mod decoding;
mod flow;
mod partition_reader;
mod positions;
mod validation;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keylane_broker::{Api, Broker, Fault};
use keylane_client::internal::{CompletedFetch, FetchEventKind};
use keylane_client::{Compression, ErrorKind, MoveReason, Position, TopicPartition};
use keylane_wire::{BatchBuilder, ProducerInfo};
use tokio::time::{Instant, sleep};

use crate::embedded::support::connect;
use crate::shared::fetch_fixture::{FetchFixture, decode_records, get_offsets};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn orders(partition: i32) -> TopicPartition {
    TopicPartition::new("orders", partition)
}

fn create_orders_topic(broker: Broker, partitions: i32) -> Broker {
    broker.create_topic("orders", partitions);
    broker
}

fn encode_batch(records: usize, value: &[u8], compression: Compression) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for _ in 0..records {
        builder.append(0, None, Some(value), &[]);
    }
    builder.finish(ProducerInfo::NONE, compression).unwrap()
}

/// Appends `count` batches of one record each.
fn append_batches(broker: &Broker, partition: i32, count: usize, value_bytes: usize) {
    broker.append("orders", partition, encode_batch(1, &vec![b'x'; value_bytes], Compression::None).repeat(count));
}

fn count_fetches(broker: &Broker) -> impl Fn() -> usize + use<> {
    let count = Arc::new(AtomicUsize::new(0));
    let counter = count.clone();
    broker.intercept(move |request| {
        counter.fetch_add(usize::from(request.api == Api::Fetch), Ordering::Relaxed);
        None
    });
    move || count.swap(0, Ordering::Relaxed)
}

impl FetchFixture {
    /// The next event other than `LogRange`.
    async fn receive_change(&mut self) -> FetchEventKind {
        loop {
            match self.receive_event().await.kind {
                FetchEventKind::LogRange { .. } => {}
                kind => return kind,
            }
        }
    }

    async fn receive_data(&mut self) -> CompletedFetch {
        match self.receive_change().await {
            FetchEventKind::Data(fetched) => fetched,
            other => panic!("expected data, got {other:?}"),
        }
    }
}

async fn receive_reset(fixture: &mut FetchFixture) -> (i64, i64, MoveReason) {
    match fixture.receive_change().await {
        FetchEventKind::Moved { from, to, reason } => (from, to.offset, reason),
        other => panic!("expected a move, got {other:?}"),
    }
}

/// A fetcher that has read ten records, and is in a long poll.
async fn start_caught_up(broker: &Broker) -> FetchFixture {
    append_batches(broker, 0, 10, 10);
    let mut fixture = FetchFixture::new(&connect(broker, &[]).await, MIB);
    assert_eq!(fixture.read_to_end(&orders(0), 0).await.1, 10);
    sleep(Duration::from_millis(100)).await;
    fixture
}
