//! Tests that need PostgreSQL.

mod crashes;
mod outages;
mod shared_connection;
mod store_first;
mod support;
