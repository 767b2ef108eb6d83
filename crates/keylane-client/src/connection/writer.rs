//! The writing half of a connection.

use bytes::Bytes;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::request::{InFlightRequest, QueuedRequest, RequestOptions};
use super::state::ConnectionState;
use crate::protocol::{Api, RequestSender};
use crate::{Result, Stream};

/// The handshake uses this directly, so that no queued request comes between its steps.
pub(super) struct Writer<'a> {
    pub(super) state: &'a ConnectionState,
    pub(super) output: WriteHalf<Box<dyn Stream>>,
    pub(super) in_flight: mpsc::UnboundedSender<InFlightRequest>,
}

impl Writer<'_> {
    pub(super) async fn write(&mut self, request: QueuedRequest) -> Result<()> {
        let QueuedRequest { frame, mut in_flight, expects_response } = request;
        let Self { state, output, .. } = self;
        state.wait_for_throttle().await;
        state.activity.start_request();
        state.context.metrics.lock().sent_bytes += frame.len() as u64;
        in_flight.sent_at = Instant::now();
        let written = async {
            output.write_all(&frame).await?;
            output.flush().await
        };
        if expects_response {
            // Queued first, so that the reader's deadline also covers a write that blocks.
            let _ = self.in_flight.send(in_flight);
            return written.await.map_err(|error| state.convert_io_error(error));
        }
        let result = timeout(in_flight.timeout, written).await;
        let result = result.map_err(|_| state.fail(state.make_timeout_error(&in_flight)))?;
        result.map_err(|error| state.fail(state.convert_io_error(error)))?;
        state.activity.finish_request();
        let _ = in_flight.reply.send(Bytes::new());
        Ok(())
    }

    /// Sends `request`, and returns its undecoded response frame.
    pub(super) async fn exchange_frames<R: Api>(&mut self, request: &R, version: i16) -> Result<Bytes> {
        let (mut queued, _, frame) = self
            .state
            .encode_request(request, RequestOptions { version: Some(version), ..RequestOptions::default() })?;
        // A stall is detected with a handshake, which must not start another.
        queued.in_flight.stall_policy = None;
        self.write(queued).await?;
        frame.await.map_err(|_| self.state.get_failure())
    }
}

impl RequestSender for Writer<'_> {
    async fn send_request<R: Api>(&mut self, request: &R) -> Result<R::Response> {
        let version = self.state.get_version::<R>()?;
        let frame = self.exchange_frames(request, version).await?;
        self.state.decode::<R>(frame, version)
    }
}
