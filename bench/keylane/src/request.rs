//! A handler that sends a request to another task and awaits the response, as with a pipelined database driver.
//!
//! `bench/peers/go/pool.go` has the same handler in Go. Keep the two equivalent.

use anyhow::{Context, Result, ensure};
use bench_meter::{Arguments, meter};
use keylane::{Failure, Undecoded, each};
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
};

use crate::setup::{self, BytesRecord, count_record};

const REQUEST_QUEUE_CAPACITY: usize = 1024;

struct Request {
    offset: i64,
    response: oneshot::Sender<i64>,
}

/// The sending side of the responder task's request queue.
struct Driver {
    requests: mpsc::Sender<Request>,
}

impl Driver {
    /// Spawns the responder task. The driver is leaked so that, as in Go, sharing it needs no reference count.
    fn spawn() -> &'static Self {
        let (requests, mut receiver) = mpsc::channel::<Request>(REQUEST_QUEUE_CAPACITY);
        tokio::spawn(async move {
            while let Some(request) = receiver.recv().await {
                // The send fails only if the caller was cancelled.
                let _ = request.response.send(request.offset);
            }
        });
        Box::leak(Box::new(Self { requests }))
    }

    /// Sends `offset` to the responder task and waits until it is echoed.
    async fn send_request(&self, offset: i64) -> Result<()> {
        let (response, receiver) = oneshot::channel();
        self.requests.send(Request { offset, response }).await.context("the responder task has exited")?;
        let echoed = receiver.await.context("the responder task dropped the request")?;
        ensure!(echoed == offset, "the response to offset {offset} contains offset {echoed}");
        Ok(())
    }
}

/// Runs the handler in a keylane listener.
pub async fn run_listener(arguments: &Arguments) -> Result<()> {
    let app = setup::make_app(arguments, Driver::spawn())?;
    setup::run_measured(arguments, app.listen(setup::make_listener(arguments)?, each(Undecoded, handle_record))).await
}

async fn handle_record(driver: &'static Driver, record: BytesRecord) -> Result<(), Failure> {
    driver.send_request(record.offset()).await.map_err(Failure::retry)?;
    count_record(&record);
    Ok(())
}

/// Measures the handler's own cost: `concurrency` long-lived tasks call it, with no Kafka and no keylane.
///
/// The calls are counted as empty records at offsets `0..records` of partition 0.
pub async fn run_floor(arguments: &Arguments) -> Result<()> {
    let (record_count, concurrency) = (arguments.get_number("records")?, arguments.get_number("concurrency")?);
    let driver = Driver::spawn();
    let measurement = setup::spawn_thread(move || meter::measure_records(record_count));
    let mut tasks = JoinSet::new();
    for first_offset in 0..concurrency {
        tasks.spawn(async move {
            for offset in (first_offset..record_count).step_by(concurrency) {
                driver.send_request(offset as i64).await?;
                meter::count_record(0, offset as i64, 0);
            }
            anyhow::Ok(())
        });
    }
    while let Some(result) = tasks.join_next().await {
        result??;
    }
    measurement.await;
    Ok(())
}
