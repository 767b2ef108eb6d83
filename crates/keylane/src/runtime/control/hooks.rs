//! Runs the user's partition hooks in order.
//!
//! For each partition, `on_assigned` alternates with `on_revoked` or `on_lost`, and a call starts only after the
//! previous one has ended. Calls that share no partition do not wait for each other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use keylane_core::TopicPartition;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::hooks::{Hooks, PartitionEvent, PartitionHook};
use crate::runtime::shared::Shared;
use crate::runtime::tasks::TaskSpawner;

/// How long a cancelled hook may take to be dropped. One that blocks its thread is not waited for.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(100);

pub(super) struct PartitionHooks {
    runner: Arc<HookRunner>,
    control_tasks: TaskSpawner,
    /// The last call queued for each partition that is assigned or has a call pending.
    last_calls: Mutex<BTreeMap<TopicPartition, HookCall>>,
}

/// A handle to one queued call of the hooks for `event`.
#[derive(Clone)]
struct HookCall {
    event: PartitionEvent,
    /// Cancels the calls that this one waits for.
    cancel_earlier: CancellationToken,
    /// Cancels this call too. It is the parent of `cancel_earlier`.
    cancel: CancellationToken,
    ended: CancellationToken,
}

/// The last calls of some partitions. Dropping it cancels none of them.
pub(super) struct HookCalls(Vec<HookCall>);

impl HookCalls {
    pub(super) async fn wait_until_ended(&self) {
        join_all(self.0.iter().map(|call| call.ended.cancelled())).await;
    }

    /// Waits until the calls have ended. Once `cancel_earlier` ends, it cancels the calls that delay them, and once
    /// `cancel_all` ends, it cancels them too.
    pub(super) async fn wait_or_cancel(&self, cancel_earlier: impl Future, cancel_all: impl Future) {
        let cancellation = async {
            cancel_earlier.await;
            self.0.iter().for_each(|call| call.cancel_earlier.cancel());
            cancel_all.await;
            self.0.iter().for_each(|call| call.cancel.cancel());
            sleep(CANCEL_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            () = self.wait_until_ended() => {}
            () = cancellation => {}
        }
    }
}

impl PartitionHooks {
    pub(super) fn new(shared: &Shared, hooks: &Hooks) -> Self {
        let runner = HookRunner {
            hooks: hooks.on_partitions.clone(),
            listener: shared.listener.name.clone(),
            user_runtime: shared.user_runtime.clone(),
            timeout: shared.listener.timeout,
        };
        Self { runner: Arc::new(runner), control_tasks: shared.control_tasks.clone(), last_calls: Mutex::default() }
    }

    /// Queues the hooks for those of `partitions` whose state `event` changes, and returns the last calls of them all.
    ///
    /// Call it in the same poll as the change of ownership, so that the hooks follow the order of those changes.
    pub(super) fn enqueue(&self, event: PartitionEvent, partitions: &[TopicPartition]) -> HookCalls {
        let mut last_calls = self.last_calls.lock();
        last_calls.retain(|_, call| call.event == PartitionEvent::Assigned || !call.ended.is_cancelled());
        let cancel = CancellationToken::new();
        let call = HookCall { event, cancel_earlier: cancel.child_token(), cancel, ended: CancellationToken::new() };
        let (mut changed, mut earlier_calls) = (Vec::new(), Vec::new());
        for partition in partitions {
            let is_assigned = last_calls.get(partition).is_some_and(|last| last.event == PartitionEvent::Assigned);
            if is_assigned != (event == PartitionEvent::Assigned) {
                earlier_calls.extend(last_calls.insert(partition.clone(), call.clone()));
                changed.push(partition.clone());
            }
        }
        if !changed.is_empty() {
            self.control_tasks.spawn(self.runner.clone().run_after(HookCalls(earlier_calls), call, changed));
        }
        HookCalls(partitions.iter().filter_map(|partition| last_calls.get(partition).cloned()).collect())
    }

    /// Queues `on_revoked` for every assigned partition, and returns all calls that may still be pending.
    pub(super) fn revoke_all(&self) -> HookCalls {
        let partitions: Vec<TopicPartition> = self.last_calls.lock().keys().cloned().collect();
        self.enqueue(PartitionEvent::Revoked, &partitions)
    }
}

struct HookRunner {
    hooks: Vec<(PartitionEvent, PartitionHook)>,
    listener: String,
    user_runtime: Handle,
    /// Bounds `on_assigned` and `on_lost`. The deadline of the drain bounds `on_revoked`.
    timeout: Duration,
}

impl HookRunner {
    async fn run_after(self: Arc<Self>, earlier_calls: HookCalls, call: HookCall, partitions: Vec<TopicPartition>) {
        let _ended = call.ended.clone().drop_guard();
        earlier_calls.wait_or_cancel(call.cancel_earlier.cancelled(), async {}).await;
        let expiry = async {
            tokio::select! {
                () = call.cancel.cancelled() => {}
                () = sleep(self.timeout), if call.event != PartitionEvent::Revoked => call.cancel.cancel(),
            }
        };
        let hooks = self.run_hooks(&call, partitions);
        tokio::pin!(hooks);
        tokio::select! {
            biased;
            () = &mut hooks => {}
            () = expiry => {
                let hook = call.event.get_hook_name();
                tracing::warn!(listener = self.listener, "the {hook} hook was cancelled at its deadline");
                timeout(CANCEL_TIMEOUT, hooks).await.ok();
            }
        }
    }

    async fn run_hooks(&self, call: &HookCall, partitions: Vec<TopicPartition>) {
        for (_, hook) in self.hooks.iter().filter(|(event, _)| *event == call.event) {
            let (hook, partitions, cancel) = (hook.clone(), partitions.clone(), call.cancel.clone());
            // A hook is polled at least once even if it is already cancelled, so that the user sees every event.
            let task = self.user_runtime.spawn(async move {
                tokio::select! {
                    biased;
                    () = hook(partitions) => {}
                    () = cancel.cancelled() => {}
                }
            });
            if let Err(error) = AbortOnDropHandle::new(task).await {
                tracing::error!(listener = self.listener, "the {} hook failed: {error}", call.event.get_hook_name());
            }
        }
    }
}
