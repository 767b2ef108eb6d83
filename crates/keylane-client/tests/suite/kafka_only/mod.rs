//! The tests that run only on real Kafka.

mod admin;
mod consumer;
mod fetch;
pub(crate) mod group;
mod half_open;
mod producer;
mod replacement;
mod support;
