//! Encodes a status snapshot in Prometheus' text format. It has no counters of its own, so only a scrape has a cost.

use std::fmt;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::api_error::ApiError;
use super::client_metrics::ClientCollector;
use super::settings::Ops;
use crate::report::Counts;
use crate::status::{Histogram, ListenerStatus, PartitionStatus, Status};

/// The label that splits a metric, if it has one, and the value.
type Sample<'a> = (Option<(&'static str, &'static str)>, Value<'a>);

enum Value<'a> {
    Counter(u64),
    Gauge(f64),
    Histogram(&'a Histogram),
}

/// A metric's name without `keylane_` and `_total`, its help text, and how to read it.
struct Metric<T>(&'static str, &'static str, fn(&T) -> Vec<Sample<'_>>);

const PROCESS_METRICS: &[Metric<()>] =
    &[Metric("dropped_log_lines", "Log lines dropped because the log's destination was blocked or too slow.", |()| {
        vec![(None, Value::Counter(keylane_log::get_dropped_count()))]
    })];

const LISTENER_METRICS: &[Metric<ListenerStatus>] = &[
    Metric("records", "Records by outcome. A retry counts each time.", |listener| {
        let Counts { handled, retried, dead_lettered, skipped, filtered, unmatched, deduplicated } = listener.counts;
        let outcomes = [
            ("handled", handled),
            ("retried", retried),
            ("dead_lettered", dead_lettered),
            ("skipped", skipped),
            ("filtered", filtered),
            ("unmatched", unmatched),
            ("deduplicated", deduplicated),
        ];
        split_by_label("outcome", outcomes, Value::Counter)
    }),
    Metric("handler_seconds", "Duration of handler calls, sampled.", |listener| {
        vec![(None, Value::Histogram(&listener.handler_time))]
    }),
    Metric("record_age_seconds", "Age of records at the start of their call, sampled.", |listener| {
        vec![(None, Value::Histogram(&listener.record_age))]
    }),
    Metric("commits", "Commits of a partition, by outcome.", |listener| {
        split_by_label("outcome", [("stored", listener.commits), ("failed", listener.failed_commits)], Value::Counter)
    }),
    Metric("rebalances", "Rebalances that were completed.", |listener| {
        vec![(None, Value::Counter(listener.rebalances))]
    }),
    Metric("buffer_bytes", "Memory in fetch buffers and in lanes. A record can be in both.", |listener| {
        split_by_label("place", [("fetch", listener.buffer_bytes), ("lanes", listener.lane_bytes)], to_gauge_value)
    }),
    Metric("members", "Group members, by whether the coordinator has confirmed their session.", |listener| {
        let (all, connected) = (listener.members, listener.connected_members);
        split_by_label("state", [("connected", connected), ("disconnected", all - connected)], to_gauge_value)
    }),
    Metric("partitions", "Partitions that are assigned.", |listener| make_gauge(listener.partitions.len() as f64)),
    Metric("concurrency", "The concurrency limit.", |listener| make_gauge(listener.concurrency as f64)),
    Metric("breaker_open", "1 while the circuit breaker is open.", |listener| make_gauge(listener.is_probing)),
    Metric("flooded", "1 while the listener is throttled after consecutive permanent failures.", |listener| {
        make_gauge(listener.is_flooded)
    }),
    Metric("blocked_seconds", "How long a worker or the control plane has been unresponsive.", |listener| {
        make_gauge(listener.blocked_ms as f64 / 1000.0)
    }),
];

const PARTITION_METRICS: &[Metric<PartitionStatus>] = &[
    Metric(
        "lag_records",
        "From the committed offset to the end. With a held lane, it includes finished records.",
        |partition| make_gauge(partition.lag as f64),
    ),
    Metric("unfinished_records", "Records that are not finished.", |partition| make_gauge(partition.unfinished as f64)),
    Metric("committed_offset", "The last offset that was committed.", |partition| {
        make_gauge(partition.committed as f64)
    }),
    Metric("lanes", "Lanes with unfinished records.", |partition| {
        split_by_label(
            "state",
            [("running", partition.running_lanes), ("waiting", partition.waiting_lanes)],
            to_gauge_value,
        )
    }),
    Metric("parked_lanes", "Lanes whose waiting records were evicted from memory.", |partition| {
        make_gauge(partition.parked_lanes as f64)
    }),
    Metric("held_lanes", "Lanes without attempts left, among the 20 oldest that have failed.", |partition| {
        make_gauge(partition.stuck.iter().filter(|record| record.is_held).count() as f64)
    }),
    Metric("stalled", "1 while backpressure stops the partition from admitting records.", |partition| {
        make_gauge(partition.stall.is_some())
    }),
    Metric("paused", "1 while the partition or its listener is paused.", |partition| make_gauge(partition.is_paused)),
];

fn make_gauge(value: impl Into<f64>) -> Vec<Sample<'static>> {
    vec![(None, Value::Gauge(value.into()))]
}

fn to_gauge_value(value: usize) -> Value<'static> {
    Value::Gauge(value as f64)
}

fn split_by_label<T, const N: usize>(
    label: &'static str,
    parts: [(&'static str, T); N],
    to_value: fn(T) -> Value<'static>,
) -> Vec<Sample<'static>> {
    parts.map(|(name, value)| (Some((label, name)), to_value(value))).into()
}

pub(super) async fn get_metrics(State(ops): State<Arc<Ops>>) -> Result<impl IntoResponse, ApiError> {
    let (mut registry, mut text) = (Registry::with_prefix("keylane"), String::new());
    let status = ops.control.status();
    let client_collector = ClientCollector::new(&ops.control, &status);
    registry.register_collector(Box::new(StatusCollector(status)));
    registry.register_collector(Box::new(client_collector));
    prometheus_text::encode(&mut text, &registry)
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

#[derive(Debug)]
struct StatusCollector(Status);

type Labels<'a> = Vec<(&'a str, String)>;

impl Collector for StatusCollector {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (mut listeners, mut partitions) = (Vec::new(), Vec::new());
        for listener in &self.0.listeners {
            let labels = vec![("listener", listener.name.clone()), ("group", listener.group.clone())];
            for partition in &listener.partitions {
                let partition_labels =
                    [("topic", partition.topic.clone()), ("partition", partition.partition.to_string())];
                partitions.push(([&labels[..], &partition_labels].concat(), partition));
            }
            listeners.push((labels, listener));
        }
        for metric in PROCESS_METRICS {
            metric.encode(&mut encoder, &[(Labels::new(), &())])?;
        }
        for metric in LISTENER_METRICS {
            metric.encode(&mut encoder, &listeners)?;
        }
        for metric in PARTITION_METRICS {
            metric.encode(&mut encoder, &partitions)?;
        }
        Ok(())
    }
}

impl<T> Metric<T> {
    fn encode(&self, encoder: &mut DescriptorEncoder, subjects: &[(Labels<'_>, &T)]) -> fmt::Result {
        let Self(name, help, read) = self;
        let samples =
            subjects.iter().flat_map(|(labels, subject)| read(subject).into_iter().map(move |sample| (labels, sample)));
        let mut samples = samples.peekable();
        let Some((_, (_, first))) = samples.peek() else { return Ok(()) };
        let mut family = encoder.encode_descriptor(name, help, None, first.get_type())?;
        for (labels, (extra, value)) in samples {
            let labels: Vec<_> = labels.iter().map(|(name, value)| (*name, value.as_str())).chain(extra).collect();
            value.encode(family.encode_family(&labels)?)?;
        }
        Ok(())
    }
}

impl Value<'_> {
    fn get_type(&self) -> MetricType {
        match self {
            Self::Counter(_) => MetricType::Counter,
            Self::Gauge(_) => MetricType::Gauge,
            Self::Histogram(_) => MetricType::Histogram,
        }
    }

    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        match self {
            Self::Counter(value) => encoder.encode_counter::<NoLabelSet, _, u64>(value, None),
            Self::Gauge(value) => encoder.encode_gauge(value),
            Self::Histogram(Histogram { counts, sum_seconds }) => {
                let buckets: Vec<_> = Histogram::BOUNDS_SECONDS.into_iter().zip(*counts).collect();
                encoder.encode_histogram::<NoLabelSet>(*sum_seconds, counts.iter().sum(), &buckets, None)
            }
        }
    }
}
