//! The handle to a group member.

use std::fmt;

use keylane_core::TopicPartition;
use tokio::sync::{mpsc, oneshot, watch};
use tracing::Instrument;

use super::classic::ClassicProtocol;
use super::consumer_protocol::ConsumerProtocol;
use super::event::GroupEvent;
use super::lifecycle::Protocol;
use super::member_snapshot::MemberSnapshot;
use super::member_state::{Command, MemberState};
use super::{Commit, Lease, Offsets, StartPosition, Subscription};
use crate::{Client, GroupProtocol, GroupSettings, Lookup, OffsetReset, Result};

/// One member of a consumer group.
///
/// It sends heartbeats and rejoins in background tasks, and retries through outages. Dropping every handle ends those
/// tasks without a LeaveGroup request, as a crash would.
#[derive(Clone)]
pub struct Member {
    commands: mpsc::UnboundedSender<Command>,
    offsets: Offsets,
    lease: Lease,
    reset: OffsetReset,
}

impl Member {
    /// Starts joining the group `settings.id`. A permanent error arrives as [`GroupEvent::Failed`].
    pub fn join(
        client: &Client,
        settings: GroupSettings,
        subscription: Subscription,
    ) -> (Self, mpsc::UnboundedReceiver<GroupEvent>) {
        let (commands, command_receiver) = mpsc::unbounded_channel();
        let (events, receiver) = mpsc::unbounded_channel();
        let (snapshot, watched) = watch::channel(MemberSnapshot::new(&settings));
        let lease = watched.borrow().lease.clone();
        let offsets = Offsets::for_member(client, &settings.id, watched);
        let member = Self { commands, offsets: offsets.clone(), lease, reset: settings.auto_offset_reset };
        // An error-level span is enabled at every log level, so every line names the group.
        let span = tracing::error_span!("member", group = settings.id);
        match MemberState::new(offsets, settings, subscription, command_receiver, events.clone(), snapshot) {
            Ok(state) if state.settings.protocol == GroupProtocol::Consumer => {
                client.spawn(ConsumerProtocol::new(&state).run_task(state).instrument(span));
            }
            Ok(state) => {
                client.spawn(ClassicProtocol::new(&state).run_task(state).instrument(span));
            }
            Err(error) => {
                // `receiver` is still alive, so this cannot fail.
                let _ = events.send(GroupEvent::Failed(error));
            }
        }
        (member, receiver)
    }

    /// The member's lease. Check it before starting a record.
    pub fn lease(&self) -> Lease {
        self.lease.clone()
    }

    /// Commits, with one result for each commit. See [`Offsets::commit`].
    ///
    /// A commit whose assignment has ended fails with `ErrorKind::NotOwner`. One that races with a rebalance is resent
    /// under the new generation, if the member has kept the partition.
    pub fn commit(&self, commits: Vec<Commit>) -> impl Future<Output = Vec<Result<()>>> + Send + use<> {
        self.offsets.commit(commits)
    }

    /// Looks up the start positions of newly assigned `partitions`. See [`Offsets::find_start_positions`].
    pub fn find_start_positions<'a>(&'a self, partitions: &'a [TopicPartition]) -> Lookup<'a, StartPosition> {
        Lookup::new(move |policy| async move {
            // The last commit of an earlier assignment may still be in flight.
            self.offsets.flush_commits(Some(partitions)).await;
            self.offsets.find_start_positions(partitions, self.reset).run(policy).await
        })
    }

    /// The group's offsets, for lookups.
    pub fn offsets(&self) -> &Offsets {
        &self.offsets
    }

    /// Accepts no new partitions from now on. Heartbeats, commits and revocations continue until
    /// [`leave`](Self::leave).
    pub fn begin_stop(&self) {
        // A member that has ended accepts no partitions either.
        let _ = self.commands.send(Command::Stop);
    }

    /// Releases the partitions, leaves the group and stops heartbeats. Commit first.
    ///
    /// A static member stays in the group for the session timeout instead of leaving. An error means that the
    /// coordinator was not notified, and reassigns the partitions only after that timeout.
    pub async fn leave(&self) -> Result<()> {
        let (reply, result) = oneshot::channel();
        let _ = self.commands.send(Command::Leave(reply));
        result.await.unwrap_or(Ok(()))
    }
}

impl fmt::Debug for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Member").field("offsets", &self.offsets).finish_non_exhaustive()
    }
}
