//! The choice between Kafka and a table, which is made once per listener.

use std::sync::Arc;

use keylane_client::internal::StartPosition;
use keylane_core::TopicPartition;
use keylane_core::progress::{DEFAULT_LIMIT_CHARS, ProgressMap};

use super::kafka::KafkaSource;
use super::partition_source::{PartitionSource, SourceBackend};
use super::table::{TableAccess, TableSource};
use crate::record::{ListenerContext, PartitionContext};
use crate::table::Table;

#[derive(Clone)]
pub(crate) enum Backend {
    /// Records are read from Kafka, and progress is committed as offsets and progress maps.
    Kafka,
    /// Records are copied to a table and read from there, and progress is stored in their rows.
    Table(Arc<dyn Table>),
}

impl Backend {
    /// Whether the outcome of each record is stored separately, instead of in a progress map.
    pub(crate) fn stores_rows(&self) -> bool {
        matches!(self, Self::Table(_))
    }

    /// The length to which the scheduler limits its progress maps. Those of a table are never stored.
    pub(crate) fn get_map_limit_chars(&self) -> usize {
        if self.stores_rows() { 1 << 28 } else { DEFAULT_LIMIT_CHARS }
    }

    /// Opens a partition whose last commit is `start` and `map`.
    pub(crate) async fn open_partition(
        &self,
        listener: &Arc<ListenerContext>,
        start: StartPosition,
        map: ProgressMap,
    ) -> keylane_client::Result<OpenedPartition> {
        let Self::Table(table) = self else {
            return Ok(OpenedPartition::new_kafka(listener, start.partition, map, start.position.leader_epoch));
        };
        let (token, unfinished) = table.acquire_partition(&listener.group, &start.partition).await?;
        let context = PartitionContext::new(start.partition.clone(), listener.clone());
        let row_map = ProgressMap::empty(unfinished.start.0, map.order);
        let source = TableSource::new(TableAccess { table: table.clone(), token }, start, map, unfinished.end);
        Ok(OpenedPartition {
            context,
            source: PartitionSource::new(SourceBackend::Table(source)),
            map: row_map,
            commit_epoch: None,
        })
    }
}

/// A partition that is ready to start.
pub(crate) struct OpenedPartition {
    pub context: PartitionContext,
    pub source: PartitionSource,
    /// Where the scheduler resumes, and the epoch of the record before the map's committed offset.
    pub map: ProgressMap,
    pub commit_epoch: Option<i32>,
}

impl OpenedPartition {
    pub(crate) fn new_kafka(
        listener: &Arc<ListenerContext>,
        name: TopicPartition,
        map: ProgressMap,
        commit_epoch: Option<i32>,
    ) -> Self {
        let source = KafkaSource::new(&name, listener.client.get_topic_identity(&name.topic));
        let context = PartitionContext::new(name, listener.clone());
        Self { context, source: PartitionSource::new(SourceBackend::Kafka(source)), map, commit_epoch }
    }
}
