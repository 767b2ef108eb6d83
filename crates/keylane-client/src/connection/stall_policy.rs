//! How long each API may go without a response before its connection counts as stalled.

use std::time::Duration;

use kafka_protocol::messages::ApiKey;

/// When a request without a response is abandoned, so that its sender repeats it on a new connection.
#[derive(Clone, Copy)]
pub(crate) struct StallPolicy {
    /// Counted from the end of the request's `wait`.
    pub(super) initial_timeout: Duration,
    /// Replaces `initial_timeout` once another connection has been found dropped. Requests that are queued behind
    /// this one wait for it, including the Metadata request that the other connection's recovery needs.
    pub(super) timeout_after_drop: Option<Duration>,
    /// For how long after a stall the doubled timeout applies even if other requests get fast responses.
    pub(super) reset_delay: Duration,
}

impl StallPolicy {
    /// For a request whose latency on a healthy broker depends on its content. Fast requests of the same API must not
    /// reset the timeout between the attempts of a slow one, which would then never complete.
    pub(crate) const VARIABLE_LATENCY: Self = Self {
        initial_timeout: Duration::from_secs(4),
        timeout_after_drop: Some(Duration::from_secs(2)),
        reset_delay: Duration::from_secs(60),
    };

    /// `None` for a request that is not always safe to repeat: Produce, whose sender decides, and deletions, whose
    /// abandoned attempt could delete a successor of the same name. A group member repeats JoinGroup and SyncGroup.
    pub(super) fn for_api(api_key: i16) -> Option<Self> {
        use ApiKey::*;
        let initial_timeout = match ApiKey::try_from(api_key).ok()? {
            Fetch | Metadata | FindCoordinator | OffsetForLeaderEpoch | OffsetFetch | Heartbeat => {
                Duration::from_secs(2)
            }
            // A coordinator responds to these within its own write timeout of 5 s. A commit that was abandoned sooner
            // could still be applied, and after a newer one.
            OffsetCommit | ConsumerGroupHeartbeat | LeaveGroup => Duration::from_secs(6),
            ListOffsets
            | InitProducerId
            | CreateTopics
            | CreatePartitions
            | DescribeConfigs
            | ListGroups
            | DescribeGroups
            | ConsumerGroupDescribe => return Some(Self::VARIABLE_LATENCY),
            _ => return None,
        };
        Some(Self { initial_timeout, timeout_after_drop: None, reset_delay: Duration::ZERO })
    }
}
