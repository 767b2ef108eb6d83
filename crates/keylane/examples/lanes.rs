//! Custom lanes: the records of one tenant run in order, regardless of their keys.

use std::time::Duration;

use keylane::testing::TestBroker;
use keylane::{App, Failure, Json, Listener, Outgoing, Record, each};

async fn run_job(_: (), seconds: Record<u64>) -> Result<(), Failure> {
    tokio::time::sleep(Duration::from_secs(seconds.value)).await;
    println!("offset {} took {} s", seconds.offset(), seconds.value);
    Ok(())
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("jobs", 1);
    for (job, tenant, seconds) in [("a", "acme", 5), ("b", "acme", 1), ("c", "zenith", 2)] {
        kafka.send(Outgoing::to("jobs").key(job).header("tenant", tenant).json(&seconds));
    }

    let listener = Listener::new("jobs").lanes(|record| record.header("tenant").map(Vec::from));
    App::new("workers", ()).listen(listener, each(Json, run_job)).run(&kafka, kafka.caught_up("workers")).await?;

    // Acme's short job waits for its long one. Zenith's waits for neither.
    let completion_order: Vec<i64> = kafka.calls().iter().map(|call| call.record.offset).collect();
    assert_eq!(completion_order, [2, 0, 1]);
    Ok(())
}
