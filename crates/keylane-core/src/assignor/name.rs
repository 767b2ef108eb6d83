//! The assignors, and their names in Java and librdkafka.

use std::fmt;
use std::str::FromStr;

const JAVA_PACKAGE: &str = "org.apache.kafka.clients.consumer.";

/// A partition assignor: one entry of `partition.assignment.strategy`.
///
/// It parses from Java's class names, short or full, and from librdkafka's names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Assignor {
    /// Splits each topic into contiguous ranges, so that topics with equal partition counts are co-partitioned.
    Range,
    /// Assigns all partitions to the members in rotation.
    RoundRobin,
    /// Balances the assignment while moving as few partitions as possible. Every partition pauses during a rebalance.
    Sticky,
    /// As `Sticky`, but only the partitions that move are paused.
    #[default]
    CooperativeSticky,
}

impl Assignor {
    /// Every assignor.
    pub const ALL: [Self; 4] = [Self::Range, Self::RoundRobin, Self::Sticky, Self::CooperativeSticky];

    /// The protocol name in JoinGroup, which is also librdkafka's name.
    pub fn protocol_name(self) -> &'static str {
        match self {
            Self::Range => "range",
            Self::RoundRobin => "roundrobin",
            Self::Sticky => "sticky",
            Self::CooperativeSticky => "cooperative-sticky",
        }
    }

    /// The name of Java's class, without its package.
    pub fn java_name(self) -> &'static str {
        match self {
            Self::Range => "RangeAssignor",
            Self::RoundRobin => "RoundRobinAssignor",
            Self::Sticky => "StickyAssignor",
            Self::CooperativeSticky => "CooperativeStickyAssignor",
        }
    }

    /// Whether members may keep working on their partitions through a rebalance.
    pub fn is_cooperative(self) -> bool {
        self == Self::CooperativeSticky
    }

    /// Parses a comma-separated list in order of preference, and removes duplicates.
    pub fn parse_list(names: &str) -> Result<Vec<Self>, UnknownAssignor> {
        let mut assignors = Vec::new();
        for name in names.split(',') {
            let assignor = name.parse()?;
            if !assignors.contains(&assignor) {
                assignors.push(assignor);
            }
        }
        Ok(assignors)
    }
}

impl FromStr for Assignor {
    type Err = UnknownAssignor;

    fn from_str(name: &str) -> Result<Self, UnknownAssignor> {
        let name = name.trim();
        let class = name.strip_prefix(JAVA_PACKAGE).unwrap_or(name);
        Self::ALL
            .into_iter()
            .find(|assignor| name.eq_ignore_ascii_case(assignor.protocol_name()) || class == assignor.java_name())
            .ok_or_else(|| UnknownAssignor(name.to_owned()))
    }
}

impl fmt::Display for Assignor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.protocol_name())
    }
}

/// The error for a name that matches no assignor.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownAssignor(String);

impl fmt::Display for UnknownAssignor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "unknown assignor {:?}: use range, roundrobin, sticky or cooperative-sticky", self.0)
    }
}

impl std::error::Error for UnknownAssignor {}
