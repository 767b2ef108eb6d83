//! Warnings about brokers that are unreachable, slow or throttling. Callers retry for up to a minute before they return an
//! error, so these lines are how a user learns the address and the cause early.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::log_limiter::LogLimiter;
use crate::{Address, Error};

/// Connection attempts must fail for this long before they are logged.
const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(1);
/// An address that has not been tried for this long is forgotten.
const OUTAGE_EXPIRY: Duration = Duration::from_secs(300);

#[derive(Default)]
pub(super) struct ConnectionLog {
    outages: Mutex<BTreeMap<Address, Outage>>,
    overdue_limiters: Mutex<BTreeMap<Address, LogLimiter>>,
    throttle_limiter: Mutex<LogLimiter>,
}

struct Outage {
    started_at: Instant,
    last_failed_at: Instant,
    limiter: LogLimiter,
}

impl ConnectionLog {
    /// Reports a connection attempt that began at `started_at`, and has failed or is still pending.
    pub(super) fn report_connect_failure(&self, address: &Address, started_at: Instant, error: &Error) {
        let now = Instant::now();
        let mut outages = self.outages.lock();
        outages.retain(|_, outage| now < outage.last_failed_at + OUTAGE_EXPIRY);
        let outage = outages.entry(address.clone()).or_insert_with(|| Outage {
            started_at,
            last_failed_at: now,
            limiter: LogLimiter::default(),
        });
        outage.last_failed_at = now;
        if now < outage.started_at + FAILURE_GRACE_PERIOD {
            return;
        }
        if let Some(unlogged) = outage.limiter.try_acquire(now) {
            drop(outages);
            tracing::warn!(unlogged = (unlogged > 0).then_some(unlogged), "{error}");
        }
    }

    pub(super) fn report_connect_success(&self, address: &Address) {
        let outage = self.outages.lock().remove(address);
        if outage.is_some_and(|mut outage| outage.limiter.reset()) {
            tracing::info!("connected to Kafka at {address}");
        }
    }

    pub(super) fn report_overdue_response(&self, address: &Address, message: impl Display) {
        let Some(unlogged) =
            self.overdue_limiters.lock().entry(address.clone()).or_default().try_acquire(Instant::now())
        else {
            return;
        };
        tracing::warn!(unlogged = (unlogged > 0).then_some(unlogged), "{message}");
    }

    pub(super) fn report_throttle(&self, address: &Address, api_name: &str, throttle_time: Duration) {
        let Some(unlogged) = self.throttle_limiter.lock().try_acquire(Instant::now()) else { return };
        tracing::warn!(
            unlogged = (unlogged > 0).then_some(unlogged),
            "the broker at {address} throttled {api_name} for {throttle_time:?}; this user or client.id exceeds its quota"
        );
    }
}
