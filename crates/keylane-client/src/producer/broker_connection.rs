//! The producer's connection to one broker, and the requests in flight on it.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use keylane_wire::ProducerInfo;
use tokio::time::Instant;

use super::accumulator::QueueId;
use super::batch::Batch;
use super::pipeline::ProduceResult;
use crate::backoff::Backoff;
use crate::connection::{Connection, RequestOptions, ResponseFuture, StallPolicy};
use crate::protocol::{to_millis, to_topic_name};
use crate::{Acks, BoxFuture, Client, Error, ErrorKind, Result, TopicPartition};

/// One batch of a request.
pub(super) struct InFlightBatch {
    pub(super) queue_id: QueueId,
    pub(super) partition: TopicPartition,
    pub(super) batch: Batch,
}

pub(super) struct BrokerConnection {
    node: i32,
    state: State,
    /// Requests whose batches are not all encoded. They are sent in this order, which keeps each partition in order.
    unsent_requests: VecDeque<Vec<InFlightBatch>>,
    /// Requests that await their responses, oldest first. An error is that of the codec, and replaces the response.
    sent_requests: VecDeque<(Result<ResponseFuture<ProduceRequest>>, Vec<InFlightBatch>)>,
    request_timeout: Duration,
    acks: Acks,
    backoff: Backoff,
}

enum State {
    Idle,
    Connecting(BoxFuture<'static, Result<Connection>>),
    Up(Connection),
    Down { error: Error, until: Instant },
}

/// Whether a connection can accept a request.
pub(super) enum Readiness {
    /// It can, and has this many requests in flight.
    Up(usize),
    /// Not yet. [`BrokerConnection::poll`] becomes ready when that may have changed.
    Busy,
    Down {
        error: Error,
        until: Instant,
    },
}

impl BrokerConnection {
    pub(super) fn new(client: &Client, node: i32, acks: Acks) -> Self {
        Self {
            node,
            state: State::Idle,
            unsent_requests: VecDeque::new(),
            sent_requests: VecDeque::new(),
            request_timeout: client.settings().request_timeout,
            acks,
            backoff: client.create_backoff(),
        }
    }

    fn get_request_count(&self) -> usize {
        self.unsent_requests.len() + self.sent_requests.len()
    }

    /// Connects if necessary, but only once every request on the old connection has completed, which keeps them in
    /// order.
    pub(super) fn check_readiness(&mut self, client: &Client, now: Instant) -> Readiness {
        match &self.state {
            State::Up(connection) if !connection.is_closed() => return Readiness::Up(self.get_request_count()),
            State::Down { error, until } if now < *until => {
                return Readiness::Down { error: error.clone(), until: *until };
            }
            State::Idle | State::Up(_) | State::Down { .. } if self.get_request_count() == 0 => {
                let (client, node) = (client.clone(), self.node);
                self.state = State::Connecting(Box::pin(async move { client.open_connection(node).await }));
            }
            _ => {}
        }
        Readiness::Busy
    }

    /// Queues one request with `batches`, of which there is at most one per partition. The connection must be up. The
    /// request is sent immediately if it is the oldest unsent one and needs no compression.
    pub(super) fn queue_request(&mut self, batches: Vec<InFlightBatch>) {
        self.unsent_requests.push_back(batches);
        // The sender task calls `poll` before it sleeps, which registers its waker.
        self.send_encoded_requests(&mut Context::from_waker(Waker::noop()));
    }

    /// Sends the leading unsent requests whose batches are all encoded.
    fn send_encoded_requests(&mut self, context: &mut Context<'_>) {
        // `check_readiness` leaves the state unchanged while there are requests.
        let State::Up(connection) = &self.state else { return };
        while let Some(batches) = self.unsent_requests.front_mut()
            && let Poll::Ready(topics) = poll_topic_data(batches, context)
        {
            let batches = self.unsent_requests.pop_front().unwrap_or_default();
            let response = topics.map(|topics| self.send_request(connection, topics, &batches));
            self.sent_requests.push_back((response, batches));
        }
    }

    fn send_request(
        &self,
        connection: &Connection,
        topics: Vec<TopicProduceData>,
        batches: &[InFlightBatch],
    ) -> ResponseFuture<ProduceRequest> {
        // The broker's replication timeout expires shortly before the client's request timeout.
        let request =
            ProduceRequest::default().with_timeout_ms(to_millis(self.request_timeout * 9 / 10)).with_topic_data(topics);
        match self.acks {
            Acks::None => connection.send_without_response(&request.with_acks(0)),
            Acks::Leader => connection.send(&request.with_acks(1)),
            Acks::All => {
                // The broker deduplicates a resent batch only if it has a producer id.
                let is_idempotent = batches.iter().all(|in_flight| in_flight.batch.stamp.id != ProducerInfo::NONE.id);
                let stall_policy = is_idempotent.then_some(StallPolicy::VARIABLE_LATENCY);
                connection
                    .send_with(&request.with_acks(-1), RequestOptions { stall_policy, ..RequestOptions::default() })
            }
        }
    }

    /// Ready with the results of the oldest request, or with none if a connection attempt has ended.
    pub(super) fn poll(&mut self, context: &mut Context<'_>) -> Poll<Vec<(InFlightBatch, ProduceResult)>> {
        if let State::Connecting(connecting) = &mut self.state {
            self.state = match ready!(connecting.poll_unpin(context)) {
                Ok(connection) => State::Up(connection),
                Err(error) => State::Down { error, until: Instant::now() + self.backoff.next_delay() },
            };
            return Poll::Ready(Vec::new());
        }
        self.send_encoded_requests(context);
        let response = match self.sent_requests.front_mut() {
            Some((Ok(response), _)) => ready!(response.poll_unpin(context)),
            Some((Err(error), _)) => Err(error.clone()),
            None => return Poll::Pending,
        };
        let batches = self.sent_requests.pop_front().map(|(_, batches)| batches).unwrap_or_default();
        let results = match response {
            Ok(_) if self.acks == Acks::None => vec![ProduceResult::Written { base_offset: -1 }; batches.len()],
            Ok(response) => {
                self.backoff.reset();
                get_results(&response, &batches)
            }
            Err(error) => vec![ProduceResult::Failed { error, has_log_start_offset: false }; batches.len()],
        };
        let add_context = |(in_flight, result): (InFlightBatch, ProduceResult)| match result {
            ProduceResult::Failed { error, has_log_start_offset } => {
                let error = error.with_partition(&in_flight.partition).with_broker_id(self.node);
                (in_flight, ProduceResult::Failed { error, has_log_start_offset })
            }
            ProduceResult::Written { .. } => (in_flight, result),
        };
        Poll::Ready(batches.into_iter().zip(results).map(add_context).collect())
    }
}

/// Ready with the body of the request for `batches` once they are all encoded, or with the first codec error.
fn poll_topic_data(batches: &mut [InFlightBatch], context: &mut Context<'_>) -> Poll<Result<Vec<TopicProduceData>>> {
    let mut by_topic: BTreeMap<&str, Vec<PartitionProduceData>> = BTreeMap::new();
    for InFlightBatch { partition, batch, .. } in batches {
        let bytes = ready!(batch.poll_encoded(context))?;
        let data = PartitionProduceData::default().with_index(partition.partition).with_records(Some(bytes));
        by_topic.entry(&partition.topic).or_default().push(data);
    }
    let to_topic = |(name, data)| TopicProduceData::default().with_name(to_topic_name(name)).with_partition_data(data);
    Poll::Ready(Ok(by_topic.into_iter().map(to_topic).collect()))
}

fn get_results(response: &ProduceResponse, batches: &[InFlightBatch]) -> Vec<ProduceResult> {
    let topics = response.responses.iter();
    let found: BTreeMap<_, _> = topics
        .flat_map(|topic| topic.partition_responses.iter().map(|result| ((topic.name.as_str(), result.index), result)))
        .collect();
    let result =
        |InFlightBatch { partition, .. }: &InFlightBatch| match found.get(&(&*partition.topic, partition.partition)) {
            Some(result) => parse_result(result, partition),
            None => {
                let error = Error::new(
                    ErrorKind::IncompleteResponse,
                    format!("Produce response has no entry for partition {partition}"),
                );
                ProduceResult::Failed { error, has_log_start_offset: false }
            }
        };
    batches.iter().map(result).collect()
}

fn parse_result(result: &PartitionProduceResponse, partition: &TopicPartition) -> ProduceResult {
    if result.error_code == ResponseError::DuplicateSequenceNumber.code() {
        return ProduceResult::Written { base_offset: -1 };
    }
    let record_error = result.record_errors.first().and_then(|record| record.batch_index_error_message.as_deref());
    let explanation = record_error.or(result.error_message.as_deref());
    match Error::check_code_with_message(result.error_code, explanation, || format!("cannot write to {partition}")) {
        Ok(()) => ProduceResult::Written { base_offset: result.base_offset },
        Err(error) => ProduceResult::Failed { error, has_log_start_offset: result.log_start_offset >= 0 },
    }
}
