//! The `kafka` test target: the scenario suite on the Apache Kafka that scripts/test-kafka has started.

/// Marks a test in `shared`. In this target it runs on two threads, in real time.
macro_rules! scenario {
    ($test:item) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $test
    };
}

mod kafka_only;
mod shared;
#[allow(dead_code, unused_imports, reason = "the `scenarios` target uses the rest")]
mod support;

use keylane_test_support::get_kafka_bootstrap;

/// Returns the function that connects to the cluster that all tests share.
fn make_target_factory() -> support::TargetFactory {
    Box::new(|| get_kafka_bootstrap().into())
}
