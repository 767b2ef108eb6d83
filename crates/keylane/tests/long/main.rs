//! The `long` test target, on Apache Kafka. scripts/test-long starts a cluster, and runs each test in its own process.

mod brokers;
mod delivery_bitmap;
mod failing_cluster;
mod logs;
mod network_partitions;
mod pipeline;
mod process;
mod scale;
mod soak;
#[allow(dead_code, unused_imports, reason = "the scenario suite uses the rest")]
#[path = "../scenarios/support/mod.rs"]
mod support;
mod tight_broker;
mod unclean_election;

use keylane_test_support::get_kafka_bootstrap;

/// Returns the function that connects to the cluster.
fn make_target_factory() -> support::TargetFactory {
    Box::new(|| get_kafka_bootstrap().into())
}
