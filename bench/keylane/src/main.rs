//! keylane's contestant. It uses only the public API, and default settings unless an argument names another.
//!
//! `bench/run WORKLOAD --only keylane --commands` prints a command line to start from.

mod client;
mod handlers;
mod hot_key;
mod request;
mod setup;
mod sleep;
mod trace;

use anyhow::{Result, bail};
use bench_meter::{Arguments, latency, meter};
use tracing_subscriber::EnvFilter;

fn main() -> Result<()> {
    tracing_subscriber::fmt().with_env_filter(EnvFilter::from_default_env()).with_writer(std::io::stderr).init();
    let arguments = Arguments::parse()?;
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if arguments.get("threads").is_some() {
        runtime.worker_threads(arguments.get_number("threads")?);
    }
    runtime.enable_all().build()?.block_on(run_job(&arguments))?;
    latency::print_percentiles();
    meter::print_totals();
    Ok(())
}

async fn run_job(arguments: &Arguments) -> Result<()> {
    match (arguments.get_required("job")?, arguments.get("handler").unwrap_or("empty")) {
        ("produce", _) => client::produce(arguments).await,
        ("floor", _) => request::run_floor(arguments).await,
        ("trace", _) => trace::run(arguments).await,
        ("consume", "consumer") => client::consume(arguments).await,
        ("consume", "wait") => sleep::run(arguments).await,
        ("consume", "request") => request::run_listener(arguments).await,
        ("consume", "hot") => hot_key::run(arguments).await,
        ("consume", handler) => handlers::run(arguments, handler).await,
        (job, _) => bail!("unknown job {job}"),
    }
}
