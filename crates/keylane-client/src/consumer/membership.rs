//! A subscribed consumer's group membership, and the watchdog that leaves the group after `max.poll.interval.ms`.

use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures_util::FutureExt;
use keylane_core::TopicPartition;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::group::{AssignmentId, GroupEvent, Lease, Member, RevocationGuard, Subscription};
use crate::{Client, Error};

/// An event that the consumer must handle.
pub(super) enum MembershipEvent {
    Assigned(Vec<TopicPartition>, AssignmentId),
    /// The caller may commit these partitions until its next poll.
    Revoking(Vec<TopicPartition>),
    /// The poll after `Revoking` has started, so the partitions must be released.
    Revoked(Vec<TopicPartition>, RevocationGuard),
    Lost(Vec<TopicPartition>),
    /// `max.poll.interval.ms` elapsed without a poll, and all partitions are lost.
    PollTimeoutExpired,
    Failed(Error),
}

/// The time of the latest poll, or `None` once the watchdog has expired. Only the watchdog sets it to `None`.
type LastPollTime = Arc<Mutex<Option<Instant>>>;

pub(super) struct Membership {
    client: Client,
    subscription: Subscription,
    pub(super) member: Member,
    lease: Lease,
    events: mpsc::UnboundedReceiver<GroupEvent>,
    /// Whether an assignment has arrived since the member last lost its partitions.
    pub(super) has_joined: bool,
    revoking: Option<(Vec<TopicPartition>, RevocationGuard)>,
    last_poll: LastPollTime,
    watchdog: AbortOnDropHandle<()>,
}

impl Membership {
    pub(super) fn join(client: &Client, subscription: Subscription) -> Self {
        let settings = &client.settings().group;
        let (member, events) = Member::join(client, settings.clone(), subscription.clone());
        let last_poll = Arc::new(Mutex::new(Some(Instant::now())));
        let watchdog = client.spawn(run_watchdog(member.clone(), last_poll.clone(), settings.max_poll_interval));
        Membership {
            client: client.clone(),
            subscription,
            lease: member.lease(),
            watchdog: AbortOnDropHandle::new(watchdog),
            member,
            events,
            has_joined: false,
            revoking: None,
            last_poll,
        }
    }

    pub(super) fn has_poll_timeout_expired(&self) -> bool {
        self.last_poll.lock().is_none()
    }

    pub(super) fn may_read(&self, now: Instant) -> bool {
        self.lease.is_valid(now) && !self.has_poll_timeout_expired()
    }

    /// Records a poll at `now`, unless the watchdog has expired. Both happen under one lock, so the watchdog cannot
    /// expire between the check and the update.
    fn record_poll(&self, now: Instant) -> bool {
        let mut last_poll = self.last_poll.lock();
        let Some(polled_at) = &mut *last_poll else { return false };
        *polled_at = now;
        true
    }

    pub(super) fn poll_event(&mut self, context: &mut Context<'_>, now: Instant) -> Poll<MembershipEvent> {
        if !self.record_poll(now) {
            // The old member must have left first, or its LeaveGroup request could remove the new static member.
            let _ = ready!(self.watchdog.poll_unpin(context));
            *self = Membership::join(&self.client, self.subscription.clone());
            return Poll::Ready(MembershipEvent::PollTimeoutExpired);
        }
        if let Some((partitions, guard)) = self.revoking.take() {
            return Poll::Ready(MembershipEvent::Revoked(partitions, guard));
        }
        let event = ready!(self.events.poll_recv(context)).unwrap_or_else(|| GroupEvent::Failed(Error::closed()));
        Poll::Ready(match event {
            GroupEvent::Assigned { partitions, assignment } => {
                self.has_joined = true;
                MembershipEvent::Assigned(partitions, assignment)
            }
            GroupEvent::Revoke { partitions, guard, .. } => {
                self.revoking = Some((partitions.clone(), guard));
                MembershipEvent::Revoking(partitions)
            }
            GroupEvent::Lost(partitions) => {
                self.has_joined = false;
                MembershipEvent::Lost(partitions)
            }
            GroupEvent::Failed(error) => MembershipEvent::Failed(error),
        })
    }
}

/// Leaves the group once `max.poll.interval.ms` has passed without a poll.
async fn run_watchdog(member: Member, last_poll: LastPollTime, interval: Duration) {
    loop {
        let deadline = {
            let mut latest = last_poll.lock();
            latest.take_if(|latest| *latest + interval <= Instant::now());
            latest.map(|latest| latest + interval)
        };
        let Some(deadline) = deadline else { break };
        sleep_until(deadline).await;
    }
    tracing::warn!(
        "no poll within max.poll.interval.ms ({interval:?}), so this consumer leaves its group until the next one; \
         raise that setting or lower max.poll.records"
    );
    // The member logs a failure to leave.
    let _ = member.leave().await;
}
