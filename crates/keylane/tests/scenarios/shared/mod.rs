//! Scenarios that run on both the embedded broker and Apache Kafka.

mod acks;
mod batches;
mod control;
mod dead_letter_topics;
mod failures;
mod immediate_calls;
mod lifecycle;
mod offsets;
mod order;
mod outages;
mod parking;
mod reassignment;
mod replays;
mod routes;
