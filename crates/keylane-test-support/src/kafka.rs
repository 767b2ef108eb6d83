//! The Apache Kafka cluster that a test script has started.

/// Returns the cluster's bootstrap servers, from `KEYLANE_TEST_KAFKA`.
pub fn get_kafka_bootstrap() -> String {
    get_required_variable("KEYLANE_TEST_KAFKA")
}

/// Returns the cluster's version, such as `4.4.0`, from `KEYLANE_TEST_KAFKA_VERSION`.
pub fn get_kafka_version() -> String {
    get_required_variable("KEYLANE_TEST_KAFKA_VERSION")
}

/// Returns `prefix` with a random suffix, for a topic or group on a cluster that several tests share.
pub fn make_unique_name(prefix: &str) -> String {
    format!("{prefix}-{:016x}", fastrand::u64(..))
}

fn get_required_variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run this suite through its script in scripts/"))
}
