//! The target of a seek.

/// The offset to which [`ListenerControl::seek`](crate::ListenerControl::seek) moves a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SeekTo {
    /// The log start offset.
    Beginning,
    /// The log end offset.
    End,
    /// This offset.
    Offset(i64),
    /// The first record with a timestamp at or after this many milliseconds since the Unix epoch.
    TimestampMs(i64),
}
