//! krafka's bare poll loop. It always checks CRCs.

use std::{thread, time::Duration};

use anyhow::Result;
use bench_meter::{Arguments, latency, meter};
use krafka::{
    Kafka,
    auth::{AuthConfig, TlsConfig},
    consumer::AutoOffsetReset,
};

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Arguments::parse()?;
    let record_count = arguments.get_number("records")?;
    let mut builder = Kafka::builder(arguments.get_required("bootstrap")?);
    if let Some(path) = arguments.get("ca") {
        builder = builder.security(AuthConfig::ssl(TlsConfig::new().with_ca_cert(path)));
    }
    let kafka = builder.connect().await?;
    let consumer = kafka
        .consumer(arguments.get_required("group")?)
        .auto_offset_reset(AutoOffsetReset::Earliest)
        .auto_commit_interval(Duration::from_millis(250))
        .max_poll_records(5000)
        .max_buffered_records(500_000)
        .build()
        .await?;
    consumer.subscribe([arguments.get_required("topic")?]).await?;

    let measures_latency = arguments.get("handler") == Some("latency");
    let measurement = thread::spawn(move || meter::measure_records(record_count));
    let mut consumed_count = 0;
    while consumed_count < record_count {
        for record in consumer.poll(Duration::from_millis(500)).await? {
            let value = record.value.as_deref().unwrap_or_default();
            if measures_latency {
                latency::record_sample(value);
            }
            meter::count_record(record.partition, record.offset, value.len());
            consumed_count += 1;
        }
    }
    measurement.join().expect("the measuring thread does not panic");
    latency::print_percentiles();
    meter::print_totals();
    Ok(consumer.close().await?)
}
