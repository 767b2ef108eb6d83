//! Scenarios that need Apache Kafka.

mod log_gaps;
