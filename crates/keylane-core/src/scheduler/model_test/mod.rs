//! Runs lanes, ledger, parking and map together against a simple model, with restarts and crashes at random points.

mod invariants;
mod partition;

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::select;

use self::invariants::check_invariants;
use self::partition::{PartitionModel, RECORD_BYTES};
use super::*;
use crate::progress::{Entry, ProgressMap};
use crate::{LaneKey, OrderMode, Retry};

const LANE_BYTES: usize = 4000;

/// A run that the caller has, with the offsets of its records.
struct ClaimedRun {
    run: Run,
    offsets: VecDeque<i64>,
    is_dead_lettered: bool,
}

impl ClaimedRun {
    fn new_dead_letters(lane: LaneHandle, offsets: Vec<i64>) -> Self {
        let run = Run { lane, record_count: offsets.len(), attempt: 1, max_batch_size: None };
        Self { run, offsets: offsets.into(), is_dead_lettered: true }
    }
}

struct World {
    random: fastrand::Rng,
    now: Instant,
    policy: Policy,
    map_limit: usize,
    stuck_keys: BTreeSet<u64>,
    partitions: Vec<(PartitionHandle, PartitionModel)>,
    scheduler: Scheduler<i64>,
    runs: Vec<ClaimedRun>,
    last_finished_lane: Option<LaneHandle>,
}

fn make_policy(order: OrderMode) -> Policy {
    Policy {
        order,
        retry: Retry::attempts(3).backoff(Duration::from_millis(20)),
        on_exhausted: ExhaustedAction::Hold,
        uses_breaker: true,
        commits_each_record: false,
        lane_bytes: LANE_BYTES,
    }
}

impl World {
    fn new(seed: u64, policy: Policy, map_limit: usize, partition_count: i64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let key_count = random.u64(1..80);
        let mut scheduler = Scheduler::new(policy, 1);
        scheduler.set_map_limit(map_limit);
        let add_partition = |_| {
            let model = PartitionModel::new(&mut random, policy.order, key_count, 1500 / partition_count);
            (scheduler.add_partition(&ProgressMap::empty(0, policy.order), None), model)
        };
        let partitions = (0..partition_count).map(add_partition).collect();
        let stuck_keys = (0..random.u64(..key_count.min(50))).collect();
        let now = Instant::now();
        Self {
            random,
            now,
            policy,
            map_limit,
            stuck_keys,
            partitions,
            scheduler,
            runs: Vec::new(),
            last_finished_lane: None,
        }
    }

    fn find_index(&self, handle: PartitionHandle) -> usize {
        self.partitions.iter().position(|(other, _)| *other == handle).unwrap()
    }

    fn dispatch(&mut self) {
        let max_records = self.random.usize(1..40);
        let request = DispatchRequest {
            max_records,
            max_lanes: if self.random.bool() { max_records } else { 1 },
            max_run_length: if self.policy.commits_each_record || self.random.bool() { 1 } else { max_records },
            allows_inline: self.random.bool(),
            preferred_lane: self.last_finished_lane.take(),
        };
        let mut output = Dispatch::default();
        if let Some(read) = self.scheduler.dispatch(self.now, request, &mut output) {
            assert!(output.runs.is_empty());
            let model = &self.partitions[self.find_index(read.partition)].1;
            if read.offset < model.end_offset {
                self.scheduler.add_input(read.partition, read.kind, model.read_segment(read, &mut self.random), |_| {});
            }
        }
        assert!(output.records.len() <= max_records && output.runs.len() <= request.max_lanes);
        for run in output.runs {
            let offsets = output.records.drain(..run.record_count).collect();
            self.runs.push(ClaimedRun { run, offsets, is_dead_lettered: false });
        }
        assert!(output.records.is_empty());
        for Eviction { lane, records, .. } in output.evictions {
            self.runs.push(ClaimedRun::new_dead_letters(lane, records));
        }
        let limit = LANE_BYTES + LANE_BYTES / 3 + 2 * RECORD_BYTES as usize;
        let in_flight_count: usize = self.runs.iter().map(|claimed| claimed.offsets.len()).sum();
        let lane_bytes: usize = self.scheduler.partitions.arena.bytes.iter().sum();
        assert!(lane_bytes <= 2 * limit + in_flight_count * RECORD_BYTES as usize);
    }

    /// Checks that the record may run, and returns whether it succeeds.
    fn run_call(&mut self, handle: PartitionHandle, offset: i64) -> bool {
        let index = self.find_index(handle);
        let model = &mut self.partitions[index].1;
        model.assert_is_next(offset);
        let lane = model.log.get(&offset).map(|&key| model.get_lane(offset, key));
        assert!(
            lane.is_none_or(|lane| !model.occupied_lanes.contains(&lane)),
            "offset {offset} ran in an occupied lane"
        );
        let is_stuck = model.log.get(&offset).is_some_and(|key| self.stuck_keys.contains(key));
        !is_stuck && self.random.u8(..30) != 0 && model.finished.insert(offset)
    }

    /// Advances a random run: ends its first call or dead letter, or takes back records that have not started.
    fn advance_run(&mut self) {
        if self.runs.is_empty() {
            return;
        }
        let mut claimed = self.runs.swap_remove(self.random.usize(..self.runs.len()));
        let lane = claimed.run.lane;
        if claimed.is_dead_lettered {
            let (index, offset) = (self.find_index(lane.partition), claimed.offsets.pop_front().unwrap());
            self.partitions[index].1.assert_is_next(offset);
            self.partitions[index].1.finished.insert(offset);
            self.scheduler.remove(lane);
        } else if self.random.u8(..40) == 0 {
            return self.scheduler.release(lane, claimed.offsets.len());
        } else if self.random.u8(..40) == 0 {
            claimed.run = self.scheduler.truncate_run(claimed.run);
            claimed.offsets.truncate(1);
        } else {
            let max_count = self.random.usize(1..=claimed.offsets.len().min(4));
            let count = claimed
                .offsets
                .iter()
                .take(max_count)
                .take_while(|&&offset| self.run_call(lane.partition, offset))
                .count();
            if count > 0 {
                self.scheduler.finish(lane, count);
                self.last_finished_lane = Some(lane);
            }
            claimed.offsets.drain(..count);
            claimed.run.record_count -= count;
            if count < max_count {
                return self.fail_run(claimed);
            }
        }
        if !claimed.offsets.is_empty() {
            self.runs.push(claimed);
        }
    }

    /// Fails the first record of a run, alone or as a batch with the rest.
    fn fail_run(&mut self, ClaimedRun { mut run, offsets, .. }: ClaimedRun) {
        if run.lane.is_inline() || self.random.u8(..4) > 0 {
            run = self.scheduler.truncate_run(run);
        }
        if self.random.u8(..40) == 0 {
            self.abandon_call(run.lane.partition, offsets[0]);
        }
        let record_count = run.record_count as u32;
        let fault = Fault { kind: FaultKind::Transient, retry_after: None, record_count, message: "failed".into() };
        if self.scheduler.fail(self.now, run.lane, &fault)
            == Some(RetryDecision::Exhausted(ExhaustedAction::DeadLetter))
        {
            self.runs.push(ClaimedRun::new_dead_letters(run.lane, vec![offsets[0]]));
        }
        self.scheduler.release(run.lane, run.record_count - 1);
    }

    fn abandon_call(&mut self, handle: PartitionHandle, offset: i64) {
        let index = self.find_index(handle);
        let model = &mut self.partitions[index].1;
        if let Some(&record_key) = model.log.get(&offset) {
            let lane = model.get_lane(offset, record_key);
            model.occupied_lanes.push(lane);
            self.scheduler.occupy_lane(handle, lane);
        }
    }

    fn end_abandoned_calls(&mut self, index: usize) {
        let (handle, model) = &mut self.partitions[index];
        model.occupied_lanes.drain(..).for_each(|lane| self.scheduler.vacate_lane(*handle, lane));
    }

    fn commit(&mut self, index: usize) {
        let (handle, model) = &mut self.partitions[index];
        model.commit(&self.scheduler.take_snapshot(*handle).unwrap().0, self.map_limit);
        self.scheduler.end_commit(*handle, true);
    }

    /// Removes the partition, and assigns it again from its last commit.
    fn reassign(&mut self, index: usize) {
        let (handle, model) = &mut self.partitions[index];
        self.scheduler.remove_partition(*handle);
        self.runs.retain(|claimed| claimed.run.lane.partition != *handle);
        *handle = self.scheduler.add_partition(&model.restore_commit(), None);
        model.occupied_lanes.iter().for_each(|&lane| self.scheduler.occupy_lane(*handle, lane));
    }

    fn crash(&mut self) {
        self.scheduler = Scheduler::new(self.policy, 1);
        self.scheduler.set_map_limit(self.map_limit);
        for (handle, model) in &mut self.partitions {
            *handle = self.scheduler.add_partition(&model.restore_commit(), None);
            model.occupied_lanes.clear();
        }
        self.runs.clear();
        self.last_finished_lane = None;
    }

    fn advance_time(&mut self, duration: Duration) {
        self.now += duration;
        self.scheduler.tick();
    }

    fn take_random_step(&mut self) {
        let index = self.random.usize(..self.partitions.len());
        let (handle, offset) = (self.partitions[index].0, self.random.i64(0..self.partitions[index].1.end_offset));
        match self.random.u16(..1000) {
            0..250 => self.dispatch(),
            250..935 => self.advance_run(),
            935..965 => self.advance_time(Duration::from_millis(60)),
            965..975 => self.commit(index),
            975..978 => self.partitions[index].1.log.retain(|&other, _| other != offset),
            978..981 => drop(self.stuck_keys.pop_last()),
            981..983 => self.advance_time(Duration::from_secs(60)),
            983..985 => self.scheduler.drop_input(handle),
            985..989 => self.end_abandoned_calls(index),
            989..992 => self.scheduler.evict_expiring_lanes(handle, offset, Duration::from_millis(60), self.now),
            992..995 => self.scheduler.evict_held_lanes(handle, self.now - Duration::from_secs(1)),
            995..996 => self.crash(),
            996..998 => self.reassign(index),
            _ => {
                self.commit(index);
                self.reassign(index);
            }
        }
        check_invariants(&self.scheduler);
    }

    /// Runs until every record that is not of a stuck key is finished.
    fn run_to_end(&mut self) {
        for _ in 0..3000 {
            for _ in 0..5 * self.partitions.len() {
                self.dispatch();
            }
            while !self.runs.is_empty() {
                self.advance_run();
            }
            for index in 0..self.partitions.len() {
                self.end_abandoned_calls(index);
                if self.policy.commits_each_record {
                    self.scheduler.take_snapshot(self.partitions[index].0);
                    self.scheduler.end_commit(self.partitions[index].0, true);
                }
            }
            self.advance_time(Duration::from_secs(7));
            check_invariants(&self.scheduler);
            if self.partitions.iter().all(|(handle, model)| self.has_ended(*handle, model)) {
                return;
            }
        }
        let statuses: Vec<_> =
            self.partitions.iter().map(|&(handle, _)| self.scheduler.get_partition(handle)).collect();
        panic!("stalled at {statuses:?}");
    }

    fn has_ended(&self, handle: PartitionHandle, model: &PartitionModel) -> bool {
        let partition = self.scheduler.get_partition(handle).unwrap();
        partition.get_frontier() == model.end_offset
            && (!self.stuck_keys.is_empty() || partition.count_lanes() == 0)
            && model.log.iter().all(|(offset, key)| model.finished.contains(offset) || self.stuck_keys.contains(key))
    }
}

proptest! {
    #[test]
    fn parking_restarts_and_crashes_cause_no_loss_duplicates_or_reordering(
        seed: u64,
        order in select(&[OrderMode::Key, OrderMode::Key, OrderMode::Partition, OrderMode::None, OrderMode::Custom][..]),
        map_limit in select(&[512, 4096][..]),
        steps in 0..3000,
        on_exhausted in select(&[ExhaustedAction::Hold, ExhaustedAction::DeadLetter][..]),
        commits_each_record in prop::bool::weighted(0.2),
        partition_count in 1..4_i64,
    ) {
        let policy = Policy { on_exhausted, commits_each_record, ..make_policy(order) };
        let mut world = World::new(seed, policy, map_limit, partition_count);
        for _ in 0..steps {
            world.take_random_step();
        }
        if order == OrderMode::Key && map_limit == 4096 {
            world.run_to_end();
        }
        world.stuck_keys.clear();
        world.run_to_end();
        world.dispatch();
        prop_assert_eq!(world.scheduler.partitions.arena.bytes, [0, 0]);
        let arena = &world.scheduler.partitions.arena;
        prop_assert!(arena.free_lanes.len() == arena.lanes.len() && arena.nodes.is_empty());
    }
}

#[test]
fn rereading_an_older_epoch_keeps_the_inherited_frontier_epoch() {
    let listed = vec![4, 66];
    let map = ProgressMap { frontier: 70, leader_epoch: Some(2), listed, ..ProgressMap::empty(4, OrderMode::Key) };
    let mut scheduler = Scheduler::new(make_policy(OrderMode::Key), 1);
    let handle = scheduler.add_partition(&map, None);
    let records = Box::new(vec![InputRecord { offset: 4, lane: LaneKey::NullKey, size: RECORD_BYTES, payload: 4 }]);
    scheduler.add_input(handle, ReadKind::Main, Segment { offsets: 4..10, records, leader_epoch: Some(0) }, |_| {});
    let mut output = Dispatch::default();
    scheduler.dispatch(Instant::now(), DispatchRequest::new(1, 1), &mut output);
    scheduler.finish(output.runs[0].lane, 1);
    let (map, commit_epoch) = scheduler.take_snapshot(handle).unwrap();
    assert_eq!((map.committed, commit_epoch, map.leader_epoch), (66, None, Some(2)));
}

#[test]
fn long_lane_pauses_admission_until_it_shrinks_or_for_50_ms() {
    for is_slow in [false, true] {
        let mut scheduler = Scheduler::new(Policy { lane_bytes: 64 << 20, ..make_policy(OrderMode::Key) }, 1);
        let handle = scheduler.add_partition(&ProgressMap::empty(0, OrderMode::Key), None);
        let build_record = |offset| InputRecord {
            offset,
            lane: LaneKey::Key((offset / 9000) as u64),
            size: RECORD_BYTES,
            payload: offset,
        };
        let records = Box::new((0..=9000).map(build_record).collect::<Vec<_>>());
        scheduler.add_input(handle, ReadKind::Main, Segment { offsets: 0..9001, records, leader_epoch: None }, |_| {});
        let dispatch = |scheduler: &mut Scheduler<i64>, now, max_records| {
            let mut output = Dispatch::default();
            scheduler.dispatch(
                now,
                DispatchRequest { max_lanes: 1, ..DispatchRequest::new(max_records, max_records) },
                &mut output,
            );
            output
        };
        let now = Instant::now();
        let run = dispatch(&mut scheduler, now, 9000).runs[0];
        assert!(dispatch(&mut scheduler, now, 1).runs.is_empty() && !scheduler.has_work());
        let deadline = scheduler.get_next_deadline().unwrap();
        assert_eq!(
            (deadline - now, scheduler.get_partition(handle).unwrap().get_stall()),
            (Duration::from_millis(50), Some(Stall::LongLane))
        );
        if is_slow {
            assert_eq!(dispatch(&mut scheduler, deadline, 1).records, [9000]);
        } else {
            scheduler.finish(run.lane, run.record_count);
            assert_eq!(dispatch(&mut scheduler, now, 1).records, [run.record_count as i64]);
        }
    }
}

#[test]
fn records_of_a_parked_lane_pass_one_at_a_time_when_little_memory_is_free() {
    let entries = vec![Entry { lane: LaneKey::NullKey, offset: 0, attempts: 0 }];
    let map = ProgressMap { frontier: 1, entries, ..ProgressMap::empty(0, OrderMode::Key) };
    let mut scheduler = Scheduler::new(Policy { lane_bytes: 100, ..make_policy(OrderMode::Key) }, 1);
    let handle = scheduler.add_partition(&map, None);
    let build_record = |offset| InputRecord { offset, lane: LaneKey::NullKey, size: RECORD_BYTES, payload: offset };
    let records = Box::new((1..200).map(build_record).collect::<Vec<_>>());
    scheduler.add_input(handle, ReadKind::Main, Segment { offsets: 1..200, records, leader_epoch: None }, |_| {});
    scheduler.dispatch(Instant::now(), DispatchRequest::new(1, 1), &mut Dispatch::default());
    assert_eq!(scheduler.get_partition(handle).unwrap().get_frontier(), 200);
}
