//! A member's lease on its partitions, and the deadlines for draining them.

use std::time::{Duration, Instant};

/// The maximum time reserved after a drain for its commit and the rejoin.
const MAX_MARGIN: Duration = Duration::from_secs(10);

/// The timeouts of a group member.
#[derive(Clone, Copy, Debug)]
pub struct GroupTimeouts {
    /// The session timeout that the coordinator applies.
    pub session: Duration,
    /// `max.poll.interval.ms`: how long a rebalance waits for this member.
    pub rebalance: Duration,
    /// `heartbeat.interval.ms`.
    pub heartbeat: Duration,
}

/// The deadlines of a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DrainWindow {
    /// The deadline that is reported to the user.
    pub deadline: Instant,
    /// When the partitions are released even if the drain is unfinished, just before the coordinator would evict the
    /// member.
    pub hard_deadline: Instant,
}

/// The two deadlines of a lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseDeadlines {
    /// After this time the member starts no work, since another process may own its partitions.
    pub work: Instant,
    /// After this time the member's partitions are lost. Until then, a confirmed heartbeat lets work resume.
    pub ownership: Instant,
}

/// A member's conservative estimate of its session timers at the coordinator.
///
/// Every time is the send time of a request. The coordinator's timers start later, so the local ones expire first.
#[derive(Debug)]
pub struct Session {
    timeouts: GroupTimeouts,
    /// Set if the member may be replaced sooner than its session timeout after a confirmation.
    pause_timeout: Option<Duration>,
    confirmed_at: Option<Instant>,
    /// The latest time at which no rebalance is known to have been waiting for this member.
    last_stable_at: Option<Instant>,
}

impl Session {
    /// Returns an inactive session. The first confirmation starts it.
    pub fn new(timeouts: GroupTimeouts) -> Self {
        Self { timeouts, pause_timeout: None, confirmed_at: None, last_stable_at: None }
    }

    /// Replaces the session timeout, which under KIP-848 only the broker knows.
    pub fn set_session_timeout(&mut self, timeout: Duration) {
        self.timeouts.session = timeout;
    }

    /// Sets for how long after a confirmation the member may start work, if that is less than the lease's length.
    pub fn set_pause_timeout(&mut self, timeout: Option<Duration>) {
        self.pause_timeout = timeout;
    }

    /// For how long after a confirmation the member may start work.
    pub fn get_pause_timeout(&self) -> Duration {
        self.pause_timeout.unwrap_or(Duration::MAX).min(self.get_lease_duration())
    }

    /// Discards the confirmations after `at`: they may have come from a coordinator that was already replaced.
    pub fn revoke_confirmations_after(&mut self, at: Instant) {
        self.confirmed_at = self.confirmed_at.map(|confirmed_at| confirmed_at.min(at));
        self.last_stable_at = self.last_stable_at.map(|last_stable_at| last_stable_at.min(at));
    }

    /// Returns the lease's deadlines, or `None` outside a session. With `is_rebalancing`, they are capped at the
    /// [eviction time](Self::get_eviction_time), which no heartbeat postpones.
    pub fn get_deadlines(&self, is_rebalancing: bool) -> Option<LeaseDeadlines> {
        let mut ownership = self.get_expiry()?;
        if is_rebalancing && let Some(eviction) = self.get_eviction_time() {
            ownership = ownership.min(eviction);
        }
        Some(LeaseDeadlines { work: ownership.min(self.confirmed_at? + self.get_pause_timeout()), ownership })
    }

    /// Records that the coordinator accepted a request sent at `sent_at`.
    pub fn confirm(&mut self, sent_at: Instant) {
        self.confirmed_at = self.confirmed_at.max(Some(sent_at));
    }

    /// Records that no rebalance was waiting for this member at `at`.
    pub fn record_stable_time(&mut self, at: Instant) {
        self.last_stable_at = self.last_stable_at.max(Some(at));
    }

    /// Ends the session. The next confirmation begins a new one.
    pub fn end(&mut self) {
        self.confirmed_at = None;
        self.last_stable_at = None;
    }

    /// The time for which one confirmation extends the lease.
    ///
    /// A rebalance evicts an unresponsive member after its rebalance timeout, even if its session has not expired.
    pub fn get_lease_duration(&self) -> Duration {
        self.timeouts.session.min(self.timeouts.rebalance.max(self.timeouts.heartbeat * 3))
    }

    /// When ownership expires without another confirmation. `None` outside a session.
    pub fn get_expiry(&self) -> Option<Instant> {
        self.confirmed_at.map(|sent_at| sent_at + self.get_lease_duration())
    }

    /// The earliest time at which a rebalance in progress could complete without this member.
    pub fn get_eviction_time(&self) -> Option<Instant> {
        self.last_stable_at.map(|last_stable_at| last_stable_at + self.timeouts.rebalance)
    }

    /// When a member whose join has not completed must start to drain, in order to finish before its eviction.
    ///
    /// A heartbeat response does not show whether the JoinGroup request has reached the coordinator.
    pub fn get_early_revoke_time(&self) -> Option<Instant> {
        self.get_eviction_time().map(|eviction| eviction - 2 * self.get_margin())
    }

    fn get_margin(&self) -> Duration {
        MAX_MARGIN.min(self.timeouts.rebalance / 5)
    }

    /// Returns the deadlines of a drain that starts at `now`. The coordinator's rebalance timer may have started as
    /// early as `last_stable_at`.
    pub fn get_drain_window(&self, now: Instant) -> DrainWindow {
        let (eviction, margin) = (self.get_eviction_time().unwrap_or(now + self.timeouts.rebalance), self.get_margin());
        DrainWindow { deadline: now.max(eviction - margin), hard_deadline: now.max(eviction - margin / 4) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn make_session(session: u64, rebalance: u64) -> Session {
        Session::new(GroupTimeouts { session: seconds(session), rebalance: seconds(rebalance), heartbeat: seconds(1) })
    }

    #[test]
    fn lease_starts_at_the_latest_confirmed_send_time() {
        let (start, mut session) = (Instant::now(), make_session(45, 300));
        assert_eq!(session.get_expiry(), None);
        session.confirm(start + seconds(2));
        session.confirm(start);
        assert_eq!(session.get_expiry(), Some(start + seconds(47)));
        session.end();
        assert_eq!(session.get_expiry(), None);
    }

    #[test]
    fn pause_timeout_shortens_the_work_deadline_only() {
        let (start, mut session) = (Instant::now(), make_session(45, 300));
        session.set_pause_timeout(Some(seconds(5)));
        session.confirm(start);
        let expected = LeaseDeadlines { work: start + seconds(5), ownership: start + seconds(45) };
        assert_eq!(session.get_deadlines(false), Some(expected));
    }

    #[test]
    fn confirmations_of_a_replaced_coordinator_do_not_count() {
        let (start, mut session) = (Instant::now(), make_session(45, 300));
        session.confirm(start + seconds(10));
        session.revoke_confirmations_after(start);
        assert_eq!(session.get_expiry(), Some(start + seconds(45)));
    }

    #[test]
    fn short_rebalance_timeout_shortens_the_lease() {
        assert_eq!(make_session(45, 10).get_lease_duration(), seconds(10));
        assert_eq!(make_session(45, 1).get_lease_duration(), seconds(3));
    }

    #[test]
    fn drain_ends_before_an_undetected_rebalance_could_evict_the_member() {
        let (start, mut session) = (Instant::now(), make_session(45, 300));
        session.record_stable_time(start);
        let window = session.get_drain_window(start + seconds(30));
        assert_eq!(window.deadline, start + seconds(290));
        assert!(window.deadline < window.hard_deadline && window.hard_deadline < start + seconds(300));
    }
}
