//! The inbox on PostgreSQL 12 or later.

use std::net::IpAddr;
use std::time::Duration;

use futures_util::future::BoxFuture;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions, PgSslMode};
use sqlx::{ConnectOptions, Connection, PgPool, Postgres};

use super::database::{Dialect, OwnedTransaction, impl_shared_methods};
use super::error::to_inbox_error;
use super::handle::{Inbox, SPARE_CONNECTIONS};
use crate::error::Error;

const MAX_TRANSACTIONS: u32 = 16;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

impl Inbox<Postgres> {
    /// Connects to `postgres://user:password@host/database` with up to 20 connections, of which 16 run handlers, and
    /// creates or upgrades the tables. A host other than loopback needs verified TLS unless the URL sets `sslmode`.
    pub async fn postgres(url: &str) -> Result<Self, Error> {
        Self::open(connect_pool(parse_url(url)?, MAX_TRANSACTIONS + SPARE_CONNECTIONS).await?, MAX_TRANSACTIONS).await
    }
}

/// A URL may contain a password, so no error quotes it.
pub(super) fn parse_url(url: &str) -> Result<PgConnectOptions, Error> {
    let make_url_error = |problem: &str| {
        Error::settings(format!("the inbox's URL {problem}; write it as postgres://USER:PASSWORD@HOST/DATABASE"))
    };
    if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
        return Err(make_url_error("is not a PostgreSQL URL"));
    }
    let options: PgConnectOptions =
        url.parse().map_err(|error| make_url_error(&format!("cannot be parsed ({error})")))?;
    // PostgreSQL's default, `prefer`, sends the password to any server that responds at the address.
    let is_prefer_default = matches!(options.get_ssl_mode(), PgSslMode::Prefer) && !url.contains("mode=prefer");
    Ok(if is_prefer_default && !is_local(&options) { options.ssl_mode(PgSslMode::VerifyFull) } else { options })
}

fn is_local(options: &PgConnectOptions) -> bool {
    let host = options.get_host().trim_matches(['[', ']']);
    let is_unix_socket = options.get_socket().is_some() || host.starts_with('/');
    is_unix_socket || host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

pub(super) async fn connect_pool(options: PgConnectOptions, max_connections: u32) -> Result<PgPool, Error> {
    // One direct connection reports the actual error. A pool would retry, and then report only a timeout.
    let probe = tokio::time::timeout(CONNECT_TIMEOUT, async { options.connect().await?.close().await }).await;
    let (host, port, ssl_mode) = (options.get_host(), options.get_port(), options.get_ssl_mode());
    let operation = match ssl_mode {
        PgSslMode::VerifyFull => format!("connect to the inbox at {host}:{port} with sslmode=verify-full"),
        _ => format!("connect to the inbox at {host}:{port}"),
    };
    probe.unwrap_or_else(|elapsed| Err(sqlx::Error::Io(elapsed.into()))).map_err(to_inbox_error(&operation))?;
    Ok(PgPoolOptions::new()
        .max_connections(max_connections)
        .acquire_timeout(CONNECT_TIMEOUT)
        .connect_lazy_with(options))
}

impl Dialect for Postgres {
    const BEGIN: &'static str = "BEGIN";
    // The advisory lock's key is "keylane" in ASCII. A stricter isolation level would read a snapshot of the versions
    // from before the lock was acquired.
    const PREPARE_MIGRATION: &'static str = "
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        SET LOCAL client_min_messages = warning;
        SELECT pg_advisory_xact_lock(30229394691812965);
        CREATE TABLE IF NOT EXISTS keylane_migrations (version integer PRIMARY KEY)";
    const MIGRATIONS: &'static [&'static str] =
        &[include_str!("migrations/postgres/1_seen.sql"), include_str!("migrations/postgres/2_inbox.sql")];
    const INSERT_ID: &'static str =
        "INSERT INTO keylane_seen VALUES ($1, $2, now() + $3::interval) ON CONFLICT DO NOTHING RETURNING id";
    const INSERT_IDS: &'static str = "
        INSERT INTO keylane_seen SELECT $1, id, now() + $3::interval FROM json_array_elements_text($2::json) AS id
        ON CONFLICT DO NOTHING RETURNING id";
    const PRUNE: &'static [&'static str] = &[
        "DELETE FROM keylane_seen WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM keylane_seen WHERE expires_at <= now() ORDER BY expires_at LIMIT 5000 FOR UPDATE SKIP LOCKED
        )) RETURNING ''",
        "DELETE FROM keylane_inbox WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM keylane_inbox WHERE expires_at <= now() ORDER BY expires_at LIMIT 5000 FOR UPDATE SKIP LOCKED
        )) RETURNING ''",
    ];

    impl_shared_methods!();

    fn commit(
        mut transaction: OwnedTransaction<Self>,
    ) -> BoxFuture<'static, sqlx::Result<Option<OwnedTransaction<Self>>>> {
        // After a failed statement that the handler has ignored, COMMIT alone would roll back and report success. The
        // SELECT fails instead. AND CHAIN would carry over what the handler has set, such as READ ONLY.
        Box::pin(async move {
            Self::execute_script(&mut transaction, "SELECT; COMMIT; BEGIN").await.map(|()| Some(transaction))
        })
    }

    fn is_outage_code(code: &str) -> bool {
        // Connection, resources, shutdown, system; a primary that became read-only; serialization failure, deadlock.
        ["08", "53", "57P", "58", "25006", "40001", "40P01"].iter().any(|class| code.starts_with(class))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remote_host_requires_verified_tls_unless_the_url_sets_sslmode() {
        let cases = [
            ("postgres://app:secret@db.example/shop", "VerifyFull"),
            ("postgres://app:secret@192.0.2.1/shop", "VerifyFull"),
            ("postgres://app:secret@db.example/shop?sslmode=disable", "Disable"),
            ("postgres://app:secret@db.example/shop?sslmode=prefer", "Prefer"),
            ("postgres://app:secret@localhost/shop", "Prefer"),
            ("postgres://app:secret@[::1]/shop", "Prefer"),
            ("postgres:///shop?host=/run/postgresql", "Prefer"),
        ];
        for (url, expected) in cases {
            assert_eq!(format!("{:?}", parse_url(url).unwrap().get_ssl_mode()), expected, "{url}");
        }
    }
}
