//! The SQL dialect of each supported database. The rest of the inbox is generic over it.

use futures_util::future::BoxFuture;
use sqlx::{Pool, Transaction};

/// A transaction that owns its connection.
pub(super) type OwnedTransaction<DB> = Transaction<'static, DB>;

/// A database that can hold an inbox: `sqlx::Postgres` or `sqlx::Sqlite`.
pub trait Database: Dialect {}

impl<DB: Dialect> Database for DB {}

/// Every argument and every result of these statements is text.
pub trait Dialect: sqlx::Database {
    /// Starts a transaction that will write.
    const BEGIN: &'static str;
    /// Takes a lock that serializes migrations across instances, and creates the migration table.
    const PREPARE_MIGRATION: &'static str;
    /// In version order. A released migration must never change.
    const MIGRATIONS: &'static [&'static str];
    /// Takes a group, an id and a retention interval. Inserts the id, and returns it if it is new.
    const INSERT_ID: &'static str;
    /// Like `INSERT_ID`, for a JSON array of ids.
    const INSERT_IDS: &'static str;
    /// Each deletes a few thousand expired rows, and returns a row for each.
    const PRUNE: &'static [&'static str];

    /// Runs one statement, and returns its first column.
    fn query<'a>(
        connection: &'a mut Self::Connection,
        sql: &'static str,
        arguments: &'a [&'a str],
    ) -> BoxFuture<'a, sqlx::Result<Vec<String>>>;

    /// Runs several statements.
    fn execute_script<'a>(connection: &'a mut Self::Connection, sql: &'static str) -> BoxFuture<'a, sqlx::Result<()>>;

    /// Commits, and fails unless the transaction's writes are stored. It may return a new, empty transaction.
    fn commit(transaction: OwnedTransaction<Self>) -> BoxFuture<'static, sqlx::Result<Option<OwnedTransaction<Self>>>>;

    /// Whether `code` is caused by the state of the database, and not by the statement.
    fn is_outage_code(code: &str) -> bool;
}

/// Implements the methods that are identical for every database. Generic versions would need many sqlx bounds.
macro_rules! impl_shared_methods {
    () => {
        fn query<'a>(
            connection: &'a mut Self::Connection,
            sql: &'static str,
            arguments: &'a [&'a str],
        ) -> BoxFuture<'a, sqlx::Result<Vec<String>>> {
            let query = arguments.iter().fold(sqlx::query_scalar(sql), |query, &argument| query.bind(argument));
            Box::pin(query.fetch_all(connection))
        }

        fn execute_script<'a>(
            connection: &'a mut Self::Connection,
            sql: &'static str,
        ) -> BoxFuture<'a, sqlx::Result<()>> {
            Box::pin(async move { sqlx::Executor::execute(connection, sql).await.map(drop) })
        }
    };
}
pub(super) use impl_shared_methods;

pub(super) async fn begin<DB: Database>(pool: &Pool<DB>) -> sqlx::Result<OwnedTransaction<DB>> {
    pool.begin_with(DB::BEGIN).await
}

/// Whether `error` is independent of the record, so that it must not consume an attempt.
pub(super) fn is_outage<DB: Database>(error: &sqlx::Error) -> bool {
    use sqlx::Error::{Database, Io, PoolClosed, PoolTimedOut, Tls, WorkerCrashed};
    match error {
        Database(error) => error.code().is_some_and(|code| DB::is_outage_code(&code)),
        _ => matches!(error, Io(_) | Tls(_) | PoolTimedOut | PoolClosed | WorkerCrashed),
    }
}
