//! Detects the dispatch path for immediate calls, on which one task runs many calls back to back.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::task;

/// Counts the consecutive calls that one task runs with no call of another task between them.
#[derive(Clone, Default)]
pub(crate) struct TaskStreak(Arc<Mutex<StreakState>>);

#[derive(Default)]
struct StreakState {
    task_id: Option<task::Id>,
    length: usize,
    max_length: usize,
}

impl TaskStreak {
    /// Records a call on the current task, and returns the length of the streak including this call.
    pub(crate) fn record_call(&self) -> usize {
        let mut state = self.0.lock();
        if state.task_id != Some(task::id()) {
            state.task_id = Some(task::id());
            state.length = 0;
        }
        state.length += 1;
        state.max_length = state.max_length.max(state.length);
        state.length
    }

    pub(crate) fn get_max_length(&self) -> usize {
        self.0.lock().max_length
    }
}
