//! Fixtures of the suite: a cluster, the binary as a child process, and an HTTP endpoint.

mod cluster;
mod command;
mod endpoint;
mod service;
mod topic;

pub(crate) use keylane_test_support::{WAIT_TIMEOUT, wait_until};

pub(crate) use self::cluster::Cluster;
pub(crate) use self::command::{CommandOutput, make_command, parse_json_lines};
pub(crate) use self::endpoint::{Call, Endpoint, Reply};
pub(crate) use self::service::Service;
pub(crate) use self::topic::TopicFixture;
