//! Counts consecutive stalls per broker and API, over all of a client's connections.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::request::InFlightRequest;
use crate::Address;

/// How often in a row each API has stalled at each address. Each stall doubles the timeout, so that a request which is
/// merely slow gets through.
#[derive(Default)]
pub(super) struct StallCounts(Mutex<BTreeMap<Address, BTreeMap<&'static str, StallCount>>>);

struct StallCount {
    count: u32,
    last_stalled_at: Instant,
}

impl StallCounts {
    pub(super) fn get_count(&self, address: &Address, api_name: &str) -> u32 {
        self.0.lock().get(address).and_then(|counts| counts.get(api_name)).map_or(0, |stalls| stalls.count)
    }

    pub(super) fn set_count(&self, address: &Address, api_name: &'static str, count: u32) {
        let stalls = StallCount { count, last_stalled_at: Instant::now() };
        self.0.lock().entry(address.clone()).or_default().insert(api_name, stalls);
    }

    /// Resets the count if `request` got its response within the initial stall timeout, and `reset_delay` has passed.
    pub(super) fn record_response(&self, address: &Address, request: &InFlightRequest) {
        let Some(policy) = request.stall_policy else { return };
        if let Some(counts) = self.0.lock().get_mut(address)
            && let Some(stalls) = counts.get(request.api_name)
            && stalls.last_stalled_at.elapsed() >= policy.reset_delay
            && request.sent_at.elapsed() < request.wait + policy.initial_timeout
        {
            counts.remove(request.api_name);
        }
    }
}
