//! Faults of the cluster itself: nodes that are down, stale, isolated or starting, and partitions without a leader.

use std::time::Duration;

use fastrand::Rng;
use keylane::testing::broker::Broker;
use keylane_test_support::ms;

use crate::journal::{Event, log_event};
use crate::plan::{GROUP, NODE_COUNT, Plan, TOPIC, choose};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ClusterFault {
    Down {
        node: i32,
    },
    /// The metadata of `node` freezes, and then every partition elects one of the other nodes.
    StaleMetadata {
        node: i32,
    },
    Isolated {
        node: i32,
    },
    StartedWithoutMetadata {
        node: i32,
    },
    SilentlyDropped {
        node: i32,
    },
    Leaderless {
        partition: i32,
    },
}

impl ClusterFault {
    pub(crate) fn draw(random: &mut Rng, plan: &Plan, broker: &Broker) -> Self {
        let node = if random.bool() { broker.coordinator(GROUP) } else { random.i32(1..=NODE_COUNT) };
        let partition = random.i32(0..plan.partition_count);
        let faults = [
            Self::Down { node },
            Self::StaleMetadata { node },
            Self::Isolated { node },
            Self::StartedWithoutMetadata { node },
            Self::SilentlyDropped { node },
            Self::Leaderless { partition },
        ];
        choose(random, &faults)
    }

    /// Whether the cluster can serve every partition that has a leader while this fault lasts.
    pub(crate) fn keeps_cluster_available(self) -> bool {
        !matches!(self, Self::StartedWithoutMetadata { .. })
    }

    pub(crate) fn draw_duration(self, random: &mut Rng, plan: &Plan) -> Duration {
        if self.keeps_cluster_available() && random.u8(..3) == 0 {
            // A member that stays with a replaced coordinator for this long is evicted.
            plan.session_timeout * 3 / 2
        } else {
            ms(random.u64(100..5000))
        }
    }

    pub(crate) fn get_node(self) -> Option<i32> {
        match self {
            Self::Down { node }
            | Self::StaleMetadata { node }
            | Self::Isolated { node }
            | Self::StartedWithoutMetadata { node }
            | Self::SilentlyDropped { node } => Some(node),
            Self::Leaderless { .. } => None,
        }
    }

    pub(crate) fn get_leaderless_partition(self) -> Option<i32> {
        if let Self::Leaderless { partition } = self { Some(partition) } else { None }
    }

    pub(crate) fn inject(self, broker: &Broker, plan: &Plan) {
        log_event(Event::Fault(format!("{self:?} begins")));
        match self {
            Self::Down { node } => broker.take_down(node),
            Self::StaleMetadata { node } => {
                broker.freeze_metadata(node);
                for partition in 0..plan.partition_count {
                    broker.move_leader(TOPIC, partition, (node + partition % (NODE_COUNT - 1)) % NODE_COUNT + 1);
                }
            }
            Self::Isolated { node } => broker.isolate(node),
            Self::StartedWithoutMetadata { node } => broker.restart_without_metadata(node),
            Self::SilentlyDropped { node } => broker.drop_connections_silently(node),
            Self::Leaderless { partition } => broker.remove_leader(TOPIC, partition),
        }
    }

    pub(crate) fn clear(self, broker: &Broker) {
        log_event(Event::Fault(format!("{self:?} ends")));
        match self {
            Self::Down { node } => broker.bring_up(node),
            Self::StaleMetadata { node } | Self::Isolated { node } | Self::StartedWithoutMetadata { node } => {
                broker.restore_metadata(node);
            }
            // A dropped connection is never restored.
            Self::SilentlyDropped { .. } => {}
            Self::Leaderless { partition } => broker.move_leader(TOPIC, partition, broker.leader(TOPIC, partition)),
        }
    }
}
