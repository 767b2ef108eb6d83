//! Injects faults into individual requests between the apps and the broker.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use keylane::testing::broker::{Api, Broker, Fault, RequestInfo};
use keylane_test_support::ms;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::journal::{Event, log_event};
use crate::plan::choose;

/// A request loop with no delay would prevent the paused clock from advancing, so the run would never end.
const MAX_REQUESTS_PER_INSTANT: u32 = 2000;
const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;

pub(crate) struct RequestFaults {
    random: Rng,
    last_request_at: Instant,
    /// The number of requests that arrived at `last_request_at`.
    burst_count: u32,
    /// The number of requests per thousand that get a fault.
    pub faults_per_thousand: u32,
    /// Error codes for the next request of each API.
    one_off_errors: BTreeMap<Api, Fault>,
    /// For each client id, the fault that all its requests get, and the time at which that ends.
    pub isolated_clients: BTreeMap<String, (Fault, Instant)>,
}

impl RequestFaults {
    pub(crate) fn install(broker: &Broker, random: Rng) -> Arc<Mutex<Self>> {
        let faults = Arc::new(Mutex::new(Self {
            random,
            last_request_at: Instant::now(),
            burst_count: 0,
            faults_per_thousand: 0,
            one_off_errors: BTreeMap::new(),
            isolated_clients: BTreeMap::new(),
        }));
        let interceptor_faults = faults.clone();
        broker.intercept(move |request| {
            let RequestInfo { api, client_id, node, .. } = request;
            let fault = interceptor_faults.lock().choose_fault(request)?;
            log_event(Event::Fault(format!("{api:?} from {client_id} to node {node}: {fault:?}")));
            Some(fault)
        });
        faults
    }

    pub(crate) fn clear(&mut self) {
        self.faults_per_thousand = 0;
        self.one_off_errors.clear();
        self.isolated_clients.clear();
    }

    /// Makes the next request of a few random APIs fail with an error code, for all partitions or only for `partition`.
    pub(crate) fn inject_one_off_errors(&mut self, partition: i32) {
        for &api in Api::ALL {
            let codes = get_retriable_error_codes(api);
            if !codes.is_empty() && self.random.u8(..3) == 0 {
                let code = choose(&mut self.random, codes);
                let fault = choose(&mut self.random, &[Fault::Error(code), Fault::PartitionError { partition, code }]);
                self.one_off_errors.insert(api, fault);
            }
        }
    }

    fn choose_fault(&mut self, request: &RequestInfo<'_>) -> Option<Fault> {
        if self.last_request_at != Instant::now() {
            self.last_request_at = Instant::now();
            self.burst_count = 0;
        }
        self.burst_count += 1;
        if self.burst_count > MAX_REQUESTS_PER_INSTANT {
            log_event(Event::InternalError(format!("{} repeats {:?} without a delay", request.client_id, request.api)));
            return Some(Fault::Stall);
        }
        if let Some(&(fault, _)) =
            self.isolated_clients.get(request.client_id).filter(|(_, end_time)| Instant::now() < *end_time)
        {
            return Some(fault);
        }
        if let Some(fault) = self.one_off_errors.remove(&request.api) {
            return Some(fault);
        }
        let random = &mut self.random;
        if random.u32(..1000) >= self.faults_per_thousand {
            return None;
        }
        let mut codes = get_retriable_error_codes(request.api).to_vec();
        // Metadata is monotonic on one connection, so a topic that two responses report as missing was deleted.
        codes.retain(|&code| (request.api, code) != (Api::Metadata, UNKNOWN_TOPIC_OR_PARTITION));
        let delay = ms(random.u64(1..900));
        Some(match random.u8(..12) {
            0..4 if !codes.is_empty() => Fault::Error(choose(random, &codes)),
            ..6 => Fault::Delay(delay),
            6..8 => Fault::DelayReply(delay),
            8 => Fault::Disconnect,
            9 => Fault::LoseReply,
            10 => Fault::Stall,
            _ => Fault::StallReply,
        })
    }
}

/// Returns the transient error codes that Kafka can return for `api`.
fn get_retriable_error_codes(api: Api) -> &'static [i16] {
    const UNKNOWN_SERVER_ERROR: i16 = -1;
    const OFFSET_OUT_OF_RANGE: i16 = 1;
    const LEADER_NOT_AVAILABLE: i16 = 5;
    const NOT_LEADER_OR_FOLLOWER: i16 = 6;
    const REQUEST_TIMED_OUT: i16 = 7;
    const REPLICA_NOT_AVAILABLE: i16 = 9;
    const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;
    const COORDINATOR_NOT_AVAILABLE: i16 = 15;
    const NOT_COORDINATOR: i16 = 16;
    const NOT_ENOUGH_REPLICAS: i16 = 19;
    const NOT_ENOUGH_REPLICAS_AFTER_APPEND: i16 = 20;
    const REBALANCE_IN_PROGRESS: i16 = 27;
    const NOT_CONTROLLER: i16 = 41;
    const KAFKA_STORAGE_ERROR: i16 = 56;
    const FENCED_LEADER_EPOCH: i16 = 74;
    const UNKNOWN_LEADER_EPOCH: i16 = 75;
    const OFFSET_NOT_AVAILABLE: i16 = 78;
    const UNSTABLE_OFFSET_COMMIT: i16 = 88;
    const UNKNOWN_TOPIC_ID: i16 = 100;
    match api {
        Api::Fetch => &[
            UNKNOWN_SERVER_ERROR,
            OFFSET_OUT_OF_RANGE,
            UNKNOWN_TOPIC_OR_PARTITION,
            NOT_LEADER_OR_FOLLOWER,
            REPLICA_NOT_AVAILABLE,
            KAFKA_STORAGE_ERROR,
            FENCED_LEADER_EPOCH,
            UNKNOWN_LEADER_EPOCH,
            UNKNOWN_TOPIC_ID,
        ],
        Api::ListOffsets => &[
            UNKNOWN_TOPIC_OR_PARTITION,
            LEADER_NOT_AVAILABLE,
            NOT_LEADER_OR_FOLLOWER,
            KAFKA_STORAGE_ERROR,
            FENCED_LEADER_EPOCH,
            UNKNOWN_LEADER_EPOCH,
            OFFSET_NOT_AVAILABLE,
        ],
        Api::OffsetForLeaderEpoch => &[
            UNKNOWN_TOPIC_OR_PARTITION,
            NOT_LEADER_OR_FOLLOWER,
            KAFKA_STORAGE_ERROR,
            FENCED_LEADER_EPOCH,
            UNKNOWN_LEADER_EPOCH,
        ],
        Api::Produce => &[
            UNKNOWN_TOPIC_OR_PARTITION,
            NOT_LEADER_OR_FOLLOWER,
            REQUEST_TIMED_OUT,
            NOT_ENOUGH_REPLICAS,
            NOT_ENOUGH_REPLICAS_AFTER_APPEND,
            KAFKA_STORAGE_ERROR,
        ],
        Api::Metadata => &[UNKNOWN_TOPIC_OR_PARTITION, LEADER_NOT_AVAILABLE],
        Api::OffsetCommit => &[
            UNKNOWN_TOPIC_OR_PARTITION,
            REQUEST_TIMED_OUT,
            COORDINATOR_LOAD_IN_PROGRESS,
            COORDINATOR_NOT_AVAILABLE,
            NOT_COORDINATOR,
            REBALANCE_IN_PROGRESS,
        ],
        Api::OffsetFetch => {
            &[COORDINATOR_LOAD_IN_PROGRESS, COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR, UNSTABLE_OFFSET_COMMIT]
        }
        Api::JoinGroup | Api::SyncGroup | Api::Heartbeat => {
            &[COORDINATOR_LOAD_IN_PROGRESS, COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR, REBALANCE_IN_PROGRESS]
        }
        Api::ConsumerGroupHeartbeat | Api::LeaveGroup | Api::DescribeGroups | Api::InitProducerId => {
            &[COORDINATOR_LOAD_IN_PROGRESS, COORDINATOR_NOT_AVAILABLE, NOT_COORDINATOR]
        }
        Api::FindCoordinator => &[COORDINATOR_LOAD_IN_PROGRESS, COORDINATOR_NOT_AVAILABLE],
        Api::CreateTopics => &[REQUEST_TIMED_OUT, NOT_CONTROLLER],
        _ => &[],
    }
}
