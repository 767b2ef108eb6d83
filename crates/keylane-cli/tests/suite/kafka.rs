//! The `kafka` test target: the suite on the Apache Kafka that scripts/test-kafka has started.

mod kafka_only;
mod shared;
#[allow(unused_imports, reason = "the `embedded` target uses the rest")]
mod support;

use keylane_test_support::get_kafka_bootstrap;

/// The cluster that all tests share.
struct Backend(String);

impl Backend {
    /// The number of records in a load test.
    const LOAD_RECORD_COUNT: usize = 100_000;

    async fn start() -> Self {
        Self(get_kafka_bootstrap())
    }

    fn get_address(&self) -> String {
        self.0.clone()
    }
}
