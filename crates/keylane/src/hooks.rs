//! The user's callbacks for failures and for changes of the partition assignment.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use futures_util::future::BoxFuture;
use keylane_core::TopicPartition;

use crate::call_result::{CallObserver, CallResult, NextStep, ObservedCall};
use crate::failure::Failure;
use crate::record::RawRecord;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PartitionEvent {
    Assigned,
    Revoked,
    Lost,
}

impl PartitionEvent {
    pub(crate) fn get_hook_name(self) -> &'static str {
        match self {
            Self::Assigned => "on_assigned",
            Self::Revoked => "on_revoked",
            Self::Lost => "on_lost",
        }
    }
}

pub(crate) type FailureHook = Arc<dyn Fn(&RawRecord, &Failure, NextStep) + Send + Sync>;
pub(crate) type PartitionHook = Arc<dyn Fn(Vec<TopicPartition>) -> BoxFuture<'static, ()> + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub on_failure: Vec<FailureHook>,
    pub on_partitions: Vec<(PartitionEvent, PartitionHook)>,
    /// Receives the result of every call. Only the test kit sets it.
    pub observer: Option<CallObserver>,
}

impl Hooks {
    /// Passes `result` to the observer and, if it is a failure, to the `on_failure` hooks. This runs user code.
    pub(crate) fn notify_call_result(&self, record: &RawRecord, result: CallResult<'_>) {
        if let Some(observer) = &self.observer {
            observer(ObservedCall {
                listener: record.listener(),
                partition: record.partition(),
                view: record.view(),
                buffer: record.buffer(),
                attempt: record.attempt(),
                result,
            });
        }
        if let Err((failure, next_step)) = result {
            for hook in &self.on_failure {
                // The process's panic hook has already printed a panic, and it must not end the worker.
                catch_unwind(AssertUnwindSafe(|| hook(record, failure, next_step))).ok();
            }
        }
    }
}
