//! Checks a run's journal against the guarantees in docs/promises.md, entry by entry.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use keylane::{Order, Report};
use keylane_core::LaneKey;
use keylane_core::progress::ProgressMap;

use crate::concurrency::ConcurrencyLimits;
use crate::journal::{Entry, Event, Goal, Hook, RecordId};
use crate::ownership::Ownership;
use crate::plan::{FaultLevel, Plan, TOPIC};
use crate::violation::{CheckResult, ensure};

/// Returns the first violation as an error.
pub(crate) fn check_journal(plan: Plan, journal: &[Entry]) -> CheckResult {
    let mut checker = Checker::new(plan);
    for entry in journal {
        checker.check_entry(entry).map_err(|violation| format!("at {:.3} s, {violation}", entry.at.as_secs_f64()))?;
    }
    let stuck_instance =
        checker.instances.iter().position(|instance| instance.shutdown.is_some() && !instance.has_exited);
    if let Some(instance) = stuck_instance {
        return Err(format!("bounded shutdown: instance {instance} never exited"));
    }
    Ok(())
}

struct RecordState {
    lane: LaneKey,
    /// The offset of the previous record in its lane.
    previous: Option<i64>,
    is_poison: bool,
    has_failed: bool,
    dead_lettered_at: Option<Duration>,
    /// The instance that most recently started a call for it.
    last_caller: Option<usize>,
    /// Whether it has finished since its latest call started.
    is_finished: bool,
    /// Whether a fault may have prevented its completion from being committed.
    may_be_redelivered: bool,
    omitting_commit_count: u32,
    is_deleted: bool,
}

struct RunningCall {
    instance: usize,
    records: Vec<RecordId>,
    started_at: Duration,
    /// When `on_revoked` or `on_lost` started for its partition. It must be dropped in that same instant.
    released_at: Option<Duration>,
}

#[derive(Default)]
struct InstanceState {
    was_assigned: bool,
    shutdown: Option<Shutdown>,
    has_exited: bool,
    has_crashed: bool,
}

struct Shutdown {
    started_at: Duration,
    deadline: Duration,
    has_cancelled_call: bool,
    /// The finished records of partitions that it lost during the shutdown.
    lost: BTreeSet<RecordId>,
}

pub(crate) struct Checker {
    plan: Plan,
    now: Duration,
    records: BTreeMap<RecordId, RecordState>,
    last_lane_offsets: std::collections::HashMap<(i32, LaneKey), i64>,
    commits: BTreeMap<i32, ProgressMap>,
    calls: BTreeMap<u64, RunningCall>,
    instances: Vec<InstanceState>,
    ownership: Ownership,
    concurrency_limits: ConcurrencyLimits,
    resumed_at: Option<Duration>,
    /// Partitions for which the log has reported deleted records.
    reported_gaps: BTreeSet<i32>,
    /// The offset at which the group first started on each partition, as the log gives it.
    first_offsets: BTreeMap<i32, i64>,
}

/// Returns whether `map` marks `offset` of `lane` as finished. It is independent of keylane's own implementation.
fn is_marked_finished(map: &ProgressMap, offset: i64, lane: LaneKey) -> bool {
    let is_behind_entry = map.entries.iter().any(|entry| entry.lane == lane && entry.offset <= offset);
    offset < map.committed || offset < map.frontier && !map.listed.contains(&offset) && !is_behind_entry
}

fn get_partition_range(partition: i32) -> std::ops::Range<RecordId> {
    (partition, 0)..(partition, i64::MAX)
}

impl Checker {
    pub(crate) fn new(plan: Plan) -> Self {
        Self {
            plan,
            now: Duration::ZERO,
            records: BTreeMap::new(),
            last_lane_offsets: Default::default(),
            commits: BTreeMap::new(),
            calls: BTreeMap::new(),
            instances: Vec::new(),
            ownership: Ownership::default(),
            concurrency_limits: ConcurrencyLimits::new(plan.concurrency),
            resumed_at: None,
            reported_gaps: BTreeSet::new(),
            first_offsets: BTreeMap::new(),
        }
    }

    pub(crate) fn check_entry(&mut self, entry: &Entry) -> CheckResult {
        self.now = entry.at;
        for call in self.calls.values() {
            ensure!(
                call.released_at.is_none_or(|released_at| released_at == self.now),
                "paired hooks: {:?} kept running after on_revoked or on_lost had started",
                call.records
            );
        }
        match &entry.event {
            Event::Produced { partition, offset, key, is_poison } => {
                self.add_record((*partition, *offset), key.as_deref(), *is_poison)
            }
            &Event::RecordsDeleted(end) => {
                for (_, record) in self.records.range_mut((end.0, 0)..end) {
                    record.is_deleted = true;
                }
            }
            &Event::DeadLettered(id) => self.on_dead_lettered(id)?,
            Event::Committed { partition, map } => self.on_committed(*partition, map)?,
            Event::CallStarted { instance, call, records } => self.on_call_started(*instance, *call, records)?,
            Event::CallReturned { call, handled } => self.on_call_ended(*call, Some(handled)),
            Event::CallDropped { call } => self.on_call_ended(*call, None),
            Event::InstanceStarted { .. } => self.instances.push(InstanceState::default()),
            Event::HookStarted { instance, hook, partitions } => self.start_hook(*instance, *hook, partitions)?,
            Event::HookEnded { instance, hook, partitions } => self.end_hook(*instance, *hook, partitions),
            &Event::ShutdownRequested { instance } => {
                let (started_at, deadline) = (self.now, self.now + self.plan.shutdown_timeout);
                self.instances[instance].shutdown =
                    Some(Shutdown { started_at, deadline, has_cancelled_call: false, lost: BTreeSet::new() });
            }
            Event::InstanceExited { instance, result } => self.on_instance_exited(*instance, result)?,
            &Event::InstanceCrashed { instance } => {
                self.instances[instance].has_exited = true;
                self.instances[instance].has_crashed = true;
                self.ownership.remove_instance(instance);
                self.allow_redelivery(|last_caller, _| last_caller == instance);
            }
            &Event::ConcurrencySet { instance, limit } => self.concurrency_limits.set_limit(instance, limit, self.now),
            &Event::MemorySampled { instance, bytes } => {
                ensure!(bytes <= self.plan.buffer_bytes, "bounded memory: instance {instance} holds {bytes} bytes");
            }
            &Event::ProcessSuspended(duration) => {
                self.resumed_at = Some(self.now + duration);
                for shutdown in self.instances.iter_mut().filter_map(|instance| instance.shutdown.as_mut()) {
                    shutdown.deadline += duration;
                }
            }
            &Event::Deadline { goal, leaderless } => {
                let id = self.find_pending(goal, leaderless);
                ensure!(
                    id.is_none(),
                    "progress: {id:?} is not {goal:?} in time (leaderless partition: {leaderless:?})"
                );
            }
            Event::RunCompleted => self.check_deletions_reported()?,
            Event::Logged(line) => self.on_logged(line)?,
            Event::InternalError(description) => return Err(description.replace('\n', " ")),
            Event::Fault(_) => {}
        }
        Ok(())
    }

    /// Returns a record outside the `leaderless` partition that has not reached `goal`.
    pub(crate) fn find_pending(&self, goal: Goal, leaderless: Option<i32>) -> Option<RecordId> {
        let poison_records =
            Vec::from_iter(self.records.iter().filter(|(_, record)| record.is_poison && !record.is_finished));
        // Lanes that cannot be parked fill the buffer, which all partitions share.
        let is_blocked = |id: RecordId, record: &RecordState| {
            poison_records.iter().any(|(poison_id, poison_record)| {
                self.plan.has_lane_function
                    || poison_id.0 == id.0 && poison_id.1 <= id.1 && poison_record.lane == record.lane
            })
        };
        let has_reached_goal = |id: RecordId, record: &RecordState| match goal {
            Goal::FinishedUnlessBlocked => record.is_finished || record.is_deleted || is_blocked(id, record),
            Goal::Finished => record.is_finished || record.is_deleted,
            Goal::Committed => self.commits.get(&id.0).is_some_and(|map| map.committed > id.1),
        };
        let mut records = self.records.iter().filter(|(id, _)| Some(id.0) != leaderless);
        records.find(|&(&id, record)| !has_reached_goal(id, record)).map(|(&id, _)| id)
    }

    fn add_record(&mut self, (partition, offset): RecordId, key: Option<&str>, is_poison: bool) {
        let lane = match self.plan.order {
            Order::Key => LaneKey::of_key(key.map(str::as_bytes)),
            Order::Partition => LaneKey::Partition,
            Order::None => LaneKey::Transient(offset as u64),
            order => unimplemented!("the checker has no lanes for {order:?}"),
        };
        let record = RecordState {
            lane,
            previous: self.last_lane_offsets.insert((partition, lane), offset),
            is_poison,
            has_failed: false,
            dead_lettered_at: None,
            last_caller: None,
            is_finished: false,
            may_be_redelivered: false,
            omitting_commit_count: 0,
            is_deleted: false,
        };
        self.records.insert((partition, offset), record);
    }

    fn on_call_started(&mut self, instance: usize, call: u64, ids: &[RecordId]) -> CheckResult {
        let state = &self.instances[instance];
        ensure!(
            !state.has_exited || state.has_crashed,
            "bounded shutdown: instance {instance} called {ids:?} after it had exited"
        );
        let running_count = self.calls.values().filter(|call| call.instance == instance).count();
        self.concurrency_limits.check_call_start(instance, running_count, self.now)?;
        for (index, &id) in ids.iter().enumerate() {
            ensure!(self.records.contains_key(&id), "{id:?} was never produced");
            if !state.has_crashed {
                self.ownership.check_owner(instance, id.0)?;
            }
            self.check_order(instance, id, &ids[..index])?;
            let record = &self.records[&id];
            let is_committed = self.commits.get(&id.0).is_some_and(|map| is_marked_finished(map, id.1, record.lane));
            ensure!(!is_committed, "no duplicates: {id:?} ran although the stored commit marks it as finished");
            ensure!(
                !record.is_finished || record.may_be_redelivered,
                "no duplicates: {id:?} was redelivered without a crash or a lost partition"
            );
        }
        for id in ids {
            let record = self.records.get_mut(id).unwrap();
            record.last_caller = Some(instance);
            record.is_finished = false;
            record.may_be_redelivered = false;
            record.omitting_commit_count = 0;
        }
        self.calls
            .insert(call, RunningCall { instance, records: ids.to_vec(), started_at: self.now, released_at: None });
        Ok(())
    }

    /// `earlier_in_batch` holds the records that precede `id` in its batch.
    fn check_order(&self, instance: usize, id: RecordId, earlier_in_batch: &[RecordId]) -> CheckResult {
        let record = &self.records[&id];
        if let Some(previous) = record.previous.map(|offset| (id.0, offset)) {
            let earlier = &self.records[&previous];
            let is_previous_done = earlier.is_finished || earlier.is_deleted || earlier_in_batch.contains(&previous);
            ensure!(is_previous_done, "order: {id:?} started before {previous:?} had finished");
        }
        // A call whose session expired while the process was suspended is dropped on resume, at the same instant at
        // which the next owner may start its record.
        let may_overlap = |call: &RunningCall| call.instance != instance && self.resumed_at == Some(self.now);
        let mut running = self.calls.values().filter(|call| !may_overlap(call)).flat_map(|call| &call.records);
        let overlapping = running.find(|other| other.0 == id.0 && self.records[other].lane == record.lane);
        ensure!(overlapping.is_none(), "order: {id:?} started while {overlapping:?} was running");
        Ok(())
    }

    fn on_call_ended(&mut self, call: u64, handled: Option<&[RecordId]>) {
        let Some(RunningCall { instance, records, started_at, .. }) = self.calls.remove(&call) else { return };
        let state = &mut self.instances[instance];
        if let Some(shutdown) = &mut state.shutdown {
            shutdown.has_cancelled_call |= handled.is_none()
                && self.now < started_at + self.plan.handler_timeout
                && self.now > shutdown.started_at;
        }
        for id in records {
            let record = self.records.get_mut(&id).unwrap();
            let is_handled = handled.is_some_and(|handled| handled.contains(&id));
            record.is_finished |= is_handled;
            record.has_failed |= !is_handled;
            record.may_be_redelivered |= state.has_crashed;
        }
    }

    fn on_dead_lettered(&mut self, id: RecordId) -> CheckResult {
        ensure!(self.records.contains_key(&id), "{id:?} was never produced");
        // Eviction dead-letters a held lane completely, including the records queued behind the failed one.
        let previous = self.records[&id].previous.map(|offset| &self.records[&(id.0, offset)]);
        let is_evicted = !self.plan.has_dead_letter_topic
            && previous.is_some_and(|previous| previous.has_failed || previous.dead_lettered_at.is_some());
        let record = self.records.get_mut(&id).filter(|record| record.has_failed || is_evicted);
        let record = record.ok_or_else(|| format!("no loss: {id:?} was dead-lettered without having failed"))?;
        record.is_finished = true;
        record.dead_lettered_at = Some(self.now);
        // The broker has stored the dead letter, but its acknowledgement may be lost.
        record.may_be_redelivered |= self.plan.fault_level != FaultLevel::None;
        Ok(())
    }

    fn on_committed(&mut self, partition: i32, map: &ProgressMap) -> CheckResult {
        for (id, record) in self.records.range_mut(get_partition_range(partition)) {
            if is_marked_finished(map, id.1, record.lane) {
                ensure!(
                    record.is_finished || record.is_deleted,
                    "no loss: a commit marks the unfinished {id:?} as finished"
                );
            } else if record.is_finished && !record.may_be_redelivered && record.dead_lettered_at != Some(self.now) {
                // A dead letter is journaled when it is stored, and its acknowledgement arrives later in that instant.
                // One commit may have been in flight when the record finished, but not two.
                record.omitting_commit_count += 1;
                ensure!(record.omitting_commit_count < 2, "no duplicates: two commits omitted the finished {id:?}");
            }
        }
        self.commits.insert(partition, map.clone());
        Ok(())
    }

    /// Allows the redelivery of the uncommitted records for which `is_allowed(last_caller, partition)` returns true.
    fn allow_redelivery(&mut self, is_allowed: impl Fn(usize, i32) -> bool) {
        for (id, record) in &mut self.records {
            record.may_be_redelivered |= record.last_caller.is_some_and(|last_caller| is_allowed(last_caller, id.0));
        }
    }

    fn start_hook(&mut self, instance: usize, hook: Hook, partitions: &[i32]) -> CheckResult {
        if self.instances[instance].has_crashed {
            return Ok(());
        }
        ensure!(
            !self.instances[instance].has_exited,
            "bounded shutdown: instance {instance} started {hook:?} after it had exited"
        );
        for &partition in partitions {
            self.ownership.start_hook(instance, hook, partition)?;
            if hook == Hook::Assigned {
                self.instances[instance].was_assigned = true;
                self.ownership.check_released(instance, partition, |_| self.plan.fault_level.allows_eviction())?;
                continue;
            }
            for call in self.calls.values_mut() {
                if call.instance == instance && call.records.iter().any(|id| id.0 == partition) {
                    call.released_at = Some(self.now);
                }
            }
        }
        if hook == Hook::Lost { self.on_lost(instance, partitions) } else { Ok(()) }
    }

    fn end_hook(&mut self, instance: usize, hook: Hook, partitions: &[i32]) {
        if !self.instances[instance].has_exited {
            for &partition in partitions {
                self.ownership.end_hook(instance, hook, partition);
            }
        }
    }

    fn on_lost(&mut self, instance: usize, partitions: &[i32]) -> CheckResult {
        ensure!(
            self.plan.fault_level.allows_eviction(),
            "no duplicates: instance {instance} lost {partitions:?} although its coordinator was available"
        );
        let state = &mut self.instances[instance];
        if let Some(shutdown) = state.shutdown.as_mut().filter(|shutdown| shutdown.started_at < self.now) {
            let records = partitions.iter().flat_map(|&partition| self.records.range(get_partition_range(partition)));
            shutdown.lost.extend(
                records.filter(|(_, record)| record.is_finished && !record.may_be_redelivered).map(|(&id, _)| id),
            );
        }
        self.allow_redelivery(|last_caller, partition| last_caller == instance && partitions.contains(&partition));
        Ok(())
    }

    fn on_instance_exited(&mut self, instance_index: usize, result: &Result<Report, String>) -> CheckResult {
        let instance = &mut self.instances[instance_index];
        instance.has_exited = true;
        let (report, shutdown) = match (result, instance.shutdown.take()) {
            (Ok(report), Some(shutdown)) => (report, shutdown),
            // An app fails immediately if it cannot reach the cluster at startup.
            (Err(_), _) if self.plan.fault_level != FaultLevel::None && !instance.was_assigned => return Ok(()),
            _ => return Err(format!("instance {instance_index} exited without a shutdown request: {result:?}")),
        };
        let unpaired = self.ownership.remove_instance(instance_index);
        ensure!(
            unpaired.is_empty(),
            "paired hooks: instance {instance_index} exited without on_revoked or on_lost for {unpaired:?}"
        );
        ensure!(
            self.now <= shutdown.deadline,
            "bounded shutdown: instance {instance_index} took {:?}",
            self.now - shutdown.started_at
        );
        ensure!(
            !shutdown.has_cancelled_call || !report.is_clean(),
            "bounded shutdown: instance {instance_index} cancelled a call and did not report it"
        );
        ensure!(
            self.plan.fault_level.allows_eviction() || report.uncommitted.is_empty(),
            "no duplicates: instance {instance_index} could not commit although its coordinator was available"
        );
        let is_reported = |partition| report.uncommitted.iter().any(|uncommitted| uncommitted.partition == partition);
        for (id, record) in &self.records {
            let is_committed = self.commits.get(&id.0).is_some_and(|map| is_marked_finished(map, id.1, record.lane));
            let is_uncommitted = record.last_caller == Some(instance_index) && record.is_finished && !is_committed;
            let is_unreported = is_uncommitted && shutdown.lost.contains(id) && report.is_clean();
            ensure!(
                !is_unreported,
                "bounded shutdown: instance {instance_index} left {id:?} uncommitted and did not report it"
            );
        }
        self.allow_redelivery(|last_caller, partition| last_caller == instance_index && is_reported(partition));
        Ok(())
    }

    fn on_logged(&mut self, line: &str) -> CheckResult {
        let mentions_partition = |partition: i32| line.contains(&format!("{TOPIC}-{partition}"));
        if line.contains("could not commit; records finished") {
            ensure!(
                self.plan.fault_level.allows_eviction(),
                "no duplicates: a commit failed although the coordinator was available"
            );
            self.allow_redelivery(|_, partition| mentions_partition(partition));
        } else if line.starts_with("INFO") {
            if let Some((_, rest)) = line.split_once("starts at offset ")
                && let Some(partition) = (0..self.plan.partition_count).find(|&partition| mentions_partition(partition))
            {
                self.first_offsets.insert(partition, rest.split(' ').next().unwrap().parse().unwrap());
            }
        } else if line.contains("resuming at offset") || line.contains("starts at") {
            self.reported_gaps
                .extend((0..self.plan.partition_count).filter(|&partition| mentions_partition(partition)));
        }
        Ok(())
    }

    fn check_deletions_reported(&self) -> CheckResult {
        let is_reported = |(partition, offset): RecordId| {
            self.reported_gaps.contains(&partition)
                || self.first_offsets.get(&partition).is_some_and(|&first| offset < first)
        };
        let id = self.records.iter().find(|&(&id, record)| !record.is_finished && !is_reported(id)).map(|(id, _)| id);
        ensure!(id.is_none(), "nothing silent: {id:?} was deleted unfinished, and the log does not report it");
        Ok(())
    }
}
