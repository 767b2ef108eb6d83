//! The stateless handlers. Each measures the cost of one way to handle a record.

use std::{hint::black_box, time::Duration};

use anyhow::{Result, bail};
use bench_meter::{Arguments, latency, meter};
use keylane::{Ack, Bytes, Failure, Json, Raw, Record, Undecoded, Unmatched, batch, by_header, each, manual};
use serde::Deserialize;
use tokio::time::{Instant, sleep_until};

use crate::setup::{self, BytesRecord, count_record};

pub async fn run(arguments: &Arguments, handler: &str) -> Result<()> {
    let (app, listener) = (setup::make_app(arguments, ())?, setup::make_listener(arguments)?);
    let app = match handler {
        "empty" => app.listen(listener, each(Undecoded, handle_empty)),
        "raw" => app.listen(listener, each(Raw, handle_owned_bytes)),
        "yield" => app.listen(listener, each(Undecoded, yield_once)),
        "batch" => app.listen(listener, batch(Undecoded, handle_batch)),
        "manual" => app.listen(listener, manual(Undecoded, acknowledge)),
        "route" => {
            let types = ["placed", "paid", "shipped"].into_iter();
            let routes = types.fold(by_header("type"), |routes, name| routes.on(name, each(Undecoded, handle_empty)));
            app.listen(listener, routes.otherwise(Unmatched::Fail))
        }
        "json" => app.listen(listener, each(Json, handle_json)),
        "latency" => app.listen(listener, each(Undecoded, record_latency)),
        "compute" => {
            let step_count = arguments.get_number("steps")?;
            app.listen(listener, each(Undecoded, move |(), record| compute_hash(step_count, record)))
        }
        "blocked" => {
            let deadline = Instant::now() + Duration::from_millis(arguments.get_number("blocked_ms")? as u64);
            app.listen(listener, each(Undecoded, move |(), record| block_until(deadline, record)))
        }
        other => bail!("unknown handler {other}"),
    };
    setup::run_measured(arguments, app).await
}

async fn handle_empty((): (), record: BytesRecord) -> Result<(), Failure> {
    count_record(&record);
    Ok(())
}

async fn handle_owned_bytes((): (), record: Record<Option<Bytes>>) -> Result<(), Failure> {
    meter::count_record(record.partition(), record.offset(), record.value.as_ref().map_or(0, Bytes::len));
    Ok(())
}

async fn yield_once((): (), record: BytesRecord) -> Result<(), Failure> {
    tokio::task::yield_now().await;
    count_record(&record);
    Ok(())
}

async fn handle_batch((): (), records: Vec<BytesRecord>) -> Result<(), Failure> {
    for record in &records {
        count_record(record);
    }
    Ok(())
}

async fn acknowledge((): (), record: BytesRecord, ack: Ack) -> Result<(), Failure> {
    count_record(&record);
    Ok(ack.done()?)
}

#[derive(Deserialize)]
struct Order {
    id: u64,
    customer: String,
    amount: u64,
    note: String,
}

async fn handle_json((): (), record: Record<Order>) -> Result<(), Failure> {
    let Order { id, customer, amount, note } = &record.value;
    black_box((id, customer, amount));
    meter::count_record(record.partition(), record.offset(), note.len());
    Ok(())
}

async fn record_latency((): (), record: BytesRecord) -> Result<(), Failure> {
    latency::record_sample(record.raw_value().unwrap_or_default());
    count_record(&record);
    Ok(())
}

/// Each step depends on the previous one, so two hardware threads of one core do not slow each other down.
async fn compute_hash(step_count: usize, record: BytesRecord) -> Result<(), Failure> {
    let step = |state: u64, _| (state ^ (state >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    black_box((0..step_count).fold(record.offset() as u64, step));
    count_record(&record);
    Ok(())
}

async fn block_until(deadline: Instant, record: BytesRecord) -> Result<(), Failure> {
    if Instant::now() < deadline {
        sleep_until(deadline).await;
    }
    count_record(&record);
    Ok(())
}
