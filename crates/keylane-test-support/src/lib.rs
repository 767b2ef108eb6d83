//! Helpers that the tests of several keylane crates share: polling, log capture and the external servers.
//!
//! This crate is not published, and depends on no other keylane crate.

mod kafka;
mod logs;
mod postgres;
mod time;

pub use self::kafka::{get_kafka_bootstrap, get_kafka_version, make_unique_name};
pub use self::logs::{LogBuffer, LogCapture, init_test_logging};
pub use self::postgres::PostgresServer;
pub use self::time::{WAIT_TIMEOUT, ms, wait_until, wait_until_with_timeout};
