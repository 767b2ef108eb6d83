//! Tests that run on both the embedded broker and Apache Kafka.

mod console;
mod consume_group;
mod dlq;
pub(crate) mod failures;
mod groups;
mod http;
mod produce_input;
mod reset;
pub(crate) mod restarts;
mod shutdown;
mod startup;
mod topics;
