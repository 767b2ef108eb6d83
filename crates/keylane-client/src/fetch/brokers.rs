//! The fetcher's brokers: it connects to them, divides the budget between them, and sends their requests.

use std::collections::BTreeMap;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use tokio::time::Instant;

use super::broker_state::{BrokerFetchState, ConnectionStatus, InFlightFetch, ResponseAllocator};
use super::budget::FetchBudget;
use super::cursor_table::CursorTable;
use super::plan::{FetchPlan, plan_fetch, to_byte_count};
use super::pool::BufferPool;
use super::response::ResponseHandler;
use crate::connection::{Connection, RequestOptions};
use crate::protocol::{LAST_FETCH_VERSION_WITH_TOPIC_NAMES, to_millis, to_str_bytes};
use crate::{Client, Error, FetchSettings, Result};

/// A connection attempt or a request has completed.
pub(super) enum BrokerEvent {
    Connected { node: i32, result: Result<Connection> },
    Responded { node: i32, request_id: u64, result: Result<FetchResponse>, frame_bytes: usize },
}

pub(super) struct Brokers {
    client: Client,
    pool: BufferPool,
    settings: FetchSettings,
    /// One for each broker that has a cursor, a request or an open connection.
    states: BTreeMap<i32, BrokerFetchState>,
    pending: FuturesUnordered<BoxFuture<'static, BrokerEvent>>,
    last_request_id: u64,
}

impl Brokers {
    pub(super) fn new(client: Client, pool: BufferPool, settings: FetchSettings) -> Self {
        Self { client, pool, settings, states: BTreeMap::new(), pending: FuturesUnordered::new(), last_request_id: 0 }
    }

    pub(super) fn mark_all_unused(&mut self) {
        for state in self.states.values_mut() {
            state.has_cursors = false;
        }
    }

    /// Records that a cursor fetches from broker `node`.
    pub(super) fn mark_used(&mut self, node: i32) {
        self.states.entry(node).or_default().has_cursors = true;
    }

    pub(super) fn remove_unused(&mut self) {
        self.states.retain(|_, state| state.is_active() || state.has_open_connection());
    }

    /// Abandons a long poll at broker `node` that may last beyond `deadline`.
    pub(super) fn interrupt_long_poll(&mut self, node: i32, deadline: Instant) {
        if let Some(state) = self.states.get_mut(&node) {
            state.interrupt(deadline);
        }
    }

    /// Waits for the next event. Returns `None` if nothing is in flight. Cancel-safe.
    pub(super) async fn wait_for_event(&mut self) -> Option<BrokerEvent> {
        self.pending.next().await
    }

    pub(super) fn handle_event(
        &mut self,
        event: BrokerEvent,
        cursors: &mut CursorTable,
        budget: &mut FetchBudget,
        now: Instant,
    ) {
        let (BrokerEvent::Connected { node, .. } | BrokerEvent::Responded { node, .. }) = event;
        let Some(broker) = self.states.get_mut(&node) else { return };
        let result = match event {
            BrokerEvent::Connected { result, .. } => {
                result.map(|connection| broker.status = ConnectionStatus::Idle(connection))
            }
            BrokerEvent::Responded { request_id, .. } if !broker.is_awaiting(request_id) => {
                return broker.finish_interrupted(request_id);
            }
            BrokerEvent::Responded { result, frame_bytes, .. } => {
                let (client, settings) = (&self.client, &self.settings);
                let mut handler = ResponseHandler { client, settings, node, broker, cursors, budget, now };
                result.and_then(|response| handler.handle_response(response, frame_bytes))
            }
        };
        if let Err(error) = result {
            self.handle_error(node, &error, cursors, now);
        }
    }

    fn handle_error(&mut self, node: i32, error: &Error, cursors: &mut CursorTable, now: Instant) {
        tracing::debug!("fetching from broker {node} failed: {error}");
        if let Some(state) = self.states.get_mut(&node) {
            state.disconnect();
        }
        cursors.handle_broker_error(node, error, now);
    }

    /// Sends a request to each broker that has none in flight, as far as `budget` allows.
    pub(super) fn send_requests(&mut self, cursors: &mut CursorTable, budget: &FetchBudget, now: Instant) {
        let active_count = self.states.values().filter(|state| state.is_active()).count();
        let ready = self.states.iter().filter(|(_, state)| state.is_ready());
        let mut ready = Vec::from_iter(ready.map(|(&node, state)| (state.request_id, node)));
        ready.sort_unstable();
        for (_, node) in ready {
            let usable_bytes = budget.get_usable_bytes();
            let reserved_bytes: usize = self.states.values().map(BrokerFetchState::get_reserved_bytes).sum();
            let free_bytes = usable_bytes.saturating_sub(budget.recent_bytes() + reserved_bytes);
            // Each broker can have one response in flight while the consumer processes another, and all long polls
            // together reserve less than half of the budget.
            let target_bytes =
                (usable_bytes / (2 * active_count + 1)).min(to_byte_count(self.settings.max_bytes)).max(1);
            // If recent responses still hold budget, wait for their release instead of sending a small fetch.
            let expects_release = budget.recent_bytes() > 0;
            if free_bytes == 0 || (free_bytes < target_bytes && expects_release) {
                return;
            }
            let plan = plan_fetch(cursors, budget, &self.settings, node, target_bytes.min(free_bytes), now);
            if plan.first_batch_bytes > free_bytes && expects_release {
                return;
            }
            if plan.requested.is_empty() {
                continue;
            }
            let expects_data = plan.has_new_position || !plan.behind.is_empty();
            match self.states[&node].get_poll_time() {
                Some(poll_at) if poll_at > now && !expects_data => cursors.schedule_scan(poll_at),
                _ => self.send_or_connect(node, plan, cursors, now),
            }
        }
    }

    fn send_or_connect(&mut self, node: i32, plan: FetchPlan, cursors: &mut CursorTable, now: Instant) {
        let Some(state) = self.states.get_mut(&node) else { return };
        match std::mem::replace(&mut state.status, ConnectionStatus::Connecting) {
            ConnectionStatus::Idle(connection) if !connection.is_closed() => {
                if let Err(error) = self.send_request(node, connection, plan, cursors, now) {
                    self.handle_error(node, &error, cursors, now);
                }
            }
            _ => {
                state.session.restart();
                let client = self.client.clone();
                self.pending.push(
                    async move { BrokerEvent::Connected { node, result: client.open_connection(node).await } }.boxed(),
                );
            }
        }
    }

    fn send_request(
        &mut self,
        node: i32,
        connection: Connection,
        plan: FetchPlan,
        cursors: &mut CursorTable,
        now: Instant,
    ) -> Result<()> {
        let mut version = connection.get_version::<FetchRequest>()?;
        let Some(state) = self.states.get_mut(&node) else { return Ok(()) };
        let requested = Vec::from_iter(
            plan.requested.iter().filter_map(|&(id, limit_bytes)| Some((id, cursors.get(id)?, limit_bytes))),
        );
        let has_topic_without_id = requested.iter().any(|(_, cursor, _)| cursor.topic_id.is_none());
        if has_topic_without_id {
            version = version.min(LAST_FETCH_VERSION_WITH_TOPIC_NAMES);
        }
        let has_new_cursor = requested.iter().any(|(_, cursor, _)| cursor.is_new_to_broker);
        if has_new_cursor || state.version != version {
            state.version = version;
            state.session.restart();
        }

        let wait = state.choose_max_wait(&plan, self.settings.max_wait);
        let max_bytes = plan.max_bytes.min(plan.requested.iter().map(|(_, limit_bytes)| limit_bytes).sum());
        let rack = self.settings.rack.as_deref().filter(|_| cursors.may_use_replicas(now));
        let request = state
            .session
            .build_request(requested.into_iter())
            .with_max_wait_ms(to_millis(wait))
            .with_min_bytes(self.settings.min_bytes.min(max_bytes as i32))
            .with_max_bytes(max_bytes as i32)
            .with_isolation_level(self.settings.isolation.to_wire_value())
            .with_rack_id(to_str_bytes(rack.unwrap_or_default()));
        let allocator = ResponseAllocator::new(&self.pool);
        let options =
            RequestOptions { version: Some(version), wait, allocator: Some(allocator.clone()), stall_policy: None };
        self.last_request_id += 1;
        let request_id = self.last_request_id;
        let to_event =
            move |result| BrokerEvent::Responded { node, request_id, result, frame_bytes: allocator.frame_bytes() };
        self.pending.push(connection.send_with(&request, options).map(to_event).boxed());

        let responds_immediately = !plan.behind.is_empty() && self.settings.min_bytes <= 1;
        let in_flight = InFlightFetch {
            max_bytes,
            reserved_bytes: max_bytes.max(plan.first_batch_bytes),
            behind: plan.behind,
            wait_deadline: if responds_immediately { now } else { now + wait },
        };
        state.status = ConnectionStatus::Fetching(connection, in_flight);
        state.request_id = request_id;
        state.schedule_poll(now);
        if has_new_cursor || has_topic_without_id {
            for (id, _) in plan.requested {
                if let Some(cursor) = cursors.get_mut(id) {
                    cursor.is_new_to_broker = false;
                    cursor.observed_until = Some(now + wait);
                }
            }
        }
        Ok(())
    }
}
