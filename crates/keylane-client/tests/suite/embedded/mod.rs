//! The tests that run only on the embedded broker.

mod admin;
mod connect;
mod connections;
mod consumer;
mod fetch;
pub(crate) mod group;
mod lookups;
mod metadata;
mod producer;
mod settings;
mod stalls;
mod support;
