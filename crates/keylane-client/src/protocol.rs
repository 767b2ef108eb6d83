//! The requests that the client supports, their versions, and conversions to the protocol's types.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::messages::{
    ApiVersionsRequest, ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, CreatePartitionsRequest,
    CreateTopicsRequest, DeleteGroupsRequest, DeleteTopicsRequest, DescribeConfigsRequest, DescribeGroupsRequest,
    FetchRequest, FindCoordinatorRequest, HeartbeatRequest, InitProducerIdRequest, JoinGroupRequest, LeaveGroupRequest,
    ListGroupsRequest, ListOffsetsRequest, MetadataRequest, OffsetCommitRequest, OffsetFetchRequest,
    OffsetForLeaderEpochRequest, ProduceRequest, SaslAuthenticateRequest, SaslHandshakeRequest, SyncGroupRequest,
    TopicName,
};
use kafka_protocol::protocol::{Request, StrBytes};

use crate::Result;

/// A request that the client can build for every version in `SUPPORTED_VERSIONS`.
pub(crate) trait Api: Request + 'static {
    const NAME: &'static str;
    const SUPPORTED_VERSIONS: RangeInclusive<i16>;

    /// The response's `throttle_time_ms`.
    fn get_throttle_ms(_response: &Self::Response) -> i32 {
        0
    }

    /// Whether the broker says that part of the request belongs to another broker.
    fn has_routing_error(_response: &Self::Response) -> bool {
        false
    }

    /// Kafka's name for the API, such as `Fetch`.
    fn get_name() -> &'static str {
        Self::NAME.trim_end_matches("Request")
    }
}

/// Each row has the request, its versions, the response's throttle field, and for a request that only one broker can
/// serve, the path of nested lists that leads to the response's error codes.
macro_rules! impl_api {
    ($($request:ident $versions:expr $(, $throttle:ident $(, $outer:ident $(. $inner:ident)?)?)?;)*) => {$(
        impl Api for $request {
            const NAME: &'static str = stringify!($request);
            const SUPPORTED_VERSIONS: RangeInclusive<i16> = $versions;
            $(fn get_throttle_ms(response: &Self::Response) -> i32 {
                response.$throttle
            }
            $(fn has_routing_error(response: &Self::Response) -> bool {
                response.$outer.iter()$(.flat_map(|outer| &outer.$inner))?.any(|entry| is_routing_error(entry.error_code))
            })?)?
        }
    )*};
}

// Each range includes the highest version of Kafka 2.7, where that has the request at all.
impl_api! {
    ApiVersionsRequest 0..=3;
    SaslHandshakeRequest 1..=1;
    SaslAuthenticateRequest 1..=2;
    MetadataRequest 4..=13, throttle_time_ms;
    FindCoordinatorRequest 2..=3, throttle_time_ms;
    ListOffsetsRequest 2..=7, throttle_time_ms, topics.partitions;
    OffsetForLeaderEpochRequest 3..=4, throttle_time_ms, topics.partitions;

    FetchRequest 4..=16, throttle_time_ms, responses.partitions;

    ProduceRequest 7..=12, throttle_time_ms, responses.partition_responses;
    InitProducerIdRequest 1..=4, throttle_time_ms;

    JoinGroupRequest 5..=9, throttle_time_ms;
    SyncGroupRequest 3..=5, throttle_time_ms;
    HeartbeatRequest 3..=4, throttle_time_ms;
    LeaveGroupRequest 3..=5, throttle_time_ms;
    ConsumerGroupHeartbeatRequest 1..=1, throttle_time_ms;
    OffsetCommitRequest 7..=9, throttle_time_ms;
    OffsetFetchRequest 7..=7, throttle_time_ms;

    CreateTopicsRequest 4..=7, throttle_time_ms;
    DeleteTopicsRequest 3..=5, throttle_time_ms;
    CreatePartitionsRequest 1..=3, throttle_time_ms;
    DescribeConfigsRequest 2..=4, throttle_time_ms;
    ListGroupsRequest 2..=5, throttle_time_ms;
    DescribeGroupsRequest 4..=5, throttle_time_ms, groups;
    ConsumerGroupDescribeRequest 0..=1, throttle_time_ms, groups;
    DeleteGroupsRequest 1..=2, throttle_time_ms, results;
}

/// The versions that one broker accepts, by request key.
#[derive(Debug, Default)]
pub(crate) struct BrokerVersions(BTreeMap<i16, RangeInclusive<i16>>);

impl BrokerVersions {
    pub(crate) fn from_response(response: &ApiVersionsResponse) -> Self {
        Self(response.api_keys.iter().map(|api| (api.api_key, api.min_version..=api.max_version)).collect())
    }

    /// The highest version of `R` that both the client and the broker support.
    pub(crate) fn get_highest_version<R: Api>(&self) -> Option<i16> {
        let broker_range = self.0.get(&R::KEY)?;
        let highest = *broker_range.end().min(R::SUPPORTED_VERSIONS.end());
        (broker_range.contains(&highest) && R::SUPPORTED_VERSIONS.contains(&highest)).then_some(highest)
    }
}

/// Later versions of Fetch identify topics only by id.
pub(crate) const LAST_FETCH_VERSION_WITH_TOPIC_NAMES: i16 = 12;

/// Sends requests one at a time. It lets authentication use a connection without depending on its type.
pub(crate) trait RequestSender {
    /// Sends `request` in the highest common version, and waits for its response.
    async fn send_request<R: Api>(&mut self, request: &R) -> Result<R::Response>;
}

/// Whether `code` says that the request belongs to another broker.
fn is_routing_error(code: i16) -> bool {
    code == ResponseError::NotLeaderOrFollower.code() || code == ResponseError::NotCoordinator.code()
}

/// Converts a string to the protocol's type.
pub(crate) fn to_str_bytes(value: &str) -> StrBytes {
    StrBytes::from_string(value.to_owned())
}

pub(crate) fn to_topic_name(name: &str) -> TopicName {
    TopicName(to_str_bytes(name))
}

/// Converts a duration to the protocol's milliseconds, saturating at `i32::MAX`.
pub(crate) fn to_millis(duration: Duration) -> i32 {
    i32::try_from(duration.as_millis()).unwrap_or(i32::MAX)
}
