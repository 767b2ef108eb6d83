//! A partition of a `store_first` listener. Its records are copied from Kafka to a table and their offsets committed.
//! The scheduler reads the unfinished rows, and outcomes are written back to them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use keylane_client::Position;
use keylane_client::internal::{FetchEvent, PartitionReader, QueuedInput, StartPosition};
use keylane_core::progress::ProgressMap;
use keylane_core::scheduler::{PartitionHandle, ReadKind};

use crate::runtime::effect::{ControlRequest, Effect};
use crate::table::{FencingToken, Row, RowUpdate, Sequence, Table};

/// A copy that follows another more closely than this leaves its offset to the next regular commit.
const MIN_COPY_COMMIT_INTERVAL: Duration = Duration::from_millis(250);

/// A table, with the right to write one partition's rows.
pub(crate) struct TableAccess {
    pub table: Arc<dyn Table>,
    pub token: FencingToken,
}

/// Every unfinished row in a range of sequences.
pub(crate) struct Page {
    pub sequences: Range<Sequence>,
    pub rows: Vec<Row>,
}

/// One of the partition's two reads. It stays one page ahead of the workers.
#[derive(Default)]
enum PageReader {
    #[default]
    Stopped,
    /// It has reached this sequence, and the table has no later rows.
    AtEnd(Sequence),
    Loading(Sequence),
    Loaded(Page),
}

pub(crate) struct RowCheckpoint {
    pub access: Arc<TableAccess>,
    pub updates: BTreeMap<Sequence, RowUpdate>,
    pub first_unfinished: Sequence,
    /// What to commit to Kafka.
    pub position: Position,
    pub metadata: String,
}

/// The outcome of a row's call.
pub(crate) enum RowResult {
    Handled,
    Failed {
        error: Arc<str>,
        is_exhausted: bool,
    },
    /// It was dead-lettered or skipped.
    Removed,
}

pub(crate) struct TableSource {
    pub access: Arc<TableAccess>,
    /// Every row below this sequence can be read.
    pub(super) end_sequence: Sequence,
    page_readers: [PageReader; 2],
    unsaved_updates: BTreeMap<Sequence, RowUpdate>,
    is_stopped: bool,
    copy_reader: PartitionReader,
    /// Whether a task is emptying the queue of `copy_reader`.
    is_copying: bool,
    /// What the group had finished above its committed offset before it used the table. These records are not copied.
    pub finished_before_copy: Arc<ProgressMap>,
    /// Kafka's records before this position are in the table.
    copied_position: Position,
    pub(super) committed_position: Position,
    next_copy_commit_at: Option<Instant>,
    /// The metadata of the last commit, until `copied_position` moves.
    metadata: String,
}

impl TableSource {
    pub(super) fn new(access: TableAccess, start: StartPosition, map: ProgressMap, end_sequence: Sequence) -> Self {
        Self {
            access: Arc::new(access),
            end_sequence,
            page_readers: Default::default(),
            unsaved_updates: BTreeMap::new(),
            is_stopped: false,
            copy_reader: PartitionReader::new(start.partition, None),
            is_copying: false,
            finished_before_copy: Arc::new(map),
            copied_position: start.position,
            committed_position: start.position,
            next_copy_commit_at: None,
            metadata: start.metadata.unwrap_or_default(),
        }
    }

    pub(super) fn start_copying(&mut self, effects: &mut Vec<Effect>) {
        effects.push(Effect::Fetch(ReadKind::Main, self.copy_reader.start(self.copied_position)));
    }

    pub(super) fn stop(&mut self, effects: &mut Vec<Effect>) {
        self.is_stopped = true;
        effects.extend(self.copy_reader.stop_and_discard().map(|command| Effect::Fetch(ReadKind::Main, command)));
    }

    pub(super) fn receive_fetch(
        &mut self,
        handle: PartitionHandle,
        event: FetchEvent,
        now: Instant,
        effects: &mut Vec<Effect>,
    ) {
        if self.copy_reader.receive(event, now).is_some() && !self.is_copying {
            self.is_copying = true;
            effects.push(ControlRequest::CopyToTable(handle).into());
        }
    }

    /// Returns the next input to copy. After `None`, the next fetch requests a new task.
    pub(crate) fn take_input_to_copy(&mut self) -> Option<QueuedInput> {
        let input = self.copy_reader.pop_front();
        self.is_copying = input.is_some();
        input
    }

    pub(crate) fn set_copied_position(&mut self, position: Position) {
        self.copied_position = position;
        self.metadata.clear();
    }

    /// Returns whether to commit the copied position now.
    pub(crate) fn try_start_copy_commit(&mut self, now: Instant) -> bool {
        let is_due = self.next_copy_commit_at <= Some(now);
        if is_due {
            self.next_copy_commit_at = Some(now + MIN_COPY_COMMIT_INTERVAL);
        }
        is_due
    }

    /// Makes the rows below `end_sequence` readable.
    pub(crate) fn extend_rows(&mut self, handle: PartitionHandle, end_sequence: Sequence, effects: &mut Vec<Effect>) {
        self.end_sequence = self.end_sequence.max(end_sequence);
        for kind in ReadKind::ALL {
            if let PageReader::AtEnd(sequence) = self.page_readers[kind] {
                self.load_page(handle, kind, sequence, effects);
            }
        }
    }

    fn load_page(&mut self, handle: PartitionHandle, kind: ReadKind, start: Sequence, effects: &mut Vec<Effect>) {
        self.page_readers[kind] = if self.is_stopped {
            PageReader::Stopped
        } else if start < self.end_sequence {
            effects.push(ControlRequest::LoadPage { handle, kind, sequences: start..self.end_sequence }.into());
            PageReader::Loading(start)
        } else {
            PageReader::AtEnd(start)
        };
    }

    /// Keeps a page, unless the read has moved since it requested that page.
    pub(crate) fn receive_page(&mut self, kind: ReadKind, page: Page) {
        if matches!(self.page_readers[kind], PageReader::Loading(start) if start == page.sequences.start) {
            self.page_readers[kind] = PageReader::Loaded(page);
        }
    }

    /// Returns the loaded page if it contains `sequence`, and begins to load the page that is needed next.
    pub(super) fn take_page(
        &mut self,
        handle: PartitionHandle,
        kind: ReadKind,
        sequence: Sequence,
        effects: &mut Vec<Effect>,
    ) -> Option<Page> {
        match std::mem::take(&mut self.page_readers[kind]) {
            PageReader::Loaded(page) if page.sequences.contains(&sequence) => {
                self.load_page(handle, kind, page.sequences.end, effects);
                return Some(page);
            }
            PageReader::Loading(start) if start == sequence => self.page_readers[kind] = PageReader::Loading(start),
            _ => self.load_page(handle, kind, sequence, effects),
        }
        None
    }

    /// Drops the read's loaded page, and returns whether it had one.
    pub(super) fn discard_page(&mut self, kind: ReadKind) -> bool {
        let is_loaded = matches!(self.page_readers[kind], PageReader::Loaded(_));
        if is_loaded {
            self.page_readers[kind] = PageReader::Stopped;
        }
        is_loaded
    }

    /// Queues an update of the row at `sequence`, of which `failed_attempts` attempts have failed.
    pub(crate) fn record_result(&mut self, sequence: Sequence, failed_attempts: u32, result: RowResult) {
        let update = self.unsaved_updates.entry(sequence).or_default();
        update.attempts = failed_attempts.saturating_add(u32::from(matches!(result, RowResult::Handled)));
        update.is_finished = !matches!(result, RowResult::Failed { .. });
        update.is_exhausted = matches!(result, RowResult::Removed | RowResult::Failed { is_exhausted: true, .. });
        if let RowResult::Failed { error, .. } = result {
            update.error = Some(error);
        }
    }

    pub(super) fn has_unsaved_progress(&self) -> bool {
        !self.unsaved_updates.is_empty() || self.copied_position != self.committed_position
    }

    pub(super) fn build_checkpoint(&self, first_unfinished: Sequence) -> RowCheckpoint {
        let (access, updates) = (self.access.clone(), self.unsaved_updates.clone());
        RowCheckpoint {
            access,
            updates,
            first_unfinished,
            position: self.copied_position,
            metadata: self.metadata.clone(),
        }
    }

    /// Forgets the updates of `checkpoint`, except those that have changed since.
    pub(crate) fn mark_rows_saved(&mut self, checkpoint: &RowCheckpoint) {
        self.unsaved_updates.retain(|sequence, update| checkpoint.updates.get(sequence) != Some(update));
    }
}
