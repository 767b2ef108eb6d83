//! Lists, counts and retries the rows of the store-first table.

use std::fmt;

use sqlx::postgres::{PgArguments, PgRow};
use sqlx::query::Query;
use sqlx::{AssertSqlSafe, PgPool, Postgres, Row as _};

use super::error::{make_schema_error, to_inbox_error};
use super::postgres::connect_pool;
use super::store::parse_store_url;

use crate::error::Error;

const FILTER_CONDITION: &str = "($1::text IS NULL OR consumer_group = $1) AND ($2::text IS NULL OR topic = $2)
    AND ($3::integer IS NULL OR partition = $3) AND ($4::bigint IS NULL OR kafka_offset = $4)
    AND ($5::text IS NULL OR status = $5)";

/// Follows a CTE `selected` of failed rows. Finished rows get new sequences, and held rows are added to their owner's
/// `retry_now`.
const RETRY: &str = "
    , counts AS (
        SELECT consumer_group, topic, partition, count(finished_at) AS moved,
            array_agg(sequence) FILTER (WHERE finished_at IS NULL) AS held
        FROM selected GROUP BY 1, 2, 3
    ), owners AS (
        UPDATE keylane_inbox_owners AS owner SET next_sequence = next_sequence + moved, retry_now = retry_now || held
        FROM counts
        WHERE (owner.consumer_group, owner.topic, owner.partition) = (counts.consumer_group, counts.topic, counts.partition)
        RETURNING owner.consumer_group, owner.topic, owner.partition, next_sequence - moved AS first
    ), new_sequences AS (
        SELECT consumer_group, topic, partition, sequence,
            first - 1 + row_number() OVER (PARTITION BY consumer_group, topic, partition ORDER BY sequence) AS new_sequence
        FROM selected JOIN owners USING (consumer_group, topic, partition) WHERE finished_at IS NOT NULL
    ), moved AS (
        UPDATE keylane_inbox AS inbox SET sequence = new_sequence, status = 'received', attempts = 0, finished_at = NULL
        FROM new_sequences WHERE (inbox.consumer_group, inbox.topic, inbox.partition, inbox.sequence)
            = (new_sequences.consumer_group, new_sequences.topic, new_sequences.partition, new_sequences.sequence)
    )
    SELECT count(*) FROM selected";

/// The rows that store-first listeners have written to a database.
pub struct Rows(PgPool);

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").finish_non_exhaustive()
    }
}

/// The processing status of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RowStatus {
    /// It is queued, running or waiting for a retry.
    Received,
    /// It was handled.
    Done,
    /// It has no attempts left, and is held, or was dead-lettered or skipped.
    Failed,
}

impl RowStatus {
    /// Its text in the column `status`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Received => "received",
            Self::Done => "done",
            Self::Failed => "failed",
        }
    }
}

/// Selects the rows that match every field that is set. The default selects all rows.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct RowFilter {
    /// The consumer group.
    pub group: Option<String>,
    /// The topic.
    pub topic: Option<String>,
    /// The partition.
    pub partition: Option<i32>,
    /// The record's offset in Kafka.
    pub offset: Option<i64>,
    /// The status.
    pub status: Option<RowStatus>,
}

/// A row, without its value and headers.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowSummary {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// The partition.
    pub partition: i32,
    /// The record's offset in Kafka.
    pub offset: i64,
    /// The record's key, unless that is null.
    pub key: Option<Vec<u8>>,
    /// Its status.
    pub status: RowStatus,
    /// Whether it has failed and blocks its lane.
    pub is_held: bool,
    /// How many attempts have ended.
    pub attempts: i64,
    /// The error of its last failed attempt.
    pub last_error: Option<String>,
    /// When it was stored, in milliseconds since the Unix epoch.
    pub received_ms: i64,
}

/// The row counts of one group and topic, by status.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowCounts {
    /// The consumer group.
    pub group: String,
    /// The topic.
    pub topic: String,
    /// Rows that are queued, running or waiting for a retry.
    pub received: i64,
    /// Rows that were handled and have not been pruned.
    pub done: i64,
    /// Rows with no attempts left.
    pub failed: i64,
}

impl Rows {
    /// Connects to a PostgreSQL URL. It creates no tables and prunes nothing.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        let pool = connect_pool(parse_store_url(url).map_err(Error::settings)?, 1).await?;
        let exists = sqlx::query_scalar("SELECT to_regclass('keylane_inbox') IS NOT NULL").fetch_one(&pool).await;
        if exists.map_err(to_inbox_error("read the inbox"))? {
            return Ok(Self(pool));
        }
        Err(make_schema_error("this database has no table keylane_inbox; use the URL that the listener has"))
    }

    /// Counts the selected rows by group, topic and status.
    pub async fn count(&self, filter: &RowFilter) -> Result<Vec<RowCounts>, Error> {
        let sql = format!(
            "SELECT consumer_group, topic, count(*) FILTER (WHERE status = 'received'),
                count(*) FILTER (WHERE status = 'done'), count(*) FILTER (WHERE status = 'failed')
            FROM keylane_inbox WHERE {FILTER_CONDITION} GROUP BY 1, 2 ORDER BY 1, 2"
        );
        let read_counts = |row: PgRow| {
            let (group, topic, received, done, failed) = sqlx::FromRow::from_row(&row)?;
            Ok(RowCounts { group, topic, received, done, failed })
        };
        filter.bind_query(sql).try_map(read_counts).fetch_all(&self.0).await.map_err(to_inbox_error("read the inbox"))
    }

    /// The first `limit` selected rows, by group, topic, partition and the order in which they run.
    pub async fn list(&self, filter: &RowFilter, limit: u32) -> Result<Vec<RowSummary>, Error> {
        let sql = format!(
            "SELECT consumer_group, topic, partition, kafka_offset, key, status, finished_at IS NULL AS is_unfinished,
                attempts, last_error, (extract(epoch FROM received_at) * 1000)::bigint AS received_ms
            FROM keylane_inbox WHERE {FILTER_CONDITION} ORDER BY consumer_group, topic, partition, sequence LIMIT {limit}"
        );
        filter.bind_query(sql).try_map(read_summary).fetch_all(&self.0).await.map_err(to_inbox_error("read the inbox"))
    }

    /// Schedules the selected failed rows to run again, ignoring `filter.status`, and returns their count.
    ///
    /// A held row is retried immediately and keeps its position. Any other row is moved to the end of its partition,
    /// with its attempts reset.
    pub async fn retry(&self, filter: &RowFilter) -> Result<u64, Error> {
        let sql = format!(
            "WITH selected AS (
                SELECT consumer_group, topic, partition, sequence, finished_at FROM keylane_inbox WHERE {FILTER_CONDITION}
            ) {RETRY}"
        );
        let query = filter.clone().with_status(RowStatus::Failed).bind_query(sql);
        let count = query.try_map(|row: PgRow| row.try_get::<i64, _>(0)).fetch_one(&self.0).await;
        count.map(i64::unsigned_abs).map_err(to_inbox_error("retry the inbox's rows"))
    }
}

impl RowFilter {
    /// Selects only rows of this consumer group.
    #[must_use]
    pub fn with_group(self, group: impl Into<String>) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    /// Selects only rows of this topic.
    #[must_use]
    pub fn with_topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Selects only rows of this partition.
    #[must_use]
    pub fn with_partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Selects only rows with this Kafka offset.
    #[must_use]
    pub fn with_offset(self, offset: i64) -> Self {
        Self { offset: Some(offset), ..self }
    }

    /// Selects only rows with this status.
    #[must_use]
    pub fn with_status(self, status: RowStatus) -> Self {
        Self { status: Some(status), ..self }
    }

    /// Binds the fields to `$1` to `$5`. `sql` must consist only of constants and numbers, never of user input.
    fn bind_query(&self, sql: String) -> Query<'static, Postgres, PgArguments> {
        let query = sqlx::query(AssertSqlSafe(sql)).bind(&self.group).bind(&self.topic);
        query.bind(self.partition).bind(self.offset).bind(self.status.map(RowStatus::as_str))
    }
}

fn read_summary(row: PgRow) -> sqlx::Result<RowSummary> {
    let status = match row.try_get("status")? {
        "done" => RowStatus::Done,
        "failed" => RowStatus::Failed,
        _ => RowStatus::Received,
    };
    Ok(RowSummary {
        group: row.try_get("consumer_group")?,
        topic: row.try_get("topic")?,
        partition: row.try_get("partition")?,
        offset: row.try_get("kafka_offset")?,
        key: row.try_get("key")?,
        status,
        is_held: status == RowStatus::Failed && row.try_get("is_unfinished")?,
        attempts: row.try_get("attempts")?,
        last_error: row.try_get("last_error")?,
        received_ms: row.try_get("received_ms")?,
    })
}
