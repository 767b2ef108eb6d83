//! What the request handlers share: encoding, injected errors, and leader and coordinator checks.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ResponseHeader;
use kafka_protocol::protocol::{Decodable, Encodable, StrBytes};
use parking_lot::Mutex;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::{Instant, timeout_at};

use crate::cluster::Cluster;
use crate::error::ConnectionError;
use crate::group::Group;
use crate::log::Log;
use crate::{Broker, Fault, RequestInfo};

/// The default of `offsets.commit.timeout.ms`: how long a coordinator waits for a write to be replicated.
const COORDINATOR_WRITE_TIMEOUT: Duration = Duration::from_secs(5);

/// Every node's host and port for one transport, in the order of the node ids.
pub(crate) type Endpoints = Arc<[(String, u16)]>;

/// The context of a request: everything except its body.
pub(crate) struct Context<'a> {
    pub(super) broker: &'a Broker,
    endpoints: &'a Endpoints,
    pub(super) request: RequestInfo<'a>,
    pub(super) correlation_id: i32,
    fault: Option<Fault>,
    /// Set by a handler whose write cannot be replicated. The response is delayed by this long.
    pub(super) replication_timeout: Mutex<Option<Duration>>,
}

impl<'a> Context<'a> {
    pub(crate) fn new(
        broker: &'a Broker,
        endpoints: &'a Endpoints,
        request: RequestInfo<'a>,
        correlation_id: i32,
        fault: Option<Fault>,
    ) -> Self {
        Self { broker, endpoints, request, correlation_id, fault, replication_timeout: Mutex::default() }
    }

    pub(super) fn version(&self) -> i16 {
        self.request.version
    }

    pub(super) fn decode<Request: Decodable>(&self, mut body: Bytes) -> Result<Request, ConnectionError> {
        Request::decode(&mut body, self.version()).map_err(|error| ConnectionError::Codec(error.to_string()))
    }

    pub(super) fn encode(&self, response: impl Encodable) -> Result<Vec<u8>, ConnectionError> {
        self.encode_as(self.version(), response)
    }

    pub(super) fn encode_as(&self, version: i16, response: impl Encodable) -> Result<Vec<u8>, ConnectionError> {
        let header = ResponseHeader::default().with_correlation_id(self.correlation_id);
        let header_version = self.request.api.key().response_header_version(version);
        let frame = header.compute_size(header_version).and_then(|header_size| {
            let size = header_size + response.compute_size(version)?;
            let mut frame = Vec::with_capacity(size_of::<i32>() + size);
            frame.extend(i32::try_from(size)?.to_be_bytes());
            header.encode(&mut frame, header_version)?;
            response.encode(&mut frame, version)?;
            Ok(frame)
        });
        frame.map_err(|error| ConnectionError::Codec(error.to_string()))
    }

    pub(super) fn run_handler<Request: Decodable, Response: Encodable>(
        &self,
        body: Bytes,
        handle: fn(&Self, Request) -> Response,
    ) -> Result<Vec<u8>, ConnectionError> {
        self.encode(handle(self, self.decode(body)?))
    }

    /// Returns the error that a fault hook injected, if any. Handlers call this before they process each item.
    pub(super) fn check_injected_error(&self) -> Result<(), ResponseError> {
        match self.fault {
            Some(Fault::Error(code)) => ResponseError::try_from_code(code).map_or(Ok(()), Err),
            _ => Ok(()),
        }
    }

    pub(super) fn check_injected_partition_error(&self, index: i32) -> Result<(), ResponseError> {
        match self.fault {
            Some(Fault::PartitionError { partition, code }) if partition == index => {
                ResponseError::try_from_code(code).map_or(Ok(()), Err)
            }
            _ => self.check_injected_error(),
        }
    }

    /// Checks that this node coordinates `group`. A replaced coordinator fails here as on a write that timed out, so
    /// handlers that write nothing pass the result of [`Cluster::get_coordinator_state`] as `cluster`.
    pub(super) fn check_coordinator(&self, cluster: &Cluster, group: &str) -> Result<(), ResponseError> {
        self.check_injected_error()?;
        if group.is_empty() {
            return Err(ResponseError::InvalidGroupId);
        }
        if !cluster.acts_as_coordinator(self.request.node, group) {
            return Err(ResponseError::NotCoordinator);
        }
        if cluster.get_coordinator(group) != self.request.node {
            *self.replication_timeout.lock() = Some(COORDINATOR_WRITE_TIMEOUT);
            return Err(ResponseError::CoordinatorNotAvailable);
        }
        Ok(())
    }

    /// Returns the group for a request that only a member can send. An unknown group is UNKNOWN_MEMBER_ID.
    pub(super) fn get_member_group<'c>(
        &self,
        cluster: &'c mut Cluster,
        group: &str,
    ) -> Result<&'c mut Group, ResponseError> {
        self.check_coordinator(cluster, group)?;
        cluster.get_group(group, Instant::now()).ok_or(ResponseError::UnknownMemberId)
    }

    pub(super) fn get_leader_log<'c>(
        &self,
        cluster: &'c Cluster,
        topic: &str,
        index: i32,
        epoch: i32,
    ) -> Result<&'c Log, ResponseError> {
        self.check_injected_partition_error(index)?;
        cluster.get_leader_log(self.request.node, topic, index, epoch)
    }

    pub(super) fn get_endpoint(&self, node: i32) -> (StrBytes, i32) {
        let (host, port) = &self.endpoints[node as usize - 1];
        (to_protocol_string(host), i32::from(*port))
    }

    /// Waits for the response to a pending JoinGroup or SyncGroup request, and fires the group's timers meanwhile.
    pub(super) async fn wait_for_group_response<T>(
        &self,
        group: &str,
        mut receiver: oneshot::Receiver<Result<T, ResponseError>>,
    ) -> Result<T, ResponseError> {
        loop {
            let changed = self.broker.changed();
            let deadline =
                self.broker.lock_cluster().get_group(group, Instant::now()).and_then(|group| group.get_next_deadline());
            match receiver.try_recv() {
                Ok(result) => return result,
                Err(TryRecvError::Closed) => return Err(ResponseError::NotCoordinator),
                // Only a state change or a deadline produces a response, and either ends this wait.
                Err(TryRecvError::Empty) => match deadline {
                    Some(deadline) => timeout_at(deadline, changed).await.unwrap_or(()),
                    None => changed.await,
                },
            }
        }
    }
}

/// Copies `value` into one of the protocol's string types.
pub(super) fn to_protocol_string<T: From<StrBytes>>(value: &str) -> T {
    StrBytes::from_string(value.to_owned()).into()
}

pub(super) fn get_error_code<T>(result: &Result<T, ResponseError>) -> i16 {
    result.as_ref().err().map_or(0, ResponseError::code)
}

pub(super) fn to_duration(value: i32) -> Duration {
    Duration::from_millis(value.max(0) as u64)
}
