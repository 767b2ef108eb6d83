//! Runs one listener. A directory determines the thread that its code runs on:
//!
//! | Directory | Runs on | Job |
//! |---|---|---|
//! | `worker/` | the user's runtime | decodes input and calls the handler; no other directory runs user code |
//! | `control/` | the `keylane-io` thread | group events, commits, drains, dead letters and timers |
//! | `state/` | any thread, under the listener's lock | partitions, claims and outcomes; no I/O, logging or spawning |
//! | `source/` | its caller's thread | the differences between Kafka and an inbox table |
//!
//! Workers and control tasks never call each other. Both change the state through `Shared::update`, which then
//! performs the `Effect`s that the change produced. `docs/architecture.md` traces one record through these files.

mod control;
mod effect;
mod limits;
mod running_listener;
mod shared;
mod source;
mod state;
mod tasks;
mod worker;

pub(crate) use self::running_listener::{ListenerParts, RunningListener};
pub(crate) use self::state::Pauses;
pub(crate) use self::tasks::Halt;
pub(crate) use self::worker::{CALL_SCOPE, Worker};
