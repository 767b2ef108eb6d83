//! Controlling a running app: pause, resume, rate, concurrency, seek and stop.

use std::time::Duration;

use keylane::testing::TestBroker;
use keylane::{App, Control, Error, Failure, Json, Listener, Outgoing, Record, SeekTo, TopicPartition, each};
use tokio::time::{Instant, sleep};

async fn handle_tick(_: (), _: Record<u32>) -> Result<(), Failure> {
    Ok(())
}

async fn control_app(control: Control, kafka: &TestBroker) -> Result<(), Error> {
    let ticks = control.listener("ticks").expect("a listener is named after its topic");
    kafka.caught_up("clock").await;

    ticks.pause();
    for tick in 0..100 {
        kafka.send(Outgoing::to("ticks").json(&tick));
    }
    sleep(Duration::from_secs(60)).await;
    assert_eq!(control.status().listeners[0].partitions[0].lag, 100);

    ticks.set_concurrency(8)?;
    ticks.set_rate(Some(10.0))?;
    ticks.resume();
    let resumed_at = Instant::now();
    kafka.caught_up("clock").await;
    println!("100 records at 10 a second took {:?}", resumed_at.elapsed());
    assert!(resumed_at.elapsed() >= Duration::from_secs(9));

    ticks.seek(TopicPartition::new("ticks", 0), SeekTo::Offset(90)).await?;
    kafka.caught_up("clock").await;
    control.stop();
    Ok(())
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), Error> {
    let kafka = TestBroker::new().topic("ticks", 1);
    let app = App::new("clock", ()).listen(Listener::new("ticks"), each(Json, handle_tick));
    let control = app.control();

    let (report, ()) = tokio::try_join!(app.run(&kafka, std::future::pending::<()>()), control_app(control, &kafka))?;
    assert_eq!(report.handled, 110, "the seek repeats the last ten");
    Ok(())
}
