//! The state behind a listener's one lock. It does no I/O, logs nothing, spawns nothing and reads no clock: callers
//! pass in events and the time, and take `Effect`s out. It never runs user code.
//!
//! | Type | Owns |
//! |---|---|
//! | `PartitionTable` | the scheduler, and each partition's phase and source; `record_outcome` changes it |
//! | `Dispatcher` | each worker's status and `Claim`, and the decisions about which worker runs when |
//! | `Statistics` | durations and totals |
//! | `ListenerState` | all of these, and the operations that span several |

mod claim;
mod dispatcher;
mod listener_state;
mod outcomes;
mod partition;
mod partition_table;
mod statistics;
mod status;
#[cfg(test)]
mod tests;
mod worker_pool;

pub(super) use self::claim::{RunResult, SPARE_CAPACITY, WorkerProgress};
pub(super) use self::dispatcher::{CallStyle, ClaimBuffers, TIME_SLICE, Work, WorkRequest};
pub(super) use self::listener_state::ListenerState;
pub(super) use self::outcomes::{CallFailure, Outcome, record_outcome};
pub(super) use self::partition::{PartitionPhase, StallChange};
pub(crate) use self::partition_table::Pauses;
pub(super) use self::partition_table::{DecodeJob, FailureEvent, PartitionTable};
pub(super) use self::statistics::{ClaimTrace, HEALTH_TICK};
pub(super) use self::status::{build_status, describe_stall};
