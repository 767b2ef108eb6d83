//! A consumer's relation to a group.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use keylane_core::TopicPartition;

use super::membership::Membership;
use crate::{Error, ErrorKind, Offsets, Result};

pub(super) enum Role {
    /// It has no `group.id`, so it cannot commit.
    NoGroup,
    /// It has a manual assignment, and commits under `group.id`.
    Assigned(Offsets),
    Subscribed(Box<Membership>),
}

impl Role {
    /// The handle through which it commits, or the reason why it cannot.
    pub(super) fn get_offsets(&self) -> Result<&Offsets> {
        match self {
            Self::NoGroup => Err(Error::invalid_settings("cannot commit without a group.id; set one")),
            Self::Assigned(offsets) => Ok(offsets),
            Self::Subscribed(membership) if membership.has_poll_timeout_expired() => Err(Error::new(
                ErrorKind::NotOwner,
                "cannot commit: this consumer left its group when max.poll.interval.ms elapsed without a poll",
            )),
            Self::Subscribed(membership) => Ok(membership.member.offsets()),
        }
    }

    /// Completes after the commits made so far for `partitions`, or for all partitions.
    pub(super) fn flush_commits(&self, partitions: Option<&[TopicPartition]>) -> BoxFuture<'static, ()> {
        match self.get_offsets() {
            Ok(offsets) => offsets.flush_commits(partitions).boxed(),
            Err(_) => std::future::ready(()).boxed(),
        }
    }
}
