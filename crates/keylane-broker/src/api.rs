//! The requests that the broker supports, and their versions.

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

macro_rules! apis {
    ($($name:ident $versions:expr,)*) => {
        /// The requests that the broker supports, by their names in Kafka's protocol.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Api {
            $(#[doc = concat!("Versions `", stringify!($versions), "`.")] $name,)*
        }

        impl Api {
            /// Every request, in the order of their keys.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            pub(crate) fn key(self) -> ApiKey {
                match self { $(Self::$name => ApiKey::$name,)* }
            }

            pub(crate) fn versions(self) -> RangeInclusive<i16> {
                match self { $(Self::$name => $versions,)* }
            }
        }
    };
}

apis! {
    Produce 3..=13,
    Fetch 4..=16,
    ListOffsets 1..=7,
    Metadata 0..=13,
    OffsetCommit 2..=10,
    OffsetFetch 1..=10,
    FindCoordinator 0..=4,
    JoinGroup 0..=9,
    Heartbeat 0..=4,
    LeaveGroup 0..=5,
    SyncGroup 0..=5,
    DescribeGroups 0..=5,
    ListGroups 0..=5,
    ApiVersions 0..=4,
    CreateTopics 2..=7,
    DeleteTopics 1..=6,
    DeleteRecords 0..=2,
    InitProducerId 0..=5,
    OffsetForLeaderEpoch 2..=4,
    DescribeConfigs 1..=4,
    CreatePartitions 0..=3,
    DeleteGroups 0..=2,
    ConsumerGroupHeartbeat 1..=1,
    ConsumerGroupDescribe 0..=1,
}

impl Api {
    pub(crate) fn from_key(key: i16) -> Option<Self> {
        Self::ALL.iter().copied().find(|api| api.key() as i16 == key)
    }
}
