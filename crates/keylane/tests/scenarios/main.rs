//! The `scenarios` test target: the scenario suite on the embedded broker. `kafka.rs` runs it on Apache Kafka.

/// Marks a test in `shared`. In this target it runs on one thread, in simulated time.
macro_rules! scenario {
    ($test:item) => {
        #[tokio::test(start_paused = true)]
        $test
    };
}

mod embedded;
mod shared;
mod support;

use keylane::Target;
use keylane::testing::TestBroker;

/// Creates a broker for one test, and returns the function that connects to it.
fn make_target_factory() -> support::TargetFactory {
    let broker = TestBroker::new();
    Box::new(move || Target::from(&broker))
}
