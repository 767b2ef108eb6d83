//! Tests that need the embedded broker's fault injection, or no broker.

mod blocked_log;
mod endless_body;
mod getting_started;
mod leaderless;
mod observability;
mod outage;
mod slow_broker;
mod usage;
