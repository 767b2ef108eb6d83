//! The tasks on the user's runtime. They are the only part of the runtime that runs user code: handlers, decoders, lane
//! functions and failure hooks.
//!
//! A worker is an ordinary tokio task that runs one call at a time. It loops: report the last results and request work
//! under the lock, then do that work without the lock.

mod abandoned_calls;
mod call;
mod claim_sizer;
mod decode;
mod failures;
mod task;

pub(super) use self::abandoned_calls::make_abandoned_call_tracker;
pub(crate) use self::call::CALL_SCOPE;
pub(crate) use self::task::Worker;
