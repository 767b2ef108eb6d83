//! The parts that the `keylane` and `keylane-cli` crates build on.
//!
//! **This module is outside semver,** as is every method of this crate that is marked `#[doc(hidden)]`. Any release may
//! change or remove them.

pub use keylane_core::membership::AssignmentId;
pub use keylane_core::position::PositionCheck;

pub use crate::error::{Operation, Phase, RecoveryAction};
pub use crate::fetch::{
    BufferPool, CompletedFetch, CursorId, DecodedBatch, FetchCommand, FetchEvent, FetchEventKind, Fetcher,
};
#[cfg(fuzzing)]
pub use crate::group::check_any_member_data;
pub use crate::group::{GroupEvent, Lease, Member, RevocationGuard, StartPosition};
pub use crate::log_limiter::LogLimiter;
pub use crate::partition_reader::{Input, PartitionReader, QueuedInput, READ_AHEAD_BYTES, UNUSED_INPUT_TIMEOUT};
