//! Fixtures of the scenarios: a cluster, running apps, handlers, and the journal that checks the guarantees.

mod cluster;
mod flag;
mod handler_kind;
mod handlers;
mod instance;
mod journal;
pub(crate) mod replay;
mod task_streak;
mod threads;

pub(crate) use keylane_test_support::{ms, wait_until};
pub(crate) use macro_rules_attribute::apply;

pub(crate) use self::cluster::{Cluster, LastHeader, TargetFactory};
pub(crate) use self::flag::Flag;
pub(crate) use self::handler_kind::HandlerKind;
pub(crate) use self::handlers::{
    make_ack_forwarding_handler, make_failing_handler, make_fast_retry, make_immediate_handler, make_journaled_handler,
    make_slow_handler,
};
pub(crate) use self::instance::Instance;
pub(crate) use self::journal::{Journal, RecordId};
pub(crate) use self::task_streak::TaskStreak;
pub(crate) use self::threads::{AppRuntime, create_socket_cluster};
