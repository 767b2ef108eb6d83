//! The producer and the low-level consumer, without listeners.

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use bench_meter::{Arguments, meter};
use futures_util::FutureExt;
use keylane::client::{Client, Consumer, Message, Producer, RecordMetadata, Subscription};

use crate::setup;

/// Acknowledgements are counted as they arrive, like the peers' callbacks, so that the warm-up ends at the same point.
const RECORDS_PER_ACK_CHECK: usize = 64;

pub async fn produce(arguments: &Arguments) -> Result<()> {
    let mut settings = setup::make_settings(arguments)?;
    settings.set("linger.ms", "10")?;
    settings.set("batch.size", arguments.get_required("batch_bytes")?)?;
    let producer = Producer::new(&Client::connect(settings).await?);
    let (topic, keys, values) =
        (arguments.get_required("topic")?, arguments.read_lines("keys")?, arguments.read_lines("values")?);
    let record_count = arguments.get_number("records")?;

    let measurement = setup::spawn_thread(move || meter::measure_records(record_count));
    let mut pending_deliveries = VecDeque::new();
    for (index, (key, value)) in keys.iter().cycle().zip(values.iter().cycle()).take(record_count).enumerate() {
        let message = Message { key: Some(key.as_bytes()), value: Some(value.as_bytes()), ..Message::new(topic) };
        pending_deliveries.push_back(producer.send(message).await?);
        if index % RECORDS_PER_ACK_CHECK == 0 {
            while let Some(delivered) = pending_deliveries.front_mut().and_then(FutureExt::now_or_never) {
                count_delivery(delivered?);
                pending_deliveries.pop_front();
            }
        }
    }
    for delivery in pending_deliveries {
        count_delivery(delivery.await?);
    }
    measurement.await;
    Ok(())
}

fn count_delivery(delivered: RecordMetadata) {
    meter::count_record(delivered.partition, delivered.offset, 0);
}

/// A bare poll loop, set up like the Java peer's.
pub async fn consume(arguments: &Arguments) -> Result<()> {
    let mut settings = setup::make_settings(arguments)?;
    settings.set("group.id", arguments.get_required("group")?)?;
    settings.set("enable.auto.commit", "true")?;
    settings.set("auto.commit.interval.ms", "250")?;
    settings.set("max.poll.records", "5000")?;
    let topics = Subscription::Topics(vec![arguments.get_required("topic")?.to_owned()]);
    let mut consumer = Consumer::subscribe(&Client::connect(settings).await?, topics)?;
    let record_count = arguments.get_number("records")?;

    let measurement = setup::spawn_thread(move || meter::measure_records(record_count));
    let mut consumed_count = 0;
    while consumed_count < record_count {
        for record in consumer.poll(Duration::from_millis(500)).await? {
            meter::count_record(record.partition().partition, record.offset(), record.value().map_or(0, <[u8]>::len));
            consumed_count += 1;
        }
    }
    measurement.await;
    Ok(consumer.close().await?)
}
