//! The low-level consumer, on a paused clock.

mod auto_commit;
mod group;
mod reading;
mod starting;

use std::ops::Range;
use std::time::Duration;

use futures_util::StreamExt;
use keylane_broker::{Api, Broker, Fault};
use keylane_client::consumer::Change;
use keylane_client::{Compression, Consumer, ErrorKind, Subscription, TopicPartition};
use keylane_wire::{BatchBuilder, ProducerInfo};
use tokio::time::sleep;

use crate::embedded::support::connect;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

fn orders(partition: i32) -> TopicPartition {
    TopicPartition::new("orders", partition)
}

/// Each partition has one batch of `records`, whose timestamps are ten times their offsets.
fn create_broker(partitions: i32, records: i64) -> Broker {
    let broker = Broker::new();
    broker.create_topic("orders", partitions);
    for partition in 0..partitions {
        broker.append("orders", partition, encode_batch(0..records));
    }
    broker
}

fn encode_batch(offsets: Range<i64>) -> Vec<u8> {
    let mut builder = BatchBuilder::new();
    for offset in offsets {
        builder.append(offset * 10, None, Some(b"value"), &[]);
    }
    builder.finish(ProducerInfo::NONE, Compression::None).unwrap()
}

/// The partition and offset of each record of the next poll.
async fn poll_offsets(consumer: &mut Consumer) -> Vec<(i32, i64)> {
    let records = consumer.poll(MINUTE).await.unwrap();
    assert_eq!(records.change(), None);
    records.map(|record| (record.partition().partition, record.offset())).collect()
}

async fn poll_change(consumer: &mut Consumer) -> Change {
    consumer.poll(MINUTE).await.unwrap().change().expect("the poll reported no change").clone()
}

fn list_offsets(partition: i32, offsets: Range<i64>) -> Vec<(i32, i64)> {
    offsets.map(|offset| (partition, offset)).collect()
}
