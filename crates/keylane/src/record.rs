//! A record as handlers see it: a handle to a buffer that it shares with the adjacent records.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use keylane_client::Client;
use keylane_client::internal::{CompletedFetch, DecodedBatch};
use keylane_core::TopicPartition;
use keylane_wire::{Headers, RecordView};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use xxhash_rust::xxh3::Xxh3Default;

use crate::producer::Producer;
use crate::replay_marker::marked_groups::MarkedGroups;
use crate::replay_marker::{REPLAY_GROUP, ReplayMarker};

/// A record with its decoded value. Everything else about it is in [`RawRecord`], to which it dereferences.
#[derive(Clone, Debug)]
pub struct Record<T> {
    /// The decoded value.
    pub value: T,
    pub(crate) raw: RawRecord,
}

impl<T> Record<T> {
    /// The value, and the rest of the record.
    pub fn into_parts(self) -> (T, RawRecord) {
        (self.value, self.raw)
    }
}

impl<T> Deref for Record<T> {
    type Target = RawRecord;

    #[inline]
    fn deref(&self) -> &RawRecord {
        &self.raw
    }
}

/// A record as Kafka stores it. Clones are cheap, and keep the batch that it came in alive.
#[derive(Clone)]
pub struct RawRecord {
    chunk: Arc<Chunk>,
    /// Its index in the chunk, and its attempt in the upper half. A struct of two fields is passed in registers.
    index_and_attempt: u64,
}

/// A response this large holds only the one batch that did not fit its limit, so copying such a record frees nothing.
const UNSHARED_RECORD_BYTES: usize = 4 << 20;

/// Records that were decoded together: one or more record batches of one partition.
///
/// The alignment gives the reference count of its `Arc`, which several threads change, a cache line of its own.
#[derive(Clone)]
#[repr(align(64))]
pub(crate) struct Chunk {
    pub buffer: Bytes,
    pub views: Vec<RecordView>,
    pub context: Arc<PartitionContext>,
    pub leader_epoch: Option<i32>,
    pub is_log_append_time: bool,
    /// Whether the buffer holds more than one record.
    pub is_shared: bool,
    /// Under `LogAppendTime`, the sorted offsets of records whose producer's timestamp does not match their marker.
    pub copied_marker_offsets: Vec<i64>,
}

impl Chunk {
    /// Validates, decompresses and parses the next batches of `fetch`, and returns the offset after them.
    ///
    /// Dead letters that were replayed for another group are left out, and their offsets added to `skipped_offsets`.
    pub(crate) async fn decode_next(
        fetch: &mut CompletedFetch,
        context: &Arc<PartitionContext>,
        skipped_offsets: &mut Vec<i64>,
    ) -> keylane_client::Result<(Arc<Chunk>, i64)> {
        let mut views = Vec::new();
        let batch = fetch.decode_next(&mut views)?;
        let buffer = &*batch.buffer;
        let mut copied_marker_offsets = Vec::new();
        if views.iter().any(|view| view.headers(buffer).last_value(REPLAY_GROUP).is_some()) {
            let mut kept_views = Vec::with_capacity(views.len());
            for view in views {
                if context.is_replayed_for_other_group(&batch, &view).await {
                    skipped_offsets.push(view.offset);
                    continue;
                }
                let parse_marker =
                    |create_time_ms| ReplayMarker::parse(&context.partition, &view, buffer, create_time_ms);
                if batch.log_append_time && parse_marker(batch.get_create_time_ms(&view)) != parse_marker(None) {
                    copied_marker_offsets.push(view.offset);
                }
                kept_views.push(view);
            }
            views = kept_views;
        }
        let is_shared = views.len() != 1 || views[0].size() < UNSHARED_RECORD_BYTES.max(buffer.len() / 2);
        let chunk = Self {
            buffer: batch.buffer,
            views,
            context: context.clone(),
            leader_epoch: Some(batch.leader_epoch).filter(|&epoch| epoch >= 0),
            is_log_append_time: batch.log_append_time,
            is_shared,
            copied_marker_offsets,
        };
        Ok((Arc::new(chunk), batch.next_offset))
    }

    /// Returns a copy that references no fetch buffer.
    pub(crate) fn copy_buffer(&self) -> Self {
        Self { buffer: Bytes::copy_from_slice(&self.buffer), ..self.clone() }
    }
}

/// What a record can access of one assignment of its partition.
pub(crate) struct PartitionContext {
    pub partition: TopicPartition,
    pub listener: Arc<ListenerContext>,
    /// Cancelled when the partition enters the phase of this name.
    pub draining: CancellationToken,
    pub closing: CancellationToken,
}

impl PartitionContext {
    pub(crate) fn new(partition: TopicPartition, listener: Arc<ListenerContext>) -> Self {
        Self { partition, listener, draining: CancellationToken::new(), closing: CancellationToken::new() }
    }

    async fn is_replayed_for_other_group(&self, batch: &DecodedBatch, view: &RecordView) -> bool {
        let ListenerContext { group, client, marked_groups, .. } = &*self.listener;
        match ReplayMarker::parse(&self.partition, view, &batch.buffer, batch.get_create_time_ms(view)) {
            Some(marker) if !marker.is_for_group(group) => {
                let marked_group = String::from_utf8_lossy(marker.group);
                marker.is_verified || marked_groups.has_commit(client, &marked_group, &self.partition.topic).await
            }
            _ => false,
        }
    }
}

/// What a record can access of its listener.
pub(crate) struct ListenerContext {
    pub name: String,
    pub group: String,
    pub client: Client,
    /// How long a call may take.
    #[cfg_attr(not(any(feature = "postgres", feature = "sqlite")), expect(dead_code))]
    pub timeout: Duration,
    /// The runtime of the client and the control plane.
    pub io: Handle,
    pub producer: OnceLock<Producer>,
    pub marked_groups: MarkedGroups,
    pub track_abandoned_call: TrackAbandonedCall,
}

impl ListenerContext {
    pub(crate) fn new(
        name: &str,
        group: &str,
        client: Client,
        timeout: Duration,
        io: Handle,
        track_abandoned_call: TrackAbandonedCall,
    ) -> Self {
        let (name, group, producer, marked_groups) =
            (name.into(), group.into(), OnceLock::new(), MarkedGroups::default());
        Self { name, group, client, timeout, io, producer, marked_groups, track_abandoned_call }
    }
}

/// Keeps the record's lane occupied until the token is cancelled.
pub(crate) type TrackAbandonedCall = Box<dyn Fn(&RawRecord, CancellationToken) + Send + Sync>;

impl RawRecord {
    #[inline]
    pub(crate) fn new(chunk: Arc<Chunk>, index: usize) -> Self {
        Self { chunk, index_and_attempt: 1 << 32 | index as u64 }
    }

    #[inline]
    fn get_index(&self) -> u32 {
        self.index_and_attempt as u32
    }

    /// The number never falls, because a row of the inbox starts from the attempts of its earlier owners.
    pub(crate) fn raise_attempt(&mut self, attempt: u32) {
        self.index_and_attempt = u64::from(attempt.max(self.attempt())) << 32 | u64::from(self.get_index());
    }

    /// Copies the record to its own allocation, so that it no longer keeps a fetch buffer alive.
    pub(crate) fn detach(&mut self) {
        if self.chunk.is_shared {
            let (bytes, view) = self.view().copy_out(&self.chunk.buffer);
            let context = self.chunk.context.clone();
            let copied_marker_offsets = Vec::from_iter(self.has_copied_marker().then_some(view.offset));
            let (buffer, views) = (bytes.into(), vec![view]);
            let chunk = Chunk { buffer, views, context, is_shared: false, copied_marker_offsets, ..*self.chunk };
            *self = Self { chunk: Arc::new(chunk), index_and_attempt: u64::from(self.attempt()) << 32 };
        }
    }

    #[inline]
    pub(crate) fn view(&self) -> &RecordView {
        &self.chunk.views[self.get_index() as usize]
    }

    #[inline]
    pub(crate) fn buffer(&self) -> &Bytes {
        &self.chunk.buffer
    }

    pub(crate) fn get_partition_context(&self) -> &PartitionContext {
        &self.chunk.context
    }

    pub(crate) fn context(&self) -> &ListenerContext {
        &self.chunk.context.listener
    }

    pub(crate) fn is_log_append_time(&self) -> bool {
        self.chunk.is_log_append_time
    }

    /// Its topic and partition.
    #[inline]
    pub fn topic_partition(&self) -> &TopicPartition {
        &self.chunk.context.partition
    }

    /// Its topic.
    pub fn topic(&self) -> &str {
        &self.topic_partition().topic
    }

    /// Its partition.
    #[inline]
    pub fn partition(&self) -> i32 {
        self.topic_partition().partition
    }

    /// Its offset.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.view().offset
    }

    /// Milliseconds since the Unix epoch, or -1 if it has no timestamp.
    #[inline]
    pub fn timestamp_ms(&self) -> i64 {
        self.view().timestamp_ms
    }

    /// The epoch of the leader that wrote it.
    pub fn leader_epoch(&self) -> Option<i32> {
        self.chunk.leader_epoch
    }

    /// Its key. `None` is a null key, which differs from an empty one.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        self.view().key(&self.chunk.buffer)
    }

    /// Its value before decoding. `None` is a tombstone.
    #[inline]
    pub fn raw_value(&self) -> Option<&[u8]> {
        self.view().value(&self.chunk.buffer)
    }

    /// Its headers in order, as names and values. Names may repeat.
    #[inline]
    pub fn headers(&self) -> Headers<'_> {
        self.view().headers(&self.chunk.buffer)
    }

    /// The value of the last header with this name, unless that is null.
    #[inline]
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().last_value(name)
    }

    /// Which attempt this is, from 1. Probes during an outage repeat a number.
    #[inline]
    pub fn attempt(&self) -> u32 {
        (self.index_and_attempt >> 32) as u32
    }

    /// The consumer group that is reading it.
    pub fn group(&self) -> &str {
        &self.context().group
    }

    /// The name of the listener that is reading it.
    pub fn listener(&self) -> &str {
        &self.context().name
    }

    /// Whether a replay of a dead letter wrote it. This is `false` for a record with headers copied from such a one.
    pub fn is_replayed(&self) -> bool {
        self.get_replay_marker().is_some()
    }

    pub(crate) fn get_replay_marker(&self) -> Option<ReplayMarker<'_>> {
        let create_time_ms = (!self.is_log_append_time()).then_some(self.timestamp_ms());
        let marker = ReplayMarker::parse(self.topic_partition(), self.view(), self.buffer(), create_time_ms)?;
        // A record that was really replayed for another group has been skipped.
        let is_copy = self.has_copied_marker() || !(marker.is_verified || marker.is_for_group(self.group()));
        (!is_copy).then_some(marker)
    }

    /// Whether only the producer's timestamp, which `LogAppendTime` hides, shows that its marker is a copy.
    pub(crate) fn has_copied_marker(&self) -> bool {
        self.chunk.copied_marker_offsets.binary_search(&self.offset()).is_ok()
    }

    /// An idempotency key: the same on every attempt, redelivery and replay of this record, and on no other.
    pub fn id(&self) -> String {
        if let Some(id) = self.get_replay_marker().and_then(|marker| marker.id) {
            return id.to_owned();
        }
        // Truncation and recreated topics reuse offsets, so the position alone does not name a record.
        let mut hash = Xxh3Default::new();
        for number in
            [self.partition().into(), self.offset(), self.timestamp_ms(), self.leader_epoch().unwrap_or(-1).into()]
        {
            hash.update(&i64::to_be_bytes(number));
        }
        let cluster = self.context().client.cluster_id();
        for part in [Some(cluster.as_bytes()), Some(self.topic().as_bytes()), self.key(), self.raw_value()] {
            hash.update(&part.map_or(-1, |part| part.len() as i64).to_be_bytes());
            hash.update(part.unwrap_or_default());
        }
        format!("{:032x}", hash.digest128())
    }

    /// A producer on the cluster that this record came from.
    pub fn producer(&self) -> &Producer {
        let context = self.context();
        context.producer.get_or_init(|| Producer::new(&context.client))
    }

    /// Whether the app is stopping, or this partition is being revoked. A long call can use it to return early.
    pub fn is_draining(&self) -> bool {
        self.chunk.context.draining.is_cancelled()
    }

    /// Completes when [`is_draining`](Self::is_draining) is true.
    pub async fn draining(&self) {
        self.chunk.context.draining.cancelled().await;
    }
}

/// Prints where the record is, and none of its data.
impl fmt::Debug for RawRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.topic_partition(), self.offset())
    }
}
