//! rust-rdkafka's bare poll loop and producer.

use std::{thread, time::Duration};

use anyhow::{Result, bail};
use bench_meter::{Arguments, latency, meter};
use rdkafka::{
    ClientConfig, ClientContext, Message,
    consumer::{BaseConsumer, Consumer},
    error::{KafkaError, RDKafkaErrorCode},
    producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer},
};

fn main() -> Result<()> {
    let arguments = Arguments::parse()?;
    let record_count = arguments.get_number("records")?;
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", arguments.get_required("bootstrap")?);
    if let Some(path) = arguments.get("ca") {
        config.set("security.protocol", "ssl").set("ssl.ca.location", path);
    }
    match arguments.get_required("job")? {
        "consume" => consume(&arguments, config, record_count)?,
        "produce" => produce(&arguments, config, record_count)?,
        other => bail!("unknown job {other}"),
    }
    latency::print_percentiles();
    meter::print_totals();
    Ok(())
}

fn consume(arguments: &Arguments, mut config: ClientConfig, record_count: usize) -> Result<()> {
    let consumer: BaseConsumer = config
        .set("group.id", arguments.get_required("group")?)
        .set("auto.offset.reset", "earliest")
        .set("auto.commit.interval.ms", "250")
        .set("check.crcs", "true")
        .set("fetch.queue.backoff.ms", "1")
        .create()?;
    consumer.subscribe(&[arguments.get_required("topic")?])?;
    let measures_latency = arguments.get("handler") == Some("latency");
    let measurement = thread::spawn(move || meter::measure_records(record_count));
    for message in consumer.iter().take(record_count) {
        let message = message?;
        let value = message.payload().unwrap_or_default();
        if measures_latency {
            latency::record_sample(value);
        }
        meter::count_record(message.partition(), message.offset(), value.len());
    }
    measurement.join().expect("the measuring thread does not panic");
    Ok(())
}

struct DeliveryCounter;

impl ClientContext for DeliveryCounter {}

impl ProducerContext for DeliveryCounter {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(message) => meter::count_record(message.partition(), message.offset(), 0),
            Err((error, _)) => {
                eprintln!("{error}");
                std::process::exit(1);
            }
        }
    }
}

fn produce(arguments: &Arguments, mut config: ClientConfig, record_count: usize) -> Result<()> {
    let producer: ThreadedProducer<_> = config
        .set("enable.idempotence", "true")
        .set("linger.ms", "10")
        .set("batch.size", arguments.get_required("batch_bytes")?)
        .create_with_context(DeliveryCounter)?;
    let (topic, keys, values) =
        (arguments.get_required("topic")?, arguments.read_lines("keys")?, arguments.read_lines("values")?);
    let measurement = thread::spawn(move || meter::measure_records(record_count));
    for (key, value) in keys.iter().cycle().zip(values.iter().cycle()).take(record_count) {
        while let Err((error, _)) = producer.send(BaseRecord::to(topic).key(key).payload(value)) {
            match error {
                KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull) => thread::sleep(Duration::from_millis(1)),
                other => bail!(other),
            }
        }
    }
    producer.flush(Duration::from_secs(60))?;
    measurement.join().expect("the measuring thread does not panic");
    Ok(())
}
