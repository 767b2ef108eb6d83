//! Enables store-first for a listener, and rejects a database that cannot support it.

use std::fmt;
use std::sync::Arc;

use sqlx::Postgres;
use sqlx::postgres::PgConnectOptions;

use super::handle::{DEFAULT_RETENTION, Inbox, format_interval};
use super::postgres::parse_url;
use super::table::PostgresTable;
use crate::listener::{Listener, Storage};

const SQLITE_UNSUPPORTED: &str = "store-first cannot use SQLite: a partition's unfinished rows follow it to its next owner, so \
                          all instances must share the database; give it a postgres:// URL";

/// What [`Listener::store_first`] takes: a PostgreSQL URL, or a reference to an [`Inbox`] for its address and retention.
pub struct Store(Result<(PgConnectOptions, Arc<str>), String>);

/// Omits the connection options, which contain the password.
impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}

/// Parses `url`. It fails unless that is a PostgreSQL URL.
pub(super) fn parse_store_url(url: &str) -> Result<PgConnectOptions, String> {
    let is_sqlite =
        url.starts_with("sqlite:") || !url.contains("://") && (url.ends_with(".db") || url.contains(".sqlite"));
    if is_sqlite { Err(SQLITE_UNSUPPORTED.into()) } else { parse_url(url).map_err(|error| error.to_string()) }
}

impl From<&str> for Store {
    fn from(url: &str) -> Self {
        Self(parse_store_url(url).map(|options| (options, format_interval(DEFAULT_RETENTION))))
    }
}

impl From<&String> for Store {
    fn from(url: &String) -> Self {
        url.as_str().into()
    }
}

impl From<&Inbox<Postgres>> for Store {
    fn from(inbox: &Inbox<Postgres>) -> Self {
        Self(Ok((inbox.pool().connect_options().as_ref().clone(), inbox.retention.clone())))
    }
}

#[cfg(feature = "sqlite")]
impl From<&Inbox<sqlx::Sqlite>> for Store {
    fn from(_: &Inbox<sqlx::Sqlite>) -> Self {
        Self(Err(SQLITE_UNSUPPORTED.into()))
    }
}

impl Listener {
    /// Copies records into the table `keylane_inbox`, commits their offsets immediately, and runs them from the table.
    ///
    /// It opens up to 8 connections of its own, so that handlers that exhaust a pool cannot block it. After a crash,
    /// records that finished since the last commit run again; use [`Inbox::once`] as the handler to prevent that.
    pub fn store_first(self, store: impl Into<Store>) -> Self {
        let storage = match store.into().0 {
            Ok((options, retention)) => {
                Storage::Table(Arc::new(move || Box::pin(PostgresTable::open(options.clone(), retention.clone()))))
            }
            Err(message) => Storage::Invalid(message),
        };
        Self { storage, ..self }
    }
}
