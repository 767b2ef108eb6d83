//! The contents of a ConsumerGroupHeartbeat request and its response.

use std::collections::BTreeSet;
use std::time::Duration;

use uuid::Uuid;

pub(crate) const JOIN_EPOCH: i32 = 0;
pub(crate) const LEAVE_EPOCH: i32 = -1;
pub(crate) const STATIC_LEAVE_EPOCH: i32 = -2;

/// A topic id and a partition index.
pub(crate) type PartitionId = (Uuid, i32);
pub(crate) type Partitions = BTreeSet<PartitionId>;

/// A ConsumerGroupHeartbeat request. A field that is `None` has not changed since the member's last request.
#[derive(Debug)]
pub(crate) struct Heartbeat<'a> {
    pub(crate) member_id: &'a str,
    pub(crate) member_epoch: i32,
    pub(crate) instance_id: Option<&'a str>,
    pub(crate) client_id: &'a str,
    pub(crate) rebalance_timeout: Option<Duration>,
    pub(crate) topics: Option<BTreeSet<String>>,
    pub(crate) assignor: Option<ServerAssignor>,
    pub(crate) owned: Option<Partitions>,
}

#[derive(Debug)]
pub(crate) struct HeartbeatResult {
    pub(crate) member_epoch: i32,
    /// `None` if it has not changed and the request did not set every field.
    pub(crate) assignment: Option<Partitions>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum ServerAssignor {
    Uniform,
    Range,
}

impl ServerAssignor {
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        [Self::Uniform, Self::Range].into_iter().find(|assignor| assignor.name() == name)
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Uniform => "uniform",
            Self::Range => "range",
        }
    }
}
