//! Broadcast: every instance receives every record published after it started, such as to invalidate a cache.

use std::time::Duration;

use keylane::testing::TestBroker;
use keylane::{App, Failure, Listener, Outgoing, Record, Text, each};

async fn evict_entry(instance: &str, entry: Record<String>) -> Result<(), Failure> {
    println!("{instance} evicts {}", entry.value);
    Ok(())
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("evictions", 1);
    kafka.send(Outgoing::to("evictions").value("an entry from before the start"));

    let run_instance = |instance: &'static str| {
        let app = App::new("web", instance).listen(Listener::new("evictions").broadcast(), each(Text, evict_entry));
        app.run(&kafka, kafka.calls_ended(2))
    };
    let publish = async {
        // The paused clock advances only once both instances are idle.
        tokio::time::sleep(Duration::from_secs(10)).await;
        kafka.send(Outgoing::to("evictions").value("/prices"));
        Ok(())
    };
    let (east, west, ()) = tokio::try_join!(run_instance("east"), run_instance("west"), publish)?;

    assert_eq!((east.handled, west.handled), (1, 1));
    assert!(kafka.calls().iter().all(|call| call.record.offset == 1));
    Ok(())
}
