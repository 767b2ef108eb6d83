//! Checks that no instance starts a call above its concurrency limit.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::violation::{CheckResult, ensure};

pub(crate) struct ConcurrencyLimits {
    initial_limit: usize,
    /// The latest change of each instance's limit.
    changes: BTreeMap<usize, LimitChange>,
}

struct LimitChange {
    changed_at: Duration,
    old_limit: usize,
    new_limit: usize,
}

impl ConcurrencyLimits {
    pub(crate) fn new(initial_limit: usize) -> Self {
        Self { initial_limit, changes: BTreeMap::new() }
    }

    pub(crate) fn set_limit(&mut self, instance: usize, new_limit: usize, now: Duration) {
        let old_limit = self.get_limit(instance, now);
        self.changes.insert(instance, LimitChange { changed_at: now, old_limit, new_limit });
    }

    /// Checks that `instance` may start a call while `running_count` of its calls are running.
    pub(crate) fn check_call_start(&self, instance: usize, running_count: usize, now: Duration) -> CheckResult {
        let limit = self.get_limit(instance, now);
        ensure!(
            running_count < limit,
            "concurrency limit: instance {instance} started a call with {running_count} running and a limit of {limit}"
        );
        Ok(())
    }

    fn get_limit(&self, instance: usize, now: Duration) -> usize {
        match self.changes.get(&instance) {
            None => self.initial_limit,
            // A record that was claimed under the old limit can still start in the instant of the change.
            Some(change) if change.changed_at == now => change.old_limit.max(change.new_limit),
            Some(change) => change.new_limit,
        }
    }
}
