//! The categories of errors.

/// The category of an [`Error`](crate::Error).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting is unknown, malformed or contradicts another.
    Settings,
    /// A connection could not be opened.
    Unreachable,
    /// An open connection was closed or broke.
    Disconnected,
    /// A connection leads to another broker than the one that advertises its address.
    WrongBroker,
    /// A partition has no available leader, a group no coordinator, or the cluster no controller.
    NoLeader,
    /// A broker is still starting, or a topic is still being created.
    NotReady,
    /// A response lacks a requested partition, or holds only part of a record batch.
    IncompleteResponse,
    /// The token endpoint or token callback is unavailable.
    TokenUnavailable,
    /// A store other than Kafka, such as the inbox's database, failed.
    Storage,
    /// No response came within the timeout.
    TimedOut,
    /// The topic or partition does not exist.
    UnknownTopic,
    /// TLS, authentication or authorization failed.
    Auth,
    /// The broker, or this build, lacks a feature.
    Unsupported,
    /// The peer violated the Kafka protocol.
    Protocol,
    /// A stored record batch is corrupt.
    Corrupt,
    /// A broker belongs to another cluster than the one first connected to.
    WrongCluster,
    /// The partition is no longer assigned to this member.
    NotOwner,
    /// A commit's metadata exceeds the broker's `offset.metadata.max.bytes`.
    MetadataTooLarge,
    /// A record exceeds a size limit.
    TooLarge,
    /// There is no offset to start from, and `auto.offset.reset` is `none`.
    NoOffset,
    /// The client's runtime, or the task doing the work, has ended.
    Closed,
    /// Any other error code from a broker.
    Broker(i16),
}
