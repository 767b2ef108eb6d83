//! The inbox in an SQLite file, for one instance.

use std::path::Path;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::Sqlite;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous};
use tokio::time::{Instant, sleep};

use super::database::{Dialect, OwnedTransaction, impl_shared_methods};
use super::error::to_inbox_error;
use super::handle::{Inbox, SPARE_CONNECTIONS};
use crate::error::Error;

const BUSY_TIMEOUT: Duration = Duration::from_secs(10);

const SQLITE_BUSY: i32 = 5;
/// Locked, out of memory, read-only, I/O error, disk full.
const OTHER_OUTAGE_CODES: [i32; 5] = [6, 7, 8, 10, 13];

impl Inbox<Sqlite> {
    /// Opens or creates the file, and creates or upgrades the tables.
    ///
    /// SQLite has one writer at a time, so one handler runs at a time. It writes through its transaction, and can
    /// read through that or the pool.
    pub async fn sqlite(path: impl AsRef<Path>) -> Result<Self, Error> {
        // The offset is committed after the transaction, so a transaction that is not durable would be lost on power failure.
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(BUSY_TIMEOUT);
        let pool =
            SqlitePoolOptions::new().max_connections(1 + SPARE_CONNECTIONS).idle_timeout(None).max_lifetime(None);
        let operation = format!("open the inbox {}", path.as_ref().display());
        let deadline = Instant::now() + BUSY_TIMEOUT;
        loop {
            match pool.clone().test_before_acquire(false).connect_with(options.clone()).await {
                // If two connections switch a new file to WAL concurrently, one gets SQLITE_BUSY immediately.
                Err(sqlx::Error::Database(error))
                    if error.code().and_then(|code| parse_primary_code(&code)) == Some(SQLITE_BUSY)
                        && Instant::now() < deadline =>
                {
                    sleep(Duration::from_millis(20)).await;
                }
                result => return Self::open(result.map_err(to_inbox_error(&operation))?, 1).await,
            }
        }
    }
}

/// Returns the primary result code, which is the low byte of an extended `code`.
fn parse_primary_code(code: &str) -> Option<i32> {
    code.parse::<i32>().ok().map(|code| code & 0xff)
}

impl Dialect for Sqlite {
    const BEGIN: &'static str = "BEGIN IMMEDIATE";
    const PREPARE_MIGRATION: &'static str =
        "CREATE TABLE IF NOT EXISTS keylane_migrations (version integer PRIMARY KEY)";
    const MIGRATIONS: &'static [&'static str] = &[include_str!("migrations/sqlite/1_seen.sql")];
    const INSERT_ID: &'static str =
        "INSERT INTO keylane_seen VALUES ($1, $2, unixepoch('now', $3)) ON CONFLICT DO NOTHING RETURNING id";
    const INSERT_IDS: &'static str = "
        INSERT INTO keylane_seen SELECT $1, value, unixepoch('now', $3) FROM json_each($2) WHERE true
        ON CONFLICT DO NOTHING RETURNING id";
    const PRUNE: &'static [&'static str] = &["
        DELETE FROM keylane_seen WHERE (id, consumer_group) IN (
            SELECT id, consumer_group FROM keylane_seen WHERE expires_at <= unixepoch() LIMIT 5000
        ) RETURNING ''"];

    impl_shared_methods!();

    fn commit(transaction: OwnedTransaction<Self>) -> BoxFuture<'static, sqlx::Result<Option<OwnedTransaction<Self>>>> {
        Box::pin(async move { transaction.commit().await.map(|()| None) })
    }

    fn is_outage_code(code: &str) -> bool {
        parse_primary_code(code).is_some_and(|code| code == SQLITE_BUSY || OTHER_OUTAGE_CODES.contains(&code))
    }
}
