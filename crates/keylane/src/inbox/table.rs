//! The table of `store_first` on PostgreSQL.
//!
//! Each write is one statement that first locks its partition's owner row at its own epoch. So a new owner waits for
//! writes in progress and fences later ones, and an instance that freezes holds no lock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use keylane_client::{Error, ErrorKind, Result};
use keylane_core::TopicPartition;
use sqlx::postgres::{PgArguments, PgConnectOptions, PgRow};
use sqlx::{Postgres, Row as _};

use super::handle::Inbox;
use super::headers;
use super::postgres::connect_pool;
use crate::record::RawRecord;
use crate::table::{FencingToken, Offset, OwnerPollResult, Row, RowUpdate, Sequence, Table};

const MAX_CONNECTIONS: u32 = 8;
/// A server that has vanished without closing its connections never responds.
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ERROR_BYTES: usize = 4096;

const ACQUIRE_PARTITION: &str = "
    INSERT INTO keylane_inbox_owners AS owner (consumer_group, topic, partition) VALUES ($1, $2, $3)
    ON CONFLICT (consumer_group, topic, partition) DO UPDATE SET epoch = owner.epoch + 1
    RETURNING epoch, next_sequence";

const FIND_FIRST_UNFINISHED: &str = "
    SELECT sequence FROM keylane_inbox WHERE (consumer_group, topic, partition) = ($1, $2, $3) AND finished_at IS NULL
    ORDER BY sequence LIMIT 1";

const APPEND_ROWS: &str = "
    WITH owner AS (
        UPDATE keylane_inbox_owners SET next_sequence = next_sequence + cardinality($5)
        WHERE (consumer_group, topic, partition, epoch) = ($1, $2, $3, $4) RETURNING next_sequence
    ), added AS (
        INSERT INTO keylane_inbox (consumer_group, topic, partition, sequence, kafka_offset, record_id, leader_epoch,
            timestamp_ms, is_log_append_time, key, value, headers, size_bytes)
        SELECT $1, $2, $3, next_sequence - cardinality($5) + item_index - 1, kafka_offset, record_id, leader_epoch,
            timestamp_ms, is_log_append_time, key, value, headers::jsonb, size_bytes
        FROM owner, unnest($5, $6, $7, $8, $9, $10, $11, $12, $13) WITH ORDINALITY AS record (kafka_offset, record_id,
            leader_epoch, timestamp_ms, is_log_append_time, key, value, headers, size_bytes, item_index)
        ON CONFLICT (kafka_offset, record_id, consumer_group) DO NOTHING
    )
    SELECT next_sequence FROM owner";

const LOAD_ROWS: &str = "
    SELECT sequence, kafka_offset, leader_epoch, timestamp_ms, is_log_append_time, key, value, headers::text, attempts
    FROM (
        SELECT *, sum(size_bytes + $7) OVER (ORDER BY sequence) - size_bytes - $7 AS bytes_before FROM (
            SELECT * FROM keylane_inbox
            WHERE consumer_group = $1 AND topic = $2 AND partition = $3 AND sequence >= $4 AND sequence < $5
                AND finished_at IS NULL
            ORDER BY sequence LIMIT $6 / $7 + 1
        ) AS candidates
    ) AS sized
    WHERE bytes_before <= $6 ORDER BY sequence";

// width_bucket finds a row's index in the sorted arrays. A join could turn quadratic on a table with stale statistics.
const UPDATE_ROWS: &str = "
    WITH owner AS (
        SELECT FROM keylane_inbox_owners WHERE (consumer_group, topic, partition, epoch) = ($1, $2, $3, $4) FOR SHARE
    ), saved AS (
        UPDATE keylane_inbox SET (status, attempts, last_error, finished_at, expires_at) = (
            SELECT CASE WHEN $8[item_index] THEN 'failed' WHEN $9[item_index] THEN 'done' ELSE 'received' END,
                $6[item_index], coalesce($7[item_index], last_error), CASE WHEN $9[item_index] THEN now() END,
                CASE WHEN $9[item_index] AND NOT $8[item_index] THEN now() + $10::interval END
            FROM width_bucket(sequence, $5) AS item_index
        )
        WHERE consumer_group = $1 AND topic = $2 AND partition = $3 AND sequence = ANY ($5) AND EXISTS (SELECT FROM owner)
    )
    SELECT true FROM owner";

const POLL_OWNERS: &str = "
    WITH polled AS (
        SELECT * FROM unnest($1, $2, $3, $4) WITH ORDINALITY AS polled (consumer_group, topic, partition, epoch, item_index)
        LEFT JOIN keylane_inbox_owners USING (consumer_group, topic, partition, epoch)
    ), cleared AS (
        UPDATE keylane_inbox_owners AS owner SET retry_now = owner.retry_now[cardinality(polled.retry_now) + 1:]
        FROM polled WHERE polled.retry_now <> '{}' AND (owner.consumer_group, owner.topic, owner.partition, owner.epoch)
            = (polled.consumer_group, polled.topic, polled.partition, polled.epoch)
    )
    SELECT next_sequence IS NULL, coalesce(next_sequence, 0), coalesce(retry_now, '{}') FROM polled ORDER BY item_index";

type Query = sqlx::query::Query<'static, Postgres, PgArguments>;

pub(super) struct PostgresTable(Inbox<Postgres>);

impl PostgresTable {
    pub(super) async fn open(
        options: PgConnectOptions,
        retention: Arc<str>,
    ) -> Result<Arc<dyn Table>, crate::error::Error> {
        let inbox = Inbox::with_pool(connect_pool(options, MAX_CONNECTIONS).await?).await?;
        Ok(Arc::new(Self(Inbox { retention, ..inbox })))
    }

    async fn fetch_rows<T>(
        &self,
        action: &str,
        query: Query,
        read: impl Fn(&PgRow) -> sqlx::Result<T>,
    ) -> Result<Vec<T>> {
        let fetch = async {
            let mut connection = self.0.pool().acquire().await?;
            tokio::time::timeout(STATEMENT_TIMEOUT, query.fetch_all(&mut *connection)).await.unwrap_or_else(|elapsed| {
                drop(connection.detach());
                Err(sqlx::Error::Io(elapsed.into()))
            })
        };
        let rows = fetch.await.and_then(|rows| rows.iter().map(read).collect());
        rows.map_err(|error| {
            Error::new(ErrorKind::Storage, format_args!("cannot {action}: {error}")).with_source(error)
        })
    }

    /// Runs a statement that returns one row, unless its fencing token is obsolete.
    async fn write_fenced<T>(&self, query: Query, read: impl Fn(&PgRow) -> sqlx::Result<T>) -> Result<T> {
        let fenced = || Error::new(ErrorKind::NotOwner, "another instance has taken the partition's rows");
        self.fetch_rows("write to the inbox", query, read).await?.pop().ok_or_else(fenced)
    }
}

/// A statement whose first three arguments name a partition.
fn bind_partition(sql: &'static str, group: &str, partition: &TopicPartition) -> Query {
    sqlx::query(sql).bind(group).bind(&*partition.topic).bind(partition.partition)
}

fn collect_column<I: IntoIterator, T>(items: I, field: impl Fn(I::Item) -> T) -> Vec<T> {
    items.into_iter().map(field).collect()
}

fn read_row(row: &PgRow) -> sqlx::Result<Row> {
    Ok(Row {
        sequence: Sequence(row.try_get("sequence")?),
        offset: Offset(row.try_get("kafka_offset")?),
        leader_epoch: row.try_get("leader_epoch")?,
        timestamp_ms: row.try_get("timestamp_ms")?,
        is_log_append_time: row.try_get("is_log_append_time")?,
        key: row.try_get("key")?,
        value: row.try_get("value")?,
        headers: headers::decode(row.try_get("headers")?).map_err(|error| sqlx::Error::Decode(error.into()))?,
        attempts: row.try_get::<i64, _>("attempts")?.clamp(0, u32::MAX.into()) as u32,
    })
}

impl Table for PostgresTable {
    fn acquire_partition<'a>(
        &'a self,
        group: &'a str,
        partition: &'a TopicPartition,
    ) -> BoxFuture<'a, Result<(FencingToken, Range<Sequence>)>> {
        Box::pin(async move {
            let query = bind_partition(ACQUIRE_PARTITION, group, partition);
            let (epoch, end): (i64, i64) =
                self.write_fenced(query, |row| Ok((row.try_get(0)?, row.try_get(1)?))).await?;
            // Only a later statement sees the writes that the first has waited for.
            let query = bind_partition(FIND_FIRST_UNFINISHED, group, partition);
            let first = self.fetch_rows("read the inbox", query, |row| row.try_get(0)).await?.pop();
            let token = FencingToken { group: group.to_owned(), partition: partition.clone(), epoch };
            Ok((token, Sequence(first.unwrap_or(end).min(end))..Sequence(end)))
        })
    }

    fn append_rows<'a>(&'a self, token: &'a FencingToken, records: &'a [RawRecord]) -> BoxFuture<'a, Result<Sequence>> {
        let query = bind_partition(APPEND_ROWS, &token.group, &token.partition)
            .bind(token.epoch)
            .bind(collect_column(records, RawRecord::offset))
            .bind(collect_column(records, RawRecord::id))
            .bind(collect_column(records, RawRecord::leader_epoch))
            .bind(collect_column(records, RawRecord::timestamp_ms))
            // A row has no producer's timestamp. Comparing the broker's instead keeps a copied marker invalid.
            .bind(collect_column(records, |record| record.is_log_append_time() && !record.has_copied_marker()))
            .bind(collect_column(records, RawRecord::key))
            .bind(collect_column(records, RawRecord::raw_value))
            .bind(collect_column(records, |record| headers::encode(record.headers())))
            .bind(collect_column(records, |record| record.view().size() as i32));
        Box::pin(self.write_fenced(query, |row| row.try_get(0).map(Sequence)))
    }

    fn load_rows<'a>(
        &'a self,
        token: &'a FencingToken,
        sequences: Range<Sequence>,
        max_bytes: usize,
        overhead_bytes: usize,
    ) -> BoxFuture<'a, Result<Vec<Row>>> {
        let query = bind_partition(LOAD_ROWS, &token.group, &token.partition)
            .bind(sequences.start.0)
            .bind(sequences.end.0)
            .bind(max_bytes as i64)
            .bind(overhead_bytes as i64);
        Box::pin(self.fetch_rows("read the inbox", query, read_row))
    }

    fn update_rows<'a>(
        &'a self,
        token: &'a FencingToken,
        updates: &'a BTreeMap<Sequence, RowUpdate>,
    ) -> BoxFuture<'a, Result<()>> {
        let sanitize_error = |error: &str| error[..error.floor_char_boundary(MAX_ERROR_BYTES)].replace('\0', " ");
        let query = bind_partition(UPDATE_ROWS, &token.group, &token.partition)
            .bind(token.epoch)
            .bind(collect_column(updates.keys(), |sequence| sequence.0))
            .bind(collect_column(updates.values(), |update| i64::from(update.attempts)))
            .bind(collect_column(updates.values(), |update| update.error.as_deref().map(sanitize_error)))
            .bind(collect_column(updates.values(), |update| update.is_exhausted))
            .bind(collect_column(updates.values(), |update| update.is_finished))
            .bind(&*self.0.retention);
        Box::pin(self.write_fenced(query, |_| Ok(())))
    }

    fn poll_owners<'a>(&'a self, tokens: &'a [FencingToken]) -> BoxFuture<'a, Result<Vec<OwnerPollResult>>> {
        let query = sqlx::query(POLL_OWNERS)
            .bind(collect_column(tokens, |token| token.group.as_str()))
            .bind(collect_column(tokens, |token| &*token.partition.topic))
            .bind(collect_column(tokens, |token| token.partition.partition))
            .bind(collect_column(tokens, |token| token.epoch));
        Box::pin(self.fetch_rows("read the inbox", query, |row| {
            let retried_sequences = collect_column(row.try_get::<Vec<i64>, _>(2)?, Sequence);
            Ok(OwnerPollResult {
                is_fenced: row.try_get(0)?,
                end_sequence: Sequence(row.try_get(1)?),
                retried_sequences,
            })
        }))
    }
}
