//! The parameters that a seed determines before its run starts: the app's settings and the fault level.

use std::time::Duration;

use fastrand::Rng;
use keylane::{CommitMode, Drain, Order};
use keylane_test_support::ms;

pub(crate) const TOPIC: &str = "orders";
pub(crate) const DEAD_LETTER_TOPIC: &str = "orders.dlq";
/// The topic to which a listener without a dead-letter topic evicts held lanes.
pub(crate) const DEFAULT_DEAD_LETTER_TOPIC: &str = "orders.billing.dlq";
pub(crate) const GROUP: &str = "billing";
pub(crate) const CLUSTER_ID: &str = "simulated";
pub(crate) const NODE_COUNT: i32 = 3;
pub(crate) const CONCURRENCY_LIMITS: [usize; 6] = [1, 2, 3, 8, 8, 64];

pub(crate) fn choose<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HandlerKind {
    Each,
    Manual,
    /// A batch with a result for each record.
    Batch,
    /// A batch that succeeds or fails as a whole.
    WholeBatch,
}

/// The durations of a run's calls. Every run has immediate, yielding and sleeping calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallMix {
    /// Half of the calls sleep.
    MostlyWaiting,
    /// Long sequences of calls are immediate, so a worker has claimed several records when one of its calls waits.
    MostlyImmediate,
}

/// Each level includes the faults of the previous level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FaultLevel {
    /// Instances join and stop, and calls fail, panic and hang. No member may lose a partition or cause a duplicate.
    None,
    /// The cluster has one fault at a time, and requests get one-off error codes. The app has the default timeouts, and
    /// no member may lose a partition or cause a duplicate.
    Brokers,
    /// Instances crash, are suspended or are isolated for longer than their session timeout, and cluster faults follow
    /// each other immediately.
    Processes,
    /// Individual requests get every kind of fault, and retention deletes records.
    Requests,
}

impl FaultLevel {
    /// Whether a member may be evicted, or fail to commit.
    pub(crate) fn allows_eviction(self) -> bool {
        self >= Self::Processes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GroupProtocol {
    Classic {
        assignor: &'static str,
    },
    /// KIP-848.
    Consumer {
        assignor: &'static str,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub fault_level: FaultLevel,
    pub is_kafka_2_7: bool,
    /// The idle time after which a NAT silently drops a connection.
    pub idle_drop_timeout: Option<Duration>,
    pub partition_count: i32,
    pub key_count: u32,
    pub order: Order,
    /// Whether a lane function replaces key order. It produces the same lanes, but they cannot be parked.
    pub has_lane_function: bool,
    pub handler_kind: HandlerKind,
    pub protocol: GroupProtocol,
    pub is_static: bool,
    pub member_count: usize,
    pub commit: CommitMode,
    pub drain: Drain,
    pub has_dead_letter_topic: bool,
    pub has_circuit_breaker: bool,
    /// The concurrency limit with which each instance starts.
    pub concurrency: usize,
    pub call_mix: CallMix,
    pub buffer_bytes: usize,
    pub value_bytes: usize,
    pub handler_timeout: Duration,
    pub shutdown_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub session_timeout: Duration,
    pub request_timeout: Duration,
    pub api_timeout: Duration,
    /// The number of calls per thousand that fail, panic or hang.
    pub call_faults_per_thousand: u32,
    /// The number of records per thousand that fail until `accepts_poison` is set.
    pub poison_per_thousand: u32,
}

impl Plan {
    pub(crate) fn draw(random: &mut Rng) -> Self {
        let order = choose(random, &[Order::Key, Order::Key, Order::Key, Order::Partition, Order::None]);
        let (default_commit, slow_commit) = (CommitMode::default(), CommitMode::Interval(ms(2000)));
        let is_kafka_2_7 = random.u8(..4) == 0;
        let protocol = if !is_kafka_2_7 && random.u8(..3) == 0 {
            GroupProtocol::Consumer { assignor: choose(random, &["uniform", "range"]) }
        } else {
            let assignors = ["cooperative-sticky", "cooperative-sticky", "range", "roundrobin", "sticky"];
            GroupProtocol::Classic { assignor: choose(random, &assignors) }
        };
        let plan = Self {
            fault_level: choose(
                random,
                &[
                    FaultLevel::None,
                    FaultLevel::Brokers,
                    FaultLevel::Processes,
                    FaultLevel::Requests,
                    FaultLevel::Requests,
                ],
            ),
            is_kafka_2_7,
            idle_drop_timeout: choose(random, &[None, None, Some(ms(8000))]),
            partition_count: random.i32(1..=4),
            key_count: choose(random, &[2, 8, 40]),
            order,
            has_lane_function: order == Order::Key && random.u8(..6) == 0,
            handler_kind: choose(
                random,
                &[
                    HandlerKind::Each,
                    HandlerKind::Each,
                    HandlerKind::Manual,
                    HandlerKind::Batch,
                    HandlerKind::WholeBatch,
                ],
            ),
            protocol,
            is_static: random.u8(..5) == 0,
            member_count: choose(random, &[1, 1, 1, 2]),
            commit: choose(
                random,
                &[default_commit, default_commit, slow_commit, CommitMode::Count(10), CommitMode::EachRecord],
            ),
            drain: choose(random, &[Drain::Running, Drain::Running, Drain::Fetched]),
            has_dead_letter_topic: random.bool(),
            has_circuit_breaker: random.u8(..4) > 0,
            concurrency: choose(random, &CONCURRENCY_LIMITS),
            call_mix: choose(random, &[CallMix::MostlyWaiting, CallMix::MostlyWaiting, CallMix::MostlyImmediate]),
            buffer_bytes: choose(random, &[64 << 10, 64 << 10, 4 << 20]),
            value_bytes: choose(random, &[10, 1000]),
            handler_timeout: choose(random, &[ms(1000), ms(4000)]),
            shutdown_timeout: choose(random, &[ms(500), ms(2000), ms(6000)]),
            rebalance_timeout: choose(random, &[ms(3000), ms(10_000)]),
            session_timeout: ms(3000),
            request_timeout: ms(2000),
            api_timeout: ms(6000),
            call_faults_per_thousand: choose(random, &[0, 20, 100]),
            poison_per_thousand: choose(random, &[0, 10, 40]),
        };
        if plan.fault_level == FaultLevel::Brokers { plan.with_default_timeouts() } else { plan }
    }

    fn with_default_timeouts(self) -> Self {
        Self {
            // `Drain::Fetched` may leave the final commit less time than an outage lasts.
            drain: Drain::Running,
            shutdown_timeout: ms(25_000),
            rebalance_timeout: ms(300_000),
            session_timeout: ms(45_000),
            request_timeout: ms(30_000),
            api_timeout: ms(60_000),
            ..self
        }
    }
}
