//! What `store_first` needs of a database. The inbox implements it, so that the runtime contains no SQL.
#![cfg_attr(not(feature = "postgres"), allow(dead_code, reason = "only PostgreSQL provides a table"))]

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use keylane_client::Result;
use keylane_core::TopicPartition;
use keylane_wire::{BatchBuilder, Compression, Header, ProducerInfo, WireError, batches};

use crate::error::Error;
use crate::record::{Chunk, PartitionContext, RawRecord};

/// The position of a record in a Kafka partition.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Offset(pub i64);

/// The position of a row among its partition's rows. It differs from the record's offset, because a row can be
/// requeued, and because rows outlive a topic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(pub i64);

/// Connects to a table on the runtime that calls it.
pub(crate) type OpenTable = Arc<dyn Fn() -> BoxFuture<'static, Result<Arc<dyn Table>, Error>> + Send + Sync>;

/// The rows of every partition.
///
/// Every method has a timeout and is idempotent. A write with an obsolete token has no effect, and fails as `NotOwner`.
pub(crate) trait Table: Send + Sync {
    /// Fences the partition's previous owner. Returns the new token, and a range that contains all unfinished rows.
    fn acquire_partition<'a>(
        &'a self,
        group: &'a str,
        partition: &'a TopicPartition,
    ) -> BoxFuture<'a, Result<(FencingToken, Range<Sequence>)>>;

    /// Inserts those of `records` that have no row yet, and returns the sequence after the last row.
    fn append_rows<'a>(&'a self, token: &'a FencingToken, records: &'a [RawRecord]) -> BoxFuture<'a, Result<Sequence>>;

    /// Returns the first unfinished rows in `sequences`: about `max_bytes`, counting `overhead_bytes` more for each.
    fn load_rows<'a>(
        &'a self,
        token: &'a FencingToken,
        sequences: Range<Sequence>,
        max_bytes: usize,
        overhead_bytes: usize,
    ) -> BoxFuture<'a, Result<Vec<Row>>>;

    fn update_rows<'a>(
        &'a self,
        token: &'a FencingToken,
        updates: &'a BTreeMap<Sequence, RowUpdate>,
    ) -> BoxFuture<'a, Result<()>>;

    /// Returns what others have changed in each of these partitions, in the order of `tokens`.
    fn poll_owners<'a>(&'a self, tokens: &'a [FencingToken]) -> BoxFuture<'a, Result<Vec<OwnerPollResult>>>;
}

/// The right to write one partition's rows.
#[derive(Clone, Debug)]
pub(crate) struct FencingToken {
    pub group: String,
    pub partition: TopicPartition,
    pub epoch: i64,
}

/// An unfinished record.
#[derive(Default)]
pub(crate) struct Row {
    pub sequence: Sequence,
    pub offset: Offset,
    pub leader_epoch: Option<i32>,
    pub timestamp_ms: i64,
    pub is_log_append_time: bool,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    pub attempts: u32,
}

impl Row {
    /// A record is a view of bytes in Kafka's format, so the row is encoded as a batch of one record.
    pub(crate) fn to_record(&self, context: &Arc<PartitionContext>) -> Result<RawRecord, WireError> {
        let headers: Vec<Header<'_>> = self.headers.iter().map(|(name, value)| (&**name, value.as_deref())).collect();
        let mut builder = BatchBuilder::new();
        builder.append(0, self.key.as_deref(), self.value.as_deref(), &headers);
        let bytes = builder.finish(ProducerInfo::NONE, Compression::None)?;
        let (buffer, mut views) = batches(&bytes).next().ok_or(WireError::Corrupt("it is empty"))??.decode()?;
        for view in &mut views {
            view.offset = self.offset.0;
            view.timestamp_ms = self.timestamp_ms;
        }
        views.shrink_to_fit();
        let chunk = Chunk {
            buffer: buffer.into_boxed_slice().into(),
            views,
            context: context.clone(),
            leader_epoch: self.leader_epoch,
            is_log_append_time: self.is_log_append_time,
            is_shared: false,
            copied_marker_offsets: Vec::new(),
        };
        let mut record = RawRecord::new(Arc::new(chunk), 0);
        record.raise_attempt(self.attempts.saturating_add(1));
        Ok(record)
    }
}

/// The state of a row after a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct RowUpdate {
    pub attempts: u32,
    /// `None` keeps the stored error.
    pub error: Option<Arc<str>>,
    pub is_exhausted: bool,
    pub is_finished: bool,
}

/// What others can change in a partition while an instance owns it.
pub(crate) struct OwnerPollResult {
    pub is_fenced: bool,
    /// It rises when an operator requeues finished rows.
    pub end_sequence: Sequence,
    /// Held rows for which an operator has requested a retry.
    pub retried_sequences: Vec<Sequence>,
}
