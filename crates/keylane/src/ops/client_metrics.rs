//! Exports the counters of each listener's Kafka client.

use std::fmt;

use keylane_client::{ClientMetrics, LatencyHistogram};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use crate::control::Control;
use crate::status::Status;

/// The client metrics of every running listener at one moment.
#[derive(Debug)]
pub(super) struct ClientCollector(Vec<ListenerClient>);

#[derive(Debug)]
struct ListenerClient {
    name: String,
    group: String,
    metrics: ClientMetrics,
}

impl ClientCollector {
    pub(super) fn new(control: &Control, status: &Status) -> Self {
        let clients = status.listeners.iter().filter_map(|listener| {
            let metrics = control.listener(&listener.name)?.get_running_listener().ok()?.client().metrics();
            Some(ListenerClient { name: listener.name.clone(), group: listener.group.clone(), metrics })
        });
        Self(clients.collect())
    }

    /// Encodes a counter with two series per listener, which differ in `label`.
    fn encode_counter_pair(
        &self,
        encoder: &mut DescriptorEncoder,
        name: &str,
        help: &str,
        label: &str,
        get_series: fn(&ClientMetrics) -> [(&'static str, u64); 2],
    ) -> fmt::Result {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Counter)?;
        for client in &self.0 {
            for (label_value, count) in get_series(&client.metrics) {
                let labels = client.make_labels(Some((label, label_value)));
                family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&count, None)?;
            }
        }
        Ok(())
    }

    fn encode_connections(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Open connections to Kafka.";
        let mut family = encoder.encode_descriptor("kafka_connections", help, None, MetricType::Gauge)?;
        for client in &self.0 {
            family.encode_family(&client.make_labels(None))?.encode_gauge(&client.metrics.open_connections)?;
        }
        Ok(())
    }

    fn encode_throttle_time(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Throttle time that brokers imposed for exceeded quotas.";
        let mut family = encoder.encode_descriptor("kafka_throttle_seconds", help, None, MetricType::Counter)?;
        for client in &self.0 {
            let seconds = client.metrics.throttle_time.as_secs_f64();
            family.encode_family(&client.make_labels(None))?.encode_counter::<NoLabelSet, _, u64>(&seconds, None)?;
        }
        Ok(())
    }

    fn encode_request_latency(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let help = "Time from writing a request to reading its response.";
        let mut family = encoder.encode_descriptor("kafka_request_seconds", help, None, MetricType::Histogram)?;
        for client in &self.0 {
            for (api_name, histogram) in &client.metrics.request_latency {
                // The encoder writes `f64::MAX` as `+Inf`.
                let bounds = LatencyHistogram::BOUNDS_SECONDS.map(|bound| bound.min(f64::MAX));
                let buckets: Vec<_> = bounds.into_iter().zip(histogram.counts).collect();
                let (sum, count) = (histogram.sum.as_secs_f64(), histogram.counts.iter().sum());
                let labels = client.make_labels(Some(("api", api_name)));
                family.encode_family(&labels)?.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)?;
            }
        }
        Ok(())
    }
}

impl ListenerClient {
    fn make_labels<'a>(&'a self, extra: Option<(&'a str, &'a str)>) -> Vec<(&'a str, &'a str)> {
        let mut labels = vec![("listener", self.name.as_str()), ("group", self.group.as_str())];
        labels.extend(extra);
        labels
    }
}

impl Collector for ClientCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let encoder = &mut encoder;
        self.encode_request_latency(encoder)?;
        self.encode_counter_pair(encoder, "kafka_bytes", "Size of requests and responses.", "direction", |metrics| {
            [("sent", metrics.sent_bytes), ("received", metrics.received_bytes)]
        })?;
        self.encode_throttle_time(encoder)?;
        self.encode_connections(encoder)?;
        self.encode_counter_pair(encoder, "kafka_connects", "Connection attempts, by outcome.", "outcome", |metrics| {
            [("succeeded", metrics.successful_connects), ("failed", metrics.failed_connects)]
        })
    }
}
