//! Moves a partition to another offset: drains it, starts it again with another progress map, and commits.

use std::sync::Arc;

use keylane_client::OffsetSpec;
use keylane_core::TopicPartition;
use keylane_core::progress::ProgressMap;
use keylane_core::scheduler::PartitionHandle;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::drain::Drainer;
use crate::error::Error;
use crate::runtime::shared::Shared;
use crate::runtime::source::OpenedPartition;
use crate::runtime::state::PartitionPhase;
use crate::seek_to::SeekTo;

#[derive(Clone)]
pub(crate) struct Seeker {
    pub(super) shared: Arc<Shared>,
    pub(super) drainer: Drainer,
    pub(super) is_supported: bool,
}

impl Seeker {
    /// Returns the new offset. It also sends that to `on_closed`, as soon as the partition starts no more records.
    pub(crate) async fn seek(
        self,
        name: TopicPartition,
        to: SeekTo,
        on_closed: oneshot::Sender<i64>,
    ) -> Result<i64, Error> {
        if !self.is_supported {
            return Err(Error::settings(format!("cannot seek in {name}: it is read from the inbox's rows")));
        }
        let not_assigned = || Error::NotAssigned { partition: name.clone() };
        let handle = self.shared.read(|state| state.partitions.get_handle(&name)).ok_or_else(not_assigned)?;
        let offset = self.resolve_offset(&name, to).await?;
        // A call that awaits the seek must find the partition closed when it returns, or its lane would continue.
        self.shared.update(|state| state.advance_phase(&[handle], PartitionPhase::Closing));
        on_closed.send(offset).ok();
        let commit = self.restart_partition(handle, |map| ProgressMap::empty(offset, map.order)).await;
        if let Err(error) = commit.ok_or_else(not_assigned)? {
            let context =
                format!("moved {name} to offset {offset}, but a crash or rebalance before the next commit undoes that");
            return Err(error.with_context(context).into());
        }
        tracing::info!(topic = &*name.topic, partition = name.partition, offset, "seek completed");
        Ok(offset)
    }

    /// Drains one partition and continues from the map that `change_map` derives from its last one. Returns the result
    /// of committing that map, or `None` if the partition is being released.
    pub(super) async fn restart_partition(
        self,
        handle: PartitionHandle,
        change_map: impl FnOnce(ProgressMap) -> ProgressMap,
    ) -> Option<keylane_client::Result<usize>> {
        let shared = &self.shared;
        self.drainer.end_calls(&[handle], Instant::now() + shared.listener.timeout).await;
        let handle = shared.update(|state| {
            let name = state.get_restartable_name(handle)?;
            let (map, _) = state.partitions.scheduler.take_snapshot(handle)?;
            state.stop_partitions(std::slice::from_ref(&name));
            let map = ProgressMap { leader_epoch: None, ..change_map(map) };
            state.partitions.start_partition(OpenedPartition::new_kafka(&shared.context, name, map, None))
        })?;
        self.drainer.committer.commit(handle).await
    }

    async fn resolve_offset(&self, partition: &TopicPartition, to: SeekTo) -> Result<i64, Error> {
        let list_offset = async |spec| {
            let offsets =
                self.shared.client().list_offsets(std::slice::from_ref(partition), spec).require_all().await?;
            Ok::<_, Error>(offsets[0])
        };
        match to {
            SeekTo::Beginning => list_offset(OffsetSpec::Earliest).await,
            SeekTo::End => list_offset(OffsetSpec::Latest).await,
            SeekTo::TimestampMs(timestamp_ms) => list_offset(OffsetSpec::Timestamp(timestamp_ms)).await,
            SeekTo::Offset(offset) => {
                let (start_offset, end_offset) =
                    (list_offset(OffsetSpec::Earliest).await?, list_offset(OffsetSpec::Latest).await?);
                if !(start_offset..=end_offset).contains(&offset) {
                    return Err(Error::OffsetOutOfRange {
                        partition: partition.clone(),
                        offset,
                        start_offset,
                        end_offset,
                    });
                }
                Ok(offset)
            }
        }
    }
}
