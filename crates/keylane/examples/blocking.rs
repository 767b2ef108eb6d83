//! A handler that blocks or is CPU-bound. It runs on a thread pool, and may be a plain function.

use std::sync::{Arc, Barrier};

use keylane::testing::TestBroker;
use keylane::{App, Failure, Json, Listener, Outgoing, Record, blocking};

const THREAD_COUNT: usize = 4;

fn count_primes(barrier: Arc<Barrier>, limit: Record<u32>) -> Result<(), Failure> {
    // This blocks until four calls run concurrently, which one async thread could never do.
    barrier.wait();
    let prime_count = (2..limit.value).filter(|number| (2..=number.isqrt()).all(|factor| number % factor != 0)).count();
    println!("{prime_count} primes below {}", limit.value);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("limits", 1);
    for limit in [10, 100, 1_000, 10_000] {
        kafka.send(Outgoing::to("limits").key(limit.to_string()).json(&limit));
    }

    let app = App::new("primes", Arc::new(Barrier::new(THREAD_COUNT)))
        .listen(Listener::new("limits").concurrency(THREAD_COUNT), blocking(Json, count_primes));
    assert_eq!(app.run(&kafka, kafka.caught_up("primes")).await?.handled, 4);
    Ok(())
}
