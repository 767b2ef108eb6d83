//! The test kit: retries and a dead letter in milliseconds, with no Docker and no sleeps.
//!
//! In a test suite, `main` is a function under `#[tokio::test(start_paused = true)]`.

use std::time::Duration;

use keylane::testing::TestBroker;
use keylane::{App, Failure, Json, Listener, NextStep, Outgoing, Record, each};
use serde::{Deserialize, Serialize};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Payment {
    cents: u64,
}

async fn charge_payment(_: (), payment: Record<Payment>) -> Result<(), Failure> {
    if payment.value.cents > 10_000 {
        return Err("the bank declined".into());
    }
    payment.producer().send(Outgoing::to("receipts").json(&payment.value)).await?;
    Ok(())
}

/// Production and tests build the same app, and differ only in what they pass to `run`.
fn build_app() -> App<()> {
    App::new("billing", ()).listen(Listener::new("payments").dead_letter("payments.dlq"), each(Json, charge_payment))
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("payments", 3).topic("receipts", 1);
    kafka.send(Outgoing::to("payments").key("ada").json(&Payment { cents: 99_000 }));
    kafka.send(Outgoing::to("payments").key("ada").json(&Payment { cents: 500 }));

    build_app().run(&kafka, kafka.caught_up("billing")).await?;

    let calls = kafka.calls();
    for call in &calls {
        println!("{:?}: offset {}, attempt {}: {:?}", call.ended, call.record.offset, call.attempt, call.failure);
    }
    let steps: Vec<_> = calls.iter().map(|call| call.failure.as_ref().map(|&(_, next_step)| next_step)).collect();
    let retry_after = |seconds| Some(NextStep::Retry(Duration::from_secs(seconds)));
    assert_eq!(steps, [retry_after(1), retry_after(2), Some(NextStep::DeadLetter), None]);
    assert_eq!(kafka.records("payments.dlq")[0].json::<Payment>(), Payment { cents: 99_000 });
    assert_eq!(kafka.records("receipts")[0].json::<Payment>(), Payment { cents: 500 });
    Ok(())
}
