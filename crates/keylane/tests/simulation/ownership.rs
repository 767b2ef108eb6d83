//! Checks the partition hooks: their order within an instance, and that a partition has one owner at a time.

use std::collections::BTreeMap;

use crate::journal::Hook;
use crate::violation::{CheckResult, ensure};

/// The state of a partition between the start of `on_assigned` and the end of `on_revoked` or `on_lost`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    InHook(Hook),
    Owned,
}

#[derive(Default)]
pub(crate) struct Ownership {
    /// Keyed by partition and instance.
    phases: BTreeMap<(i32, usize), Phase>,
    /// The instance that last started `on_assigned` for each partition.
    latest_owners: BTreeMap<i32, usize>,
}

impl Ownership {
    pub(crate) fn start_hook(&mut self, instance: usize, hook: Hook, partition: i32) -> CheckResult {
        let phase = self.phases.insert((partition, instance), Phase::InHook(hook));
        let expected = if hook == Hook::Assigned { None } else { Some(Phase::Owned) };
        ensure!(
            phase == expected,
            "paired hooks: instance {instance} started {hook:?} for partition {partition} in phase {phase:?}"
        );
        if hook == Hook::Assigned {
            self.latest_owners.insert(partition, instance);
        }
        Ok(())
    }

    pub(crate) fn end_hook(&mut self, instance: usize, hook: Hook, partition: i32) {
        match hook {
            Hook::Assigned => self.phases.insert((partition, instance), Phase::Owned),
            Hook::Revoked | Hook::Lost => self.phases.remove(&(partition, instance)),
        };
    }

    /// Checks that no instance but `instance` has `partition`, except those for which `may_have_been_evicted` is true.
    pub(crate) fn check_released(
        &self,
        instance: usize,
        partition: i32,
        may_have_been_evicted: impl Fn(usize) -> bool,
    ) -> CheckResult {
        for (&(_, other), phase) in self.phases.range((partition, 0)..(partition + 1, 0)) {
            ensure!(
                other == instance || may_have_been_evicted(other),
                "one owner: instance {instance} was assigned partition {partition} while instance {other} had it in \
                 phase {phase:?}"
            );
        }
        Ok(())
    }

    /// Checks that `instance` may start a record of `partition`.
    pub(crate) fn check_owner(&self, instance: usize, partition: i32) -> CheckResult {
        let phase = self.phases.get(&(partition, instance));
        ensure!(
            phase == Some(&Phase::Owned),
            "paired hooks: instance {instance} started a record of partition {partition} in phase {phase:?}"
        );
        let latest_owner = self.latest_owners[&partition];
        ensure!(
            latest_owner == instance,
            "one owner: instance {instance} started a record of partition {partition} after it was assigned to \
             instance {latest_owner}"
        );
        Ok(())
    }

    /// Removes an instance, and returns the partitions for which it had not started `on_revoked` or `on_lost`.
    pub(crate) fn remove_instance(&mut self, instance: usize) -> Vec<i32> {
        let removed = self.phases.extract_if(.., |&(_, owner), _| owner == instance);
        let unpaired = removed.filter(|(_, phase)| matches!(phase, Phase::Owned | Phase::InHook(Hook::Assigned)));
        unpaired.map(|((partition, _), _)| partition).collect()
    }
}
