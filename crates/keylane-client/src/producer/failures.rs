//! Routes a failed write to the `flush` of its caller, which is one task using one clone of the producer.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task;

use super::completion::Completion;
use crate::Result;

/// Tasks that await their deliveries never flush, so their entries must be bounded. An evicted failure is logged unless
/// a delivery has returned it.
const MAX_TASK_COUNT: usize = 4096;

/// The first failed batch of each task since its last flush. Code outside any task has the id `None`.
#[derive(Default)]
pub(super) struct UnflushedFailures(Mutex<VecDeque<(Option<task::Id>, Arc<Completion>)>>);

/// The task and producer clone that sent a record.
#[derive(Clone)]
pub(super) struct Caller {
    failures: Arc<UnflushedFailures>,
    task_id: Option<task::Id>,
}

impl Caller {
    pub(super) fn get_current(failures: &Arc<UnflushedFailures>) -> Self {
        Self { failures: failures.clone(), task_id: task::try_id() }
    }

    #[inline]
    pub(super) fn is_current(&self, failures: &Arc<UnflushedFailures>) -> bool {
        Arc::ptr_eq(&self.failures, failures) && self.task_id == task::try_id()
    }

    pub(super) fn record_failure(&self, completion: &Arc<Completion>) {
        let mut entries = self.failures.0.lock();
        if entries.iter().any(|(task_id, _)| *task_id == self.task_id) {
            return;
        }
        if entries.len() == MAX_TASK_COUNT {
            entries.pop_front();
        }
        entries.push_back((self.task_id, completion.clone()));
    }
}

impl UnflushedFailures {
    /// Removes and returns the current task's failure, if it has one.
    pub(super) fn take_result(&self) -> Result<()> {
        let current_id = task::try_id();
        let mut entries = self.0.lock();
        let index = entries.iter().position(|(task_id, _)| *task_id == current_id);
        match index.and_then(|index| entries.remove(index)?.1.report_error()) {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}
