//! The client's counters. They are updated once per request or connection, and never per record.

use std::collections::BTreeMap;
use std::time::Duration;

/// The totals of one [`Client`](crate::Client) and its clones, over all brokers, since it connected.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ClientMetrics {
    /// Connections that are open now.
    pub open_connections: u64,
    /// Connection attempts that succeeded, TLS and SASL included.
    pub successful_connects: u64,
    /// Connection attempts that failed.
    pub failed_connects: u64,
    /// The size of all requests, before TLS.
    pub sent_bytes: u64,
    /// The size of all responses, after TLS.
    pub received_bytes: u64,
    /// The sum of the throttle times that brokers imposed for exceeded quotas.
    pub throttle_time: Duration,
    /// The time from writing a request to reading its response, by API name such as `Produce`. That of `Fetch` and
    /// `JoinGroup` includes the time for which the broker holds the request on purpose.
    pub request_latency: BTreeMap<&'static str, LatencyHistogram>,
}

/// A distribution of request latencies.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct LatencyHistogram {
    /// The number of requests in each bucket of [`BOUNDS_SECONDS`](Self::BOUNDS_SECONDS); not cumulative.
    pub counts: [u64; LatencyHistogram::BOUNDS_SECONDS.len()],
    /// The sum of their latencies.
    pub sum: Duration,
}

impl LatencyHistogram {
    /// The inclusive upper bound of each bucket.
    pub const BOUNDS_SECONDS: [f64; 14] =
        [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, f64::INFINITY];

    pub(crate) fn record_latency(&mut self, latency: Duration) {
        self.counts[Self::BOUNDS_SECONDS.partition_point(|&bound| bound < latency.as_secs_f64())] += 1;
        self.sum += latency;
    }
}
