//! Limits how fast records start: by the user's rate, by the probe interval of an open circuit breaker, and after many
//! permanent failures.

use std::time::{Duration, Instant};

use super::breaker::Breaker;
use crate::retry::MAX_WAIT;

const PROBE_INTERVAL: Duration = Duration::from_millis(250);
const FLOODED_STARTS_PER_SECOND: f64 = 10.0;
/// A bucket holds the tokens of this duration, which compensates for late timers without allowing a large burst.
const BURST_DURATION: Duration = Duration::from_millis(20);

#[derive(Debug, Default)]
pub(super) struct Throttle {
    rate: Option<TokenBucket>,
    flood_rate: Option<TokenBucket>,
    next_probe_at: Option<Instant>,
    has_read_for_probe: bool,
}

impl Throttle {
    pub(super) fn set_rate(&mut self, per_second: Option<f64>, now: Instant) {
        if self.rate.as_ref().map(|bucket| bucket.per_second) != per_second {
            self.rate = per_second.map(|per_second| TokenBucket::new(per_second, now));
        }
    }

    #[inline]
    pub(super) fn is_limiting(&self, breaker: &Breaker) -> bool {
        self.rate.is_some() || self.flood_rate.is_some() || breaker.is_open() || breaker.is_flooded()
    }

    /// How many of `requested_count` records may start at `now`.
    pub(super) fn count_permitted(&mut self, breaker: &Breaker, now: Instant, requested_count: usize) -> usize {
        if breaker.is_flooded() != self.flood_rate.is_some() {
            self.flood_rate = breaker.is_flooded().then(|| TokenBucket::new(FLOODED_STARTS_PER_SECOND, now));
        }
        self.next_probe_at.take_if(|due| *due <= now);
        let mut count = requested_count;
        if breaker.is_open() {
            count = count.min(usize::from(self.next_probe_at.is_none()));
        }
        for bucket in self.iter_buckets() {
            count = count.min(bucket.refill(now));
        }
        count
    }

    pub(super) fn record_starts(&mut self, breaker: &Breaker, now: Instant, count: usize) {
        for bucket in self.iter_buckets() {
            bucket.tokens -= count as f64;
        }
        if count > 0 && breaker.is_open() {
            self.delay_next_probe(now);
        }
    }

    /// Returns the tokens of `count` records that were dispatched and did not start.
    pub(super) fn refund_starts(&mut self, count: usize) {
        for bucket in self.iter_buckets() {
            bucket.tokens += count as f64;
        }
    }

    pub(super) fn delay_next_probe(&mut self, now: Instant) {
        self.next_probe_at = Some(now + PROBE_INTERVAL);
        self.has_read_for_probe = false;
    }

    /// Lets the first probe of the next outage start at once.
    pub(super) fn end_probing(&mut self) {
        self.next_probe_at = None;
    }

    /// Returns true once before each probe. Reading ahead lets probes get past a long range of bad records.
    pub(super) fn take_probe_read(&mut self, breaker: &Breaker) -> bool {
        if !breaker.is_open() || self.has_read_for_probe {
            return false;
        }
        self.has_read_for_probe = true;
        true
    }

    /// When the next record may start, if none could at the last dispatch.
    #[inline]
    pub(super) fn get_next_start(&self, breaker: &Breaker) -> Option<Instant> {
        let rate = self.rate.as_ref().and_then(TokenBucket::get_next_token_time);
        let flood_rate = self.flood_rate.as_ref().filter(|_| breaker.is_flooded());
        rate.max(flood_rate.and_then(TokenBucket::get_next_token_time)).max(self.next_probe_at)
    }

    fn iter_buckets(&mut self) -> impl Iterator<Item = &mut TokenBucket> {
        self.rate.iter_mut().chain(&mut self.flood_rate)
    }
}

#[derive(Debug)]
struct TokenBucket {
    per_second: f64,
    tokens: f64,
    refilled_at: Instant,
}

impl TokenBucket {
    fn new(per_second: f64, now: Instant) -> Self {
        Self { per_second, tokens: 1.0, refilled_at: now }
    }

    /// Adds the tokens earned until `now`, and returns the number of whole tokens.
    fn refill(&mut self, now: Instant) -> usize {
        let earned = now.saturating_duration_since(self.refilled_at).as_secs_f64() * self.per_second;
        self.tokens = (self.tokens + earned).min(1.0 + BURST_DURATION.as_secs_f64() * self.per_second);
        self.refilled_at = self.refilled_at.max(now);
        self.tokens as usize
    }

    /// When the bucket has a whole token, if it had none at the last refill.
    fn get_next_token_time(&self) -> Option<Instant> {
        if self.tokens >= 1.0 {
            return None;
        }
        let seconds = ((1.0 - self.tokens) / self.per_second).min(MAX_WAIT.as_secs_f64());
        // Rounding down would wake the caller just before the token is whole.
        Some(self.refilled_at + Duration::from_secs_f64(seconds) + Duration::from_micros(1))
    }
}
