//! `group.protocol=consumer` (KIP-848), which Apache Kafka supports from 4.0.

use crate::shared::restarts::{LoadTest, assert_clean_rolling_restart};
use crate::support::CommandOutput;

#[tokio::test]
async fn consumer_protocol_restarts_cleanly_on_kafka_4_and_is_rejected_before() {
    const FLAGS: &str = "-X group.protocol=consumer";
    let version = keylane_test_support::get_kafka_version();
    let load = LoadTest::new(6, FLAGS).await;
    if version.split('.').next().unwrap().parse::<u32>().unwrap() >= 4 {
        assert_clean_rolling_restart(load).await;
    } else {
        let output = CommandOutput::capture(load.fixture.make_run_command(&load.endpoint, FLAGS).arg("--quiet")).await;
        output.assert_error(2, &["group.protocol", "classic"]);
    }
}
