//! Decides which of a listener's records start next, over all of its partitions.
//!
//! The scheduler does no I/O and reads no clock. The caller drives it in a loop:
//!
//! 1. [`Scheduler::dispatch`] returns records to start, or a [`ReadRequest`].
//! 2. The caller serves a request with [`Scheduler::add_input`], or runs the records and reports each result with
//!    [`Scheduler::finish`], [`Scheduler::fail`] or [`Scheduler::release`].
//! 3. [`Scheduler::take_snapshot`] returns the progress to commit.
//!
//! | Component | Owns |
//! |---|---|
//! | `PartitionSet` | each partition's `Ledger` and pending records, and the round-robin queue |
//! | `Admission` | the memory limit, the capacity of the progress map, and parking |
//! | `RetryTracker` | backoff timers and the circuit breaker |
//! | `Throttle` | rate limits and the probe interval |
//! | `Evictor` | the lanes that are being dead-lettered without calls |

mod admission;
mod batcher;
mod breaker;
mod dispatch;
mod eviction;
mod facade;
mod inline;
mod input;
mod ledger;
#[cfg(test)]
mod model_test;
mod partition;
mod retries;
mod round;
mod throttle;
mod types;
mod view;

pub use self::batcher::{BatchLimits, Batcher};
pub use self::dispatch::{Dispatch, DispatchRequest, Eviction, Run};
pub use self::facade::Scheduler;
pub use self::input::{InputRecord, ReadRequest, RecordList, Segment};
pub use self::types::{
    EvictionReason, ExhaustedAction, Fault, FaultKind, LaneHandle, OperatorAction, PartitionHandle, Policy, ReadKind,
    RetryDecision, Stall,
};
pub use self::view::{LaneHead, PartitionView};
