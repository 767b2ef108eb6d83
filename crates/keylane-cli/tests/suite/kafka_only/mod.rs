//! Tests that need Apache Kafka or its console tools.

mod console_consumer;
mod consumer_protocol;
mod java_console;
