//! `keylane::testing`, used as the manual describes.

use keylane::testing::TestBroker;
use keylane::{App, Failure, Json, Listener, NextStep, Outgoing, Record, each};

use crate::support::ms;

async fn publish_half(_: (), number: Record<u32>) -> Result<(), Failure> {
    if number.value % 2 == 1 {
        return Err("the number is odd".into());
    }
    number.producer().send(Outgoing::to("halves").json(&(number.value / 2))).await?;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn test_broker_records_each_call_and_each_published_record() {
    let kafka = TestBroker::new().topic("numbers", 3).topic("halves", 1);
    kafka.send(Outgoing::to("numbers").key("k").json(&7));
    kafka.send(Outgoing::to("numbers").key("k").json(&8));
    let app =
        App::new("halver", ()).listen(Listener::new("numbers").dead_letter("numbers.dlq"), each(Json, publish_half));
    assert!(app.run(&kafka, kafka.caught_up("halver")).await.unwrap().is_clean());

    let calls = kafka.calls();
    let outcomes: Vec<_> = calls
        .iter()
        .map(|call| (call.record.json::<u32>(), call.attempt, call.failure.as_ref().map(|failure| failure.1)))
        .collect();
    let make_retry_step = |backoff_ms| Some(NextStep::Retry(ms(backoff_ms)));
    assert_eq!(
        outcomes,
        [
            (7, 1, make_retry_step(1000)),
            (7, 2, make_retry_step(2000)),
            (7, 3, Some(NextStep::DeadLetter)),
            (8, 1, None)
        ]
    );
    assert_eq!((calls[2].ended - calls[0].ended).as_secs(), 3);
    assert_eq!(kafka.records("numbers.dlq")[0].json::<u32>(), 7);
    assert_eq!(kafka.records("halves")[0].json::<u32>(), 4);
}
