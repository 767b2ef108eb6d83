//! Scenarios and fixtures that run on both the embedded broker and real Kafka.

pub(crate) mod fetch_fixture;
pub(crate) mod group;
pub(crate) mod scenarios;
