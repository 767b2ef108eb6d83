//! Steps the state by hand, in the roles of workers and of the control thread.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Waker;
use std::time::{Duration, Instant};

use keylane_client::Settings;
use keylane_client::internal::{AssignmentId, BufferPool};
use keylane_core::progress::ProgressMap;
use keylane_core::scheduler::{InputRecord, PartitionHandle, ReadKind, Scheduler, Segment};
use keylane_core::{LaneKey, OrderMode, TopicPartition};
use tokio::runtime::Handle;

use super::partition::Assignment;
use super::*;
use crate::record::{ListenerContext, RawRecord};
use crate::runtime::effect::{AssignmentKey, Effect};
use crate::runtime::limits::MemoryLimits;
use crate::runtime::source::OpenedPartition;
use crate::table::{Offset, Row};
use crate::testing::TestBroker;
use crate::{CommitMode, Listener, Target};

const TRIVIAL: CallStyle = CallStyle::Trivial { is_lock_bound: false };

struct Fixture {
    state: ListenerState,
    handle: PartitionHandle,
    workers: Vec<Arc<WorkerProgress>>,
}

impl Fixture {
    /// One running partition with a record for each of `keys`.
    async fn new(concurrency: usize, keys: &[u64]) -> Self {
        let client = Target::from(&TestBroker::new()).connect(Settings::default()).await.unwrap();
        let context = ListenerContext::new(
            "orders",
            "billing",
            client,
            Default::default(),
            Handle::current(),
            Box::new(|_, _| {}),
        );
        let (limits, now) = (MemoryLimits::new(1 << 20), Instant::now());
        let scheduler = Scheduler::new(Listener::new("orders").build_scheduler_policy(limits.lane_bytes), 1);
        let mut table = PartitionTable::new(scheduler, BufferPool::new(0), limits, Vec::new(), false, now);
        let (name, key) = (TopicPartition::new("orders", 0), AssignmentKey { member_index: 0, id: AssignmentId::NONE });
        let assignment = Assignment { key, phase: PartitionPhase::Starting, handle: None, is_revoked: false };
        table.assignments.insert(name.clone(), assignment);
        let opened = OpenedPartition::new_kafka(&Arc::new(context), name, ProgressMap::empty(0, OrderMode::Key), None);
        let handle = table.start_partition(opened).unwrap();
        let build_record = |(offset, &key)| {
            let row = Row { offset: Offset(offset), ..Row::default() };
            let payload = row.to_record(&table.started[&handle].context).unwrap();
            InputRecord { offset, lane: LaneKey::Key(key), size: 100, payload }
        };
        let records = Box::new((0..).zip(keys).map(build_record).collect::<Vec<_>>());
        let segment = Segment { offsets: 0..keys.len() as i64, records, leader_epoch: None };
        table.scheduler.add_input(handle, ReadKind::Main, segment, RawRecord::detach);
        let mut state = ListenerState::new(table, None, CommitMode::default());
        state.set_limits(concurrency, None, Pauses::default());
        let mut fixture = Self { state, handle, workers: Vec::new() };
        fixture.perform_effects();
        fixture
    }

    fn perform_effects(&mut self) {
        for effect in self.state.take_effects() {
            if let Effect::SpawnWorker(index) = effect {
                self.workers.push(self.state.dispatcher.workers.register_worker(index, Waker::noop().clone()));
            }
        }
    }

    /// Reports the success of the worker's last call, claims records, starts `call_count` of them and returns the offsets.
    fn claim(&mut self, worker_index: usize, style: CallStyle, max_records: usize, call_count: usize) -> Vec<i64> {
        let mut buffers =
            ClaimBuffers { results: vec![RunResult { success_count: 1, failure: None }], ..Default::default() };
        self.state.poll_work(WorkRequest { worker_index, style, max_records, must_yield: false }, &mut buffers);
        self.perform_effects();
        assert!((0..call_count).all(|_| self.workers[worker_index].cursor.try_start_next()));
        buffers.dispatch.records.iter().map(RawRecord::offset).collect()
    }

    fn end_time_slice(&mut self) {
        self.state.partitions.now = self.state.dispatcher.timer_deadline.expect("the timer is set");
        self.state.dispatcher.handle_timer(&mut self.state.partitions);
        self.perform_effects();
    }

    fn get_unfinished_offsets(&mut self) -> Vec<i64> {
        self.state.partitions.scheduler.take_snapshot(self.handle).unwrap().0.listed
    }
}

#[tokio::test]
async fn blocked_call_loses_the_rest_of_its_claim_after_two_slices_and_keeps_its_lane() {
    for style in [TRIVIAL, CallStyle::Computing, CallStyle::Awaiting] {
        let mut fixture = Fixture::new(8, &[0, 1, 2, 3, 1]).await;
        assert_eq!(fixture.claim(0, style, 8, 2)[..2], [0, 1], "{style:?}");
        fixture.end_time_slice();
        assert!(!fixture.workers[0].cursor.is_closed(), "{style:?}");
        fixture.end_time_slice();
        assert!(!fixture.workers[0].cursor.try_start_next(), "{style:?}");
        let newest_index = fixture.workers.len() - 1;
        assert_eq!(fixture.claim(newest_index, CallStyle::Computing, 8, 2), [2, 3], "{style:?}");
        assert_eq!(fixture.get_unfinished_offsets(), [1, 2, 3, 4], "{style:?}");
        assert_eq!(fixture.claim(0, CallStyle::Computing, 8, 1), [4], "{style:?}");
    }
}

#[tokio::test]
async fn workers_are_added_one_at_a_time_up_to_the_concurrency_unless_calls_are_trivial() {
    let mut fixture = Fixture::new(3, &[0, 1, 2, 3, 4, 5]).await;
    for (index, expected_count) in [2, 3, 3].into_iter().enumerate() {
        assert_eq!(fixture.claim(index, CallStyle::Awaiting, 1, 1), [index as i64]);
        assert_eq!(fixture.workers.len(), expected_count);
    }
    let mut fixture = Fixture::new(3, &[0, 1, 2, 3, 4, 5]).await;
    assert_eq!([0, 0].map(|index| fixture.claim(index, TRIVIAL, 2, 2)), [[0, 1], [2, 3]]);
    assert_eq!(fixture.workers.len(), 1);
}

#[tokio::test]
async fn worker_stays_on_its_lane_unless_it_is_the_only_one() {
    for (concurrency, expected_offset) in [(2, 2), (1, 1)] {
        let mut fixture = Fixture::new(concurrency, &[0, 1, 0]).await;
        assert_eq!([0, 0].map(|index| fixture.claim(index, CallStyle::Awaiting, 1, 1)), [[0], [expected_offset]]);
    }
}

#[tokio::test]
async fn closing_releases_unstarted_records_and_only_cancelling_drops_the_running_call() {
    let mut fixture = Fixture::new(1, &[0, 1, 2, 3]).await;
    fixture.claim(0, CallStyle::Computing, 4, 2);
    for (phase, is_cancelled) in [(PartitionPhase::Closing, false), (PartitionPhase::Cancelling, true)] {
        fixture.state.advance_phase(&[fixture.handle], phase);
        assert_eq!(fixture.state.partitions.count_in_flight(fixture.handle), 1);
        assert_eq!(fixture.workers[0].cursor.is_cancelled(), is_cancelled);
    }
    assert!(fixture.claim(0, CallStyle::Computing, 4, 0).is_empty());
    assert_eq!(fixture.get_unfinished_offsets(), [2, 3]);
}

#[tokio::test]
async fn only_one_long_poll_counts_as_blocked() {
    for (polls, expected_ticks) in [([1, 2, 3], 0), ([0, 0, 0], 0), ([1, 1, 1], 2)] {
        let mut fixture = Fixture::new(1, &[0]).await;
        fixture.claim(0, CallStyle::Awaiting, 1, 1);
        for poll in polls {
            fixture.workers[0].current_poll.store(poll, Ordering::Relaxed);
            fixture.state.tick(Duration::ZERO, Duration::ZERO);
        }
        assert_eq!(fixture.state.statistics.blocked_duration, HEALTH_TICK * expected_ticks, "{polls:?}");
    }
}

#[tokio::test]
async fn closed_claim_keeps_no_capacity_for_its_released_records() {
    let mut fixture = Fixture::new(1, &Vec::from_iter(0..1000)).await;
    assert_eq!(fixture.claim(0, CallStyle::Computing, 1000, 1).len(), 1000);
    fixture.state.dispatcher.suspend_claim(&mut fixture.state.partitions, 0);
    assert!(fixture.state.dispatcher.workers.entries[0].claim.runs.capacity() <= SPARE_CAPACITY);
}
