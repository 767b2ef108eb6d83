//! A group member that logs the time at which it handles each record, until its stdin closes.

use std::{
    fs::File,
    io::{self, Write},
    sync::Arc,
};

use anyhow::Result;
use bench_meter::{Arguments, latency};
use keylane::{Failure, Undecoded, each};

use crate::setup::{self, BytesRecord};

pub async fn run(arguments: &Arguments) -> Result<()> {
    let log = Arc::new(File::options().create(true).append(true).open(arguments.get_required("log")?)?);
    let app = setup::make_app(arguments, log)?.listen(setup::make_listener(arguments)?, each(Undecoded, log_record));
    setup::run_until(arguments, app, || io::stdin().lines().for_each(drop)).await
}

async fn log_record(mut log: Arc<File>, record: BytesRecord) -> Result<(), Failure> {
    // One write per line, so that the lines of two threads cannot interleave.
    let line = format!("{} {} {}\n", record.partition(), record.offset(), latency::get_time_us());
    Ok(log.write_all(line.as_bytes())?)
}
