//! The `Inbox` handle: its connection pool, its retention, and how it identifies records.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use sqlx::Pool;
use tokio_util::task::AbortOnDropHandle;

use super::database::Database;
use super::error::to_inbox_error;
use super::identity::Identity;
use super::schema;
use super::transaction_pool::TransactionPool;
use crate::error::Error;
use crate::record::RawRecord;

/// Twice Kafka's default retention.
pub(super) const DEFAULT_RETENTION: Duration = Duration::from_secs(14 * 24 * 3600);
/// A longer retention could overflow the database's timestamps.
const MAX_RETENTION: Duration = Duration::from_secs(1000 * 365 * 24 * 3600);
/// A pool that keylane opens has this many connections beyond those of its transactions. Otherwise, handlers that
/// query the pool while they hold a transaction would deadlock.
pub(super) const SPARE_CONNECTIONS: u32 = 4;

/// A database with keylane's tables. Clones share its pool, and expired rows are pruned until the last clone is dropped.
pub struct Inbox<DB: Database> {
    pub(super) transactions: Arc<TransactionPool<DB>>,
    pub(super) identity: Identity,
    /// The result of [`format_interval`].
    pub(super) retention: Arc<str>,
    pub(super) pruning: Arc<AbortOnDropHandle<()>>,
}

impl<DB: Database> Clone for Inbox<DB> {
    fn clone(&self) -> Self {
        Self {
            transactions: self.transactions.clone(),
            identity: self.identity.clone(),
            retention: self.retention.clone(),
            pruning: self.pruning.clone(),
        }
    }
}

impl<DB: Database> fmt::Debug for Inbox<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Inbox")
            .field("database", &DB::NAME)
            .field("scope", &self.identity.scope)
            .field("retention", &self.retention)
            .finish_non_exhaustive()
    }
}

impl<DB: Database> Inbox<DB> {
    /// Creates an inbox on the application's own pool, and creates or migrates keylane's tables.
    pub async fn with_pool(pool: Pool<DB>) -> Result<Self, Error> {
        let max_transactions = pool.options().get_max_connections();
        Self::open(pool, max_transactions).await
    }

    pub(super) async fn open(pool: Pool<DB>, max_transactions: u32) -> Result<Self, Error> {
        schema::migrate(&pool).await?;
        let pruning = Arc::new(AbortOnDropHandle::new(tokio::spawn(schema::prune_periodically(pool.clone()))));
        let transactions = Arc::new(TransactionPool::new(pool, max_transactions));
        Ok(Self { transactions, identity: Identity::default(), retention: format_interval(DEFAULT_RETENTION), pruning })
    }

    /// The pool, for the application's own tables and queries.
    pub fn pool(&self) -> &Pool<DB> {
        &self.transactions.pool
    }

    /// Sets how long the identity of a finished record is kept. The default is 14 days. A record that is redelivered
    /// later than that is handled again.
    pub fn retention(self, retention: Duration) -> Self {
        Self { retention: format_interval(retention), ..self }
    }

    /// Identifies a record by the event id in this header, which also detects duplicates from a producer.
    ///
    /// Ids are scoped per group and topic. A record whose header is missing or empty is identified by its position.
    pub fn id_from_header(self, name: impl Into<String>) -> Self {
        let name = name.into();
        self.id_from(move |record| record.header(&name).map(<[u8]>::to_vec))
    }

    /// Identifies a record by the event id that `get_id` returns, or by its position if that is `None` or empty.
    pub fn id_from<I: Into<Vec<u8>>>(
        mut self,
        get_id: impl Fn(&RawRecord) -> Option<I> + Send + Sync + 'static,
    ) -> Self {
        self.identity.event_id = Some(Arc::new(move |record| get_id(record).map(Into::into)));
        self
    }

    /// Deduplicates separately from other scopes. Two `once` handlers that receive the same record need different
    /// scopes.
    pub fn scope(mut self, name: &str) -> Self {
        self.identity.scope = format!("{}/", name.escape_default()).into();
        self
    }

    /// Deletes expired rows now, and returns their count. This also runs at startup, and then every hour.
    pub async fn prune(&self) -> Result<u64, Error> {
        schema::prune(self.pool()).await.map_err(to_inbox_error("prune the inbox"))
    }
}

/// Formats `duration` so that PostgreSQL parses it as an interval, and SQLite as a date modifier.
pub(super) fn format_interval(duration: Duration) -> Arc<str> {
    format!("+{} seconds", duration.min(MAX_RETENTION).as_secs()).into()
}
