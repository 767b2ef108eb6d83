//! Tracks how long a connection has been idle.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// A connection that has been idle for this long is probed before its next request.
const PROBE_AFTER_IDLE: Duration = Duration::from_secs(2);

/// Tracks whether a connection is in use.
pub(super) struct Activity(Mutex<ActivityState>);

struct ActivityState {
    in_flight_count: usize,
    last_finished_at: Instant,
}

impl Activity {
    pub(super) fn new() -> Self {
        Self(Mutex::new(ActivityState { in_flight_count: 0, last_finished_at: Instant::now() }))
    }

    pub(super) fn start_request(&self) {
        self.0.lock().in_flight_count += 1;
    }

    pub(super) fn finish_request(&self) {
        let mut state = self.0.lock();
        state.in_flight_count -= 1;
        state.last_finished_at = Instant::now();
    }

    /// Zero while a request is in flight.
    pub(super) fn get_idle_time(&self) -> Duration {
        let state = self.0.lock();
        if state.in_flight_count == 0 { state.last_finished_at.elapsed() } else { Duration::ZERO }
    }

    pub(super) fn needs_probe(&self) -> bool {
        self.get_idle_time() >= PROBE_AFTER_IDLE
    }
}
