//! A member's lifecycle from join to leave, for both protocols.

use std::time::Duration;

use kafka_protocol::ResponseError;
use tracing::{debug, warn};

use super::coordinator_connection::get_response_error;
use super::member_state::{ExitReason, MemberState};
use crate::{Error, ErrorKind, Result};

/// LeaveGroup only saves the group one session timeout, so it is not retried for long.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

/// The member's side of a group protocol.
pub(super) trait Protocol: Send + Sized {
    /// Joins the group and maintains the membership. An error is fatal.
    fn run(&mut self, state: &mut MemberState) -> impl Future<Output = Result<ExitReason>> + Send;

    /// Makes one attempt to leave the group.
    fn leave_group(&mut self, state: &mut MemberState) -> impl Future<Output = Result<()>> + Send;

    /// The member's task: it runs the protocol, and then leaves the group.
    fn run_task(mut self, mut state: MemberState) -> impl Future<Output = ()> + Send {
        async move {
            let mut reply = None;
            match self.run(&mut state).await {
                Ok(ExitReason::HandlesDropped) => return,
                Ok(ExitReason::LeaveRequested(sender)) => reply = Some(sender),
                Ok(ExitReason::Drained) => {}
                Err(error) => state.fail(error),
            }
            state.release_all_partitions();
            let result = leave_with_retries(&mut self, &mut state).await;
            drop(self);
            debug!("stopped heartbeats");
            if reply.is_none() {
                reply = state.wait_for_leave_request().await;
            }
            if let Some(reply) = reply {
                // The caller may have timed out.
                let _ = reply.send(result);
            }
        }
    }
}

async fn leave_with_retries(protocol: &mut impl Protocol, state: &mut MemberState) -> Result<()> {
    let mut backoff = state.client.create_backoff();
    let attempts = async {
        loop {
            match protocol.leave_group(state).await {
                Err(error) if get_response_error(&error) == Some(ResponseError::UnknownMemberId) => return Ok(()),
                Err(error) if error.is_retriable() => backoff.wait().await,
                result => return result,
            }
        }
    };
    let result = tokio::time::timeout(LEAVE_TIMEOUT, attempts).await.unwrap_or_else(|_| {
        Err(Error::new(
            ErrorKind::TimedOut,
            format!("could not reach the coordinator to leave group {}", state.settings.id),
        ))
    });
    match (&result, &state.settings.instance_id) {
        (Ok(()), None) => debug!("left the group"),
        (Ok(()), Some(instance)) => debug!(instance, "stopped; a static member leaves only during a rebalance"),
        (Err(error), _) => warn!("{error}; its partitions are reassigned after the session timeout"),
    }
    result
}
