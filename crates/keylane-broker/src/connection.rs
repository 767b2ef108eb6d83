//! One client connection: it reads requests, applies faults and writes responses. Like Kafka, it serves one request at
//! a time.

use std::io;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::Decodable;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::error::ConnectionError;
use crate::requests::{self, Context, Endpoints};
use crate::{Api, Broker, Fault, RequestInfo};

/// A decoded request can be many times larger than its frame, so only Produce may use all of `max_request_bytes`.
const MAX_OTHER_REQUEST_BYTES: usize = 8 << 20;
/// The API key and version, which suffice to validate a frame before reading its body.
const PREAMBLE_BYTES: usize = 4;
/// The maximum initial capacity of a frame's buffer, so that a length prefix alone cannot force a large allocation.
const MAX_INITIAL_BUFFER_BYTES: usize = 1 << 20;

pub(crate) struct Connection {
    broker: Broker,
    node: i32,
    id: u64,
    endpoints: Endpoints,
    node_down: CancellationToken,
    silent_drop: CancellationToken,
}

impl Connection {
    /// Returns `None` while the node is down.
    pub(crate) fn open(broker: &Broker, node: i32, endpoints: &Endpoints) -> Option<Self> {
        let mut cluster = broker.lock_cluster();
        let node_down = cluster.get_connection_token(node)?;
        let silent_drop = cluster.silent_drops.entry(node).or_default().child_token();
        let id = cluster.allocate_id();
        Some(Self { broker: broker.clone(), node, id, endpoints: endpoints.clone(), node_down, silent_drop })
    }

    pub(crate) async fn serve(self, stream: impl AsyncRead + AsyncWrite + Unpin) {
        let mut stream = BufReader::new(stream);
        let result = tokio::select! {
            biased;
            // Not even the shutdown of the node reaches the client of a dropped connection.
            () = self.silent_drop.cancelled() => discard_input(&mut stream).await,
            () = self.node_down.cancelled() => Ok(()),
            result = self.serve_requests(&mut stream) => result,
        };
        match result {
            Ok(()) | Err(ConnectionError::Io(_)) => {}
            Err(reason) => tracing::warn!("the embedded broker closed a connection: {reason}"),
        }
    }

    async fn serve_requests(&self, mut stream: impl AsyncRead + AsyncWrite + Unpin) -> Result<(), ConnectionError> {
        loop {
            let idle_since = Instant::now();
            let (api, header, body) = self.read_request(&mut stream).await?;
            if self.broker.settings.idle_drop_timeout.is_some_and(|timeout| idle_since.elapsed() >= timeout) {
                self.silent_drop.cancel();
                return std::future::pending().await;
            }
            let (version, client_id) = (header.request_api_version, header.client_id.as_deref().unwrap_or_default());
            let request = RequestInfo { api, version, client_id, node: self.node, connection: self.id };
            let fault = self.broker.find_fault(&request);
            match fault {
                Some(Fault::Delay(delay)) => sleep(delay).await,
                Some(Fault::Disconnect) => return Ok(()),
                Some(Fault::Stall) => return discard_input(stream).await,
                _ => {}
            }
            let context = Context::new(&self.broker, &self.endpoints, request, header.correlation_id, fault);
            let response = requests::dispatch(&context, body).await?;
            match fault {
                Some(Fault::DelayReply(delay)) => sleep(delay).await,
                Some(Fault::LoseReply) => return Ok(()),
                Some(Fault::StallReply) => return discard_input(stream).await,
                _ => {}
            }
            if let Some(response) = response {
                stream.write_all(&response).await?;
            }
        }
    }

    async fn read_request(
        &self,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Result<(Api, RequestHeader, Bytes), ConnectionError> {
        let size = stream.read_u32().await? as usize;
        check_frame_size(size, self.broker.settings.max_request_bytes)?;
        let mut preamble = [0; PREAMBLE_BYTES];
        stream.read_exact(&mut preamble).await?;
        let (key, version) = ((&preamble[..2]).get_i16(), (&preamble[2..]).get_i16());
        // ApiVersions is accepted in any version, since its response tells the client which versions are supported.
        let api = Api::from_key(key)
            .filter(|&api| api == Api::ApiVersions || self.broker.settings.get_versions(api).contains(&version))
            .ok_or(ConnectionError::Unsupported { key, version })?;
        if api != Api::Produce {
            check_frame_size(size, MAX_OTHER_REQUEST_BYTES)?;
        }

        let mut frame = Vec::with_capacity(size.min(MAX_INITIAL_BUFFER_BYTES));
        frame.extend(preamble);
        stream.take((size - PREAMBLE_BYTES) as u64).read_to_end(&mut frame).await?;
        if frame.len() < size {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        let mut frame = Bytes::from(frame);
        let header = RequestHeader::decode(&mut frame, api.key().request_header_version(version));
        Ok((api, header.map_err(|error| ConnectionError::Codec(error.to_string()))?, frame))
    }
}

fn check_frame_size(size: usize, limit: usize) -> Result<(), ConnectionError> {
    if (PREAMBLE_BYTES..=limit).contains(&size) { Ok(()) } else { Err(ConnectionError::FrameSize { size, limit }) }
}

/// Discards all input until the client closes the connection.
async fn discard_input(mut stream: impl AsyncRead + Unpin) -> Result<(), ConnectionError> {
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await?;
    Ok(())
}
