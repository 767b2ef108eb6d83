//! The I/O of a `store_first` listener: copies records from Kafka to the table, loads pages of rows, and polls for
//! changes by others.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use keylane_client::internal::{CompletedFetch, Input};
use keylane_client::{ErrorKind, MoveReason, Position, Result};
use keylane_core::progress::ProgressMap;
use keylane_core::scheduler::{OperatorAction, PartitionHandle, ReadKind};
use keylane_core::{LaneKey, OrderMode, TopicPartition};
use tokio::time::sleep;

use super::commit::Committer;
use crate::record::{Chunk, PartitionContext, RawRecord};
use crate::runtime::limits::RECORD_OVERHEAD_BYTES;
use crate::runtime::shared::{Shared, get_now};
use crate::runtime::source::{Page, TableAccess, TableSource};
use crate::table::{Sequence, Table};

const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The size limit of one write and of one page.
const MAX_STATEMENT_BYTES: usize = 1 << 20;

/// A task for one partition. It is cancelled when the partition begins to drain. Its methods return `None` if the
/// partition has stopped.
pub(super) struct TableTask {
    shared: Arc<Shared>,
    handle: PartitionHandle,
    partition: Arc<PartitionContext>,
    access: Arc<TableAccess>,
    /// The partition's share of the input memory, which holds one page for each read and one write.
    max_bytes: usize,
}

impl TableTask {
    pub(super) fn spawn<F>(shared: &Arc<Shared>, handle: PartitionHandle, run: impl FnOnce(Self) -> F)
    where
        F: Future<Output = Option<()>> + Send + 'static,
    {
        let task = shared.update(|state| {
            let partitions = &mut state.partitions;
            let max_bytes =
                (partitions.limits.lane_bytes / 8 / partitions.assignments.len().max(1)).min(MAX_STATEMENT_BYTES);
            let partition = partitions.started.get(&handle)?.context.clone();
            Some(Self {
                shared: shared.clone(),
                handle,
                partition,
                access: partitions.get_table_source(handle)?.access.clone(),
                max_bytes,
            })
        });
        if let Some(task) = task {
            shared.control_tasks.spawn(task.partition.draining.clone().run_until_cancelled_owned(run(task)));
        }
    }

    fn update_source<T>(&self, change: impl FnOnce(&mut TableSource) -> T) -> Option<T> {
        self.shared.update(|state| state.partitions.get_table_source(self.handle).map(change))
    }

    /// Repeats `statement` for as long as the database is unavailable.
    async fn execute<T, F: Future<Output = Result<T>>>(&self, statement: impl Fn() -> F) -> Option<T> {
        loop {
            match statement().await {
                Ok(value) => return Some(value),
                Err(error) if error.kind() == ErrorKind::NotOwner => {
                    self.shared.update(|state| state.stop_fenced_partition(self.handle));
                    return None;
                }
                Err(error) => {
                    let TopicPartition { topic, partition } = &self.partition.partition;
                    if let Some(unlogged) = self.shared.try_acquire_log_line() {
                        tracing::warn!(%topic, partition, unlogged, "{error}; retrying");
                    }
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    pub(super) async fn load_page(self, kind: ReadKind, mut sequences: Range<Sequence>) -> Option<()> {
        let TableAccess { table, token } = &*self.access;
        let rows =
            self.execute(|| table.load_rows(token, sequences.clone(), self.max_bytes, RECORD_OVERHEAD_BYTES)).await?;
        if let Some(last) = rows.last() {
            sequences.end = Sequence(last.sequence.0 + 1);
        }
        self.shared.update(|state| {
            state.partitions.get_table_source(self.handle)?.receive_page(kind, Page { sequences, rows });
            state.partitions.scheduler.notify_input_available(self.handle, kind);
            Some(())
        })
    }

    /// Copies the fetched records to the table, however far behind the handlers are.
    pub(super) async fn copy_records(self, committer: Arc<Committer>) -> Option<()> {
        loop {
            match self.update_source(TableSource::take_input_to_copy)??.input {
                Input::Data(mut fetch) => {
                    while !fetch.is_exhausted() {
                        self.copy_part(&mut fetch).await?;
                    }
                }
                Input::Moved { to, reason, .. } => self.update_source(|source| {
                    if reason != MoveReason::Retention {
                        let offset = if reason == MoveReason::Recreated { 0 } else { to.offset };
                        source.finished_before_copy = Arc::new(source.finished_before_copy.truncate_at(offset));
                    }
                    source.set_copied_position(to);
                })?,
                Input::Failed(error) => self.shared.halt().fail(error.into()),
            }
            if self.update_source(|source| source.try_start_copy_commit(get_now()))? {
                let (committer, handle) = (committer.clone(), self.handle);
                // A drain cancels this task, and must not cancel a commit.
                self.shared.control_tasks.spawn(async move { committer.commit(handle).await }).await.ok();
            }
        }
    }

    /// Copies about `max_bytes` of `fetch` in one statement.
    async fn copy_part(&self, fetch: &mut CompletedFetch) -> Option<()> {
        let finished = self.update_source(|source| source.finished_before_copy.clone())?;
        let (mut records, mut skipped_offsets, mut bytes) = (Vec::new(), Vec::new(), 0);
        let position = loop {
            let result = Chunk::decode_next(fetch, &self.partition, &mut skipped_offsets).await;
            let (chunk, offset) = result.map_err(|error| self.shared.halt().fail(error.into())).ok()?;
            bytes += chunk.views.iter().map(|view| view.size() + RECORD_OVERHEAD_BYTES).sum::<usize>();
            records.extend((0..chunk.views.len()).map(|index| RawRecord::new(chunk.clone(), index)));
            if bytes >= self.max_bytes || fetch.is_exhausted() {
                break Position { offset, leader_epoch: chunk.leader_epoch };
            }
        };
        records.retain(|record| !is_finished(&finished, record));
        let end_sequence = self.execute(|| self.access.table.append_rows(&self.access.token, &records)).await?;
        self.shared.update(|state| {
            state.partitions.counts.filtered +=
                skipped_offsets.iter().filter(|&&offset| offset >= finished.frontier).count() as u64;
            state.partitions.extend_rows(self.handle, end_sequence);
        });
        self.update_source(|source| source.set_copied_position(position))
    }
}

fn is_finished(map: &ProgressMap, record: &RawRecord) -> bool {
    let lane = if map.order == OrderMode::Partition { LaneKey::Partition } else { LaneKey::of_key(record.key()) };
    map.is_finished(record.offset(), lane)
}

/// Finds operators' retries, and notices being fenced while there is nothing to write.
pub(super) async fn poll_table(shared: Arc<Shared>, table: Arc<dyn Table>) {
    loop {
        sleep(POLL_INTERVAL).await;
        let (handles, tokens): (Vec<_>, Vec<_>) = shared.update(|state| {
            let partitions = state.partitions.started.iter_mut();
            partitions
                .filter_map(|(&handle, it)| Some((handle, it.source.as_table_mut()?.access.token.clone())))
                .unzip()
        });
        // An outage is reported by the statements that it delays.
        let results = table.poll_owners(&tokens).await.unwrap_or_default();
        shared.update(|state| {
            for (handle, result) in handles.into_iter().zip(results) {
                if result.is_fenced {
                    state.stop_fenced_partition(handle);
                    continue;
                }
                state.partitions.extend_rows(handle, result.end_sequence);
                for Sequence(sequence) in result.retried_sequences {
                    state.apply_action(handle, sequence, OperatorAction::Retry);
                }
            }
        });
    }
}
