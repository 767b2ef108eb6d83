//! The `App` builder: listeners with their handlers, their shared state, and the shutdown settings.

mod connect;
mod plan;
mod run;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use keylane_client::Settings;
use keylane_core::TopicPartition;
use tracing::Span;

use crate::call_result::NextStep;
use crate::control::{Control, ListenerControl};
use crate::failure::Failure;
use crate::handler::{AnyHandler, Call, IntoHandler, State, Wrapper};
use crate::hooks::{Hooks, PartitionEvent};
use crate::listener::Listener;
use crate::record::RawRecord;
use crate::span::{run_in_span, select_shared_context};
use crate::stop::Drain;
use crate::trace_context::TraceContext;

pub(crate) const DEFAULT_BUFFER_BYTES: usize = 64 << 20;
pub(crate) const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(25);

/// Listeners that run and stop together. Invalid settings are reported by [`run`](Self::run).
#[must_use = "an app does nothing until it is run"]
pub struct App<S> {
    group: String,
    state: S,
    listeners: Vec<(Listener, AnyHandler<S>, ListenerControl)>,
    settings: Settings,
    kafka_overrides: Vec<(String, String)>,
    buffer_bytes: usize,
    shutdown_timeout: Duration,
    drain: Drain,
    waits_for_kafka: bool,
    wrappers: Vec<Wrapper<S>>,
    hooks: Hooks,
    control: Control,
}

/// Omits the state and the Kafka settings, which can contain secrets.
impl<S> fmt::Debug for App<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let listeners: Vec<&Listener> = self.listeners.iter().map(|(listener, ..)| listener).collect();
        f.debug_struct("App")
            .field("group", &self.group)
            .field("listeners", &listeners)
            .field("buffer_bytes", &self.buffer_bytes)
            .field("shutdown_timeout", &self.shutdown_timeout)
            .field("drain", &self.drain)
            .finish_non_exhaustive()
    }
}

impl<S: State> App<S> {
    /// Creates an app in the consumer group `group`. Each call gets a clone of `state`; pass `()` for no state.
    pub fn new(group: impl Into<String>, state: S) -> Self {
        Self {
            group: group.into(),
            state,
            listeners: Vec::new(),
            settings: Settings::default(),
            kafka_overrides: Vec::new(),
            buffer_bytes: DEFAULT_BUFFER_BYTES,
            shutdown_timeout: DEFAULT_SHUTDOWN_TIMEOUT,
            drain: Drain::default(),
            waits_for_kafka: false,
            wrappers: Vec::new(),
            hooks: Hooks::default(),
            control: Control::default(),
        }
    }

    /// Adds a listener and its handler.
    pub fn listen(mut self, listener: Listener, handler: impl IntoHandler<S>) -> Self {
        let control = self.control.register_listener(&listener);
        self.listeners.push((listener, handler.into_handler(), control));
        self
    }

    /// Replaces the Kafka settings that all listeners inherit.
    pub fn settings(self, settings: Settings) -> Self {
        Self { settings, ..self }
    }

    /// Sets a Kafka client property for all listeners, such as `session.timeout.ms`.
    pub fn set(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.kafka_overrides.push((name.into(), value.into()));
        self
    }

    /// Sets the memory for fetched records in bytes, which the listeners share equally. The default is 64 MiB.
    pub fn buffer(self, buffer_bytes: usize) -> Self {
        Self { buffer_bytes, ..self }
    }

    /// Sets the time limit of a shutdown, including the final commit and leaving the group. The default is 25 s.
    pub fn shutdown_timeout(self, shutdown_timeout: Duration) -> Self {
        Self { shutdown_timeout, ..self }
    }

    /// Sets which records a graceful shutdown processes before it commits.
    pub fn drain(self, drain: Drain) -> Self {
        Self { drain, ..self }
    }

    /// Retries the connection indefinitely if the cluster is unreachable at startup, instead of failing. Use it with a
    /// readiness probe, so that an outage does not restart the pod.
    pub fn wait_for_kafka(self) -> Self {
        Self { waits_for_kafka: true, ..self }
    }

    /// Runs `wrapper` around every call. It must run the call, and its result is the call's result.
    ///
    /// The wrapper that was added first is the outermost.
    pub fn wrap<Fut>(mut self, wrapper: impl Fn(S, Call) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = Result<(), Failure>> + Send + 'static,
    {
        self.wrappers.push(Wrapper(Arc::new(move |state, call| Box::pin(wrapper(state, call)))));
        self
    }

    /// Runs each call in a `tracing` span, and propagates the record's W3C `traceparent` to what the handler publishes.
    pub fn spans(self) -> Self {
        self.spans_with(select_shared_context)
    }

    /// Like [`spans`](Self::spans), for an exporter that assigns span ids. `link` receives the call's new span and the
    /// contexts of its records, links them, and returns the context to propagate.
    pub fn spans_with(
        self,
        link: impl Fn(&Span, &[TraceContext]) -> Option<TraceContext> + Send + Sync + 'static,
    ) -> Self {
        let mut app = self.wrap(move |_, call| run_in_span(call, &link));
        // The span is outermost, so that it covers the user's wrappers.
        app.wrappers.rotate_right(1);
        app
    }

    /// Calls `hook` after each failure, with the retry decision. It runs on a worker, so it must not block.
    pub fn on_failure(mut self, hook: impl Fn(&RawRecord, &Failure, NextStep) + Send + Sync + 'static) -> Self {
        self.hooks.on_failure.push(Arc::new(hook));
        self
    }

    /// Awaits `hook` for newly assigned partitions, before their first record runs.
    pub fn on_assigned<Fut>(self, hook: impl Fn(S, Vec<TopicPartition>) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = ()> + Send + 'static,
    {
        self.add_partition_hook(PartitionEvent::Assigned, hook)
    }

    /// Awaits `hook` for partitions that a rebalance or a shutdown has drained, before the group reassigns them.
    pub fn on_revoked<Fut>(self, hook: impl Fn(S, Vec<TopicPartition>) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = ()> + Send + 'static,
    {
        self.add_partition_hook(PartitionEvent::Revoked, hook)
    }

    /// Calls `hook` for partitions that were lost without a drain. Another instance may already own them.
    pub fn on_lost<Fut>(self, hook: impl Fn(S, Vec<TopicPartition>) -> Fut + Send + Sync + 'static) -> Self
    where
        Fut: Future<Output = ()> + Send + 'static,
    {
        self.add_partition_hook(PartitionEvent::Lost, hook)
    }

    fn add_partition_hook<Fut>(
        mut self,
        event: PartitionEvent,
        hook: impl Fn(S, Vec<TopicPartition>) -> Fut + Send + Sync + 'static,
    ) -> Self
    where
        Fut: Future<Output = ()> + Send + 'static,
    {
        let state = self.state.clone();
        self.hooks.on_partitions.push((event, Arc::new(move |partitions| Box::pin(hook(state.clone(), partitions)))));
        self
    }

    /// Returns a handle that controls the app while it runs.
    pub fn control(&self) -> Control {
        self.control.clone()
    }
}
