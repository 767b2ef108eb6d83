//! Scenarios that need the embedded broker: for its fault injection, for simulated time, or for control over threads.

mod batch_results;
mod blocked_threads;
mod broker_faults;
mod dead_letter_faults;
mod dead_letter_scans;
mod error_rules;
mod idle_workers;
mod independent_partitions;
mod invalid_settings;
mod limits;
mod long_delays;
mod ordinary_tasks;
mod outcomes;
mod panics;
mod partition_hooks;
mod retained_records;
mod retention;
mod seeks;
mod stress;
mod test_kit;
mod timeouts;
mod unfetched_partitions;
