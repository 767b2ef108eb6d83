//! One run: random faults, then recovery, then time for all records to finish.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use fastrand::Rng;
use keylane::testing::TestBroker;
use keylane::testing::broker::{Broker, Fault};
use keylane_test_support::ms;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, advance, sleep};

use crate::checker::Checker;
use crate::cluster_faults::ClusterFault;
use crate::instance::Instance;
use crate::journal::{self, Entry, Event, Goal, log_event};
use crate::plan::{CLUSTER_ID, CONCURRENCY_LIMITS, FaultLevel, GROUP, NODE_COUNT, Plan, TOPIC, choose};
use crate::recorder::record_broker_state;
use crate::request_faults::RequestFaults;
use crate::workload::{Downstream, State, produce_batches};

const STEP_COUNT: usize = 30;
const INSTANCE_NAMES: [&str; 3] = ["ash", "birch", "cedar"];
/// Long enough for a lane to be held at several consecutive records, for one minute each.
const COMPLETION_TIMEOUT: Duration = Duration::from_secs(900);
/// The time within which the app must handle new records after a cluster fault begins or ends.
const RESUME_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest commit interval of any plan: that of `CommitMode::Count` while the count is not reached.
const MAX_COMMIT_INTERVAL: Duration = Duration::from_secs(5);
/// How long a static member of a classic group waits after its first join, for a predecessor to stop.
const STATIC_TAKEOVER_DELAY: Duration = Duration::from_secs(2);

pub(crate) struct RunResult {
    pub plan: Plan,
    pub journal: Vec<Entry>,
}

pub(crate) fn run_seed(seed: u64) -> RunResult {
    let mut random = Rng::with_seed(seed);
    let plan = Plan::draw(&mut random);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let journal = runtime.block_on(async {
        journal::start_journal();
        Runner::new(plan, random).run_phases().await;
        journal::take_journal()
    });
    RunResult { plan, journal }
}

struct Runner {
    plan: Plan,
    random: Rng,
    kafka: TestBroker,
    request_faults: Arc<Mutex<RequestFaults>>,
    downstream: Arc<Downstream>,
    slots: [Option<Instance>; INSTANCE_NAMES.len()],
    started_count: usize,
    /// The latest cluster fault, and the task that clears it.
    cluster_fault: Option<(ClusterFault, JoinHandle<()>)>,
    /// Detects when a goal is reached.
    checker: Checker,
    /// The number of journal entries that `checker` has processed.
    checked_entry_count: usize,
    /// Whether `checker` has found a violation, after which its state is incomplete.
    has_failed: bool,
}

impl Runner {
    fn new(plan: Plan, mut random: Rng) -> Self {
        let mut builder = Broker::builder()
            .nodes(NODE_COUNT)
            .cluster_id(CLUSTER_ID)
            .seed(random.u64(..))
            .consumer_session_timeout(plan.session_timeout)
            .consumer_heartbeat_interval(plan.session_timeout / 9);
        if plan.is_kafka_2_7 {
            builder = builder.emulate_kafka_2_7();
        }
        if let Some(timeout) = plan.idle_drop_timeout {
            builder = builder.idle_drop_timeout(timeout);
        }
        let kafka = TestBroker::on(builder.build()).seed(random.u64(..)).topic(TOPIC, plan.partition_count);
        tokio::spawn(record_broker_state(kafka.clone(), plan.partition_count));
        Self {
            request_faults: RequestFaults::install(kafka.broker(), random.fork()),
            downstream: Downstream::new(&plan, random.fork()),
            slots: Default::default(),
            started_count: 0,
            cluster_fault: None,
            checker: Checker::new(plan),
            checked_entry_count: 0,
            has_failed: false,
            plan,
            random,
            kafka,
        }
    }

    async fn run_phases(mut self) {
        if self.plan.fault_level == FaultLevel::Brokers {
            self.check_resume_times().await;
        }
        self.run_random_steps().await;
        self.clear_all_faults().await;
        if self.plan.fault_level != FaultLevel::None && self.random.u8(..4) == 0 {
            self.restart_beside_leaderless_partition().await;
        }
        self.wait_for_goal(Goal::FinishedUnlessBlocked, None, COMPLETION_TIMEOUT).await;
        self.downstream.accepts_poison.store(true, Ordering::Relaxed);
        self.wait_for_goal(Goal::Committed, None, COMPLETION_TIMEOUT).await;
        log_event(Event::RunCompleted);
        self.stop_all().await;
    }

    /// Injects one cluster fault before or after the app starts, and checks the latency of new records during and after
    /// it.
    async fn check_resume_times(&mut self) {
        self.downstream.is_immediate.store(true, Ordering::Relaxed);
        if self.random.u8(..3) > 0 {
            for slot in 0..self.random.usize(1..=2) {
                self.start_instance(slot);
            }
            self.check_resume_time(None).await;
            sleep(ms(self.random.u64(2000..5000))).await;
        }
        let fault = ClusterFault::draw(&mut self.random, &self.plan, self.kafka.broker());
        fault.inject(self.kafka.broker(), &self.plan);
        if fault.keeps_cluster_available() {
            self.check_resume_time(fault.get_leaderless_partition()).await;
        }
        sleep(ms(self.random.u64(..5000))).await;
        fault.clear(self.kafka.broker());
        self.check_resume_time(None).await;
        self.downstream.is_immediate.store(false, Ordering::Relaxed);
    }

    async fn check_resume_time(&mut self, leaderless: Option<i32>) {
        for partition in 0..self.plan.partition_count {
            produce_batches(self.kafka.broker(), &self.plan, partition, &mut self.random);
        }
        let mut timeout = RESUME_TIMEOUT;
        if self.started_count == 0 && self.plan.is_static {
            timeout += STATIC_TAKEOVER_DELAY * self.plan.member_count as u32;
        }
        self.wait_for_goal(Goal::Finished, leaderless, timeout).await;
        self.wait_for_goal(Goal::Committed, leaderless, MAX_COMMIT_INTERVAL + RESUME_TIMEOUT).await;
    }

    async fn run_random_steps(&mut self) {
        for _ in 0..3 {
            self.produce_to_random_partition();
        }
        self.start_instance(0);
        let delays_ms: &[u64] = match self.plan.fault_level {
            FaultLevel::Brokers => &[1, 20, 50, 250, 1000, 3000, 8000],
            _ => &[1, 3, 20, 50, 250, 500, 1000],
        };
        for _ in 0..STEP_COUNT {
            sleep(ms(choose(&mut self.random, delays_ms))).await;
            if self.random.u8(..3) == 0 {
                self.produce_to_random_partition();
            }
            if self.random.u8(..5) == 0 {
                self.set_random_concurrency();
            }
            self.apply_random_event().await;
            self.record_memory_use();
        }
    }

    /// The new owner starts from the state that the random steps left on that partition: no commit, or one with a
    /// progress map.
    async fn restart_beside_leaderless_partition(&mut self) {
        let partition = self.random.i32(0..self.plan.partition_count);
        let fault = ClusterFault::Leaderless { partition };
        fault.inject(self.kafka.broker(), &self.plan);
        self.stop_all().await;
        self.produce_to_random_partition();
        self.wait_for_goal(Goal::FinishedUnlessBlocked, Some(partition), COMPLETION_TIMEOUT).await;
        fault.clear(self.kafka.broker());
    }

    fn produce_to_random_partition(&mut self) {
        let partition = self.random.i32(0..self.plan.partition_count);
        produce_batches(self.kafka.broker(), &self.plan, partition, &mut self.random);
    }

    fn set_random_concurrency(&mut self) {
        let limit = choose(&mut self.random, &CONCURRENCY_LIMITS);
        if let Some(instance) = &self.slots[self.random.usize(..INSTANCE_NAMES.len())] {
            instance.set_concurrency(limit);
        }
    }

    /// Applies one random event, among those that the fault level allows.
    async fn apply_random_event(&mut self) {
        let event_count = match self.plan.fault_level {
            FaultLevel::None => 10,
            FaultLevel::Brokers => 17,
            FaultLevel::Processes => 21,
            FaultLevel::Requests => 26,
        };
        let active_fault = self.get_active_fault();
        let (broker, random) = (self.kafka.broker().clone(), &mut self.random);
        let (slot, node) = (random.usize(..INSTANCE_NAMES.len()), random.i32(1..=NODE_COUNT));
        let (partition, duration) = (random.i32(0..self.plan.partition_count), ms(random.u64(500..5000)));
        let can_be_elected = active_fault.and_then(ClusterFault::get_node) != Some(node);
        let log_fault = |description: String| log_event(Event::Fault(description));
        match (random.u8(..event_count), &mut self.slots[slot]) {
            (0..5, _) => self.start_instance(slot),
            (5..8, Some(instance)) => instance.stop(),
            (8, Some(instance)) if random.bool() => instance.control.pause(),
            (8, Some(instance)) => instance.control.resume(),
            (9, _) => {
                let is_down = random.u8(..3) == 0;
                log_fault(format!("the downstream is {}", if is_down { "down" } else { "up" }));
                self.downstream.is_down.store(is_down, Ordering::Relaxed);
            }
            (10, _) if can_be_elected => {
                log_fault(format!("node {node} leads partition {partition}"));
                broker.move_leader(TOPIC, partition, node);
            }
            (11, _) if can_be_elected => {
                log_fault(format!("node {node} is the coordinator"));
                broker.move_coordinator(GROUP, node);
            }
            (12..16, _) if active_fault.is_none() => self.inject_cluster_fault(),
            (16, _) => self.request_faults.lock().inject_one_off_errors(partition),
            (17..19, Some(instance)) => instance.crash(),
            (19, _) => {
                let fault_kind = choose(random, &[Fault::Stall, Fault::StallReply, Fault::Disconnect]);
                self.request_faults
                    .lock()
                    .isolated_clients
                    .insert(INSTANCE_NAMES[slot].to_owned(), (fault_kind, Instant::now() + duration));
            }
            (20, _) if random.bool() => {
                // `advance` moves the clock before any other task runs, so this entry precedes their entries.
                log_event(Event::ProcessSuspended(duration));
                advance(duration).await;
            }
            (21..25, _) => self.request_faults.lock().faults_per_thousand = choose(random, &[0, 30, 100, 300]),
            (25, _) if random.u8(..3) == 0 => {
                let offset = random.i64(broker.start_offset(TOPIC, partition)..=broker.end_offset(TOPIC, partition));
                log_event(Event::RecordsDeleted((partition, offset)));
                broker.delete_records(TOPIC, partition, offset);
            }
            _ => {}
        }
    }

    fn get_active_fault(&self) -> Option<ClusterFault> {
        let (fault, recovery_task) = self.cluster_fault.as_ref()?;
        (!recovery_task.is_finished()).then_some(*fault)
    }

    fn inject_cluster_fault(&mut self) {
        let broker = self.kafka.broker().clone();
        let fault = ClusterFault::draw(&mut self.random, &self.plan, &broker);
        let duration = fault.draw_duration(&mut self.random, &self.plan);
        // Consecutive outages could together exceed the session timeout.
        let recovery_time = if self.plan.fault_level.allows_eviction() { Duration::ZERO } else { RESUME_TIMEOUT };
        fault.inject(&broker, &self.plan);
        let recovery_task = tokio::spawn(async move {
            sleep(duration).await;
            fault.clear(&broker);
            sleep(recovery_time).await;
        });
        self.cluster_fault = Some((fault, recovery_task));
    }

    /// Starts an instance, unless the slot still has one.
    fn start_instance(&mut self, slot: usize) {
        if self.slots[slot].as_ref().is_none_or(Instance::has_exited) {
            let state = State { instance: self.started_count, downstream: self.downstream.clone() };
            self.slots[slot] = Some(Instance::start(&self.kafka, &self.plan, INSTANCE_NAMES[slot], state));
            self.started_count += 1;
        }
    }

    async fn stop_all(&mut self) {
        for instance in self.slots.iter_mut().flatten() {
            instance.stop();
        }
        sleep(self.plan.shutdown_timeout + ms(1)).await;
    }

    /// Only keylane can attribute memory to records, so this check uses keylane's own counter.
    fn record_memory_use(&self) {
        for instance in self.slots.iter().flatten().filter(|instance| instance.is_serving()) {
            for listener in instance.control.status().listeners {
                log_event(Event::MemorySampled { instance: instance.index, bytes: listener.lane_bytes });
            }
        }
    }

    async fn clear_all_faults(&mut self) {
        if let Some((_, recovery_task)) = self.cluster_fault.take() {
            recovery_task.await.unwrap();
        }
        self.request_faults.lock().clear();
        self.downstream.is_down.store(false, Ordering::Relaxed);
        self.downstream.are_call_faults_disabled.store(true, Ordering::Relaxed);
        for instance in self.slots.iter().flatten() {
            instance.control.resume();
        }
        log_event(Event::Fault("all faults are cleared".into()));
    }

    /// Waits for `goal`, and starts an instance whenever none is running. It never restarts a stuck instance.
    async fn wait_for_goal(&mut self, goal: Goal, leaderless: Option<i32>, timeout: Duration) {
        let deadline = Instant::now() + timeout;
        while Instant::now() < deadline {
            let entries = journal::get_entries_from(self.checked_entry_count);
            self.checked_entry_count += entries.len();
            self.has_failed = self.has_failed || entries.iter().any(|entry| self.checker.check_entry(entry).is_err());
            if self.has_failed || self.checker.find_pending(goal, leaderless).is_none() {
                break;
            }
            if !self.slots.iter().flatten().any(Instance::is_serving) {
                self.start_instance(0);
            }
            sleep(ms(500)).await;
        }
        log_event(Event::Deadline { goal, leaderless });
    }
}
