//! The reading half of a connection: it pairs each response with the oldest request in flight.

use std::convert::Infallible;
use std::io;
use std::pin::pin;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncReadExt, BufReader, ReadHalf};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout_at};

use super::reachability::read_while_reachable;
use super::request::InFlightRequest;
use super::stall::{wait_until_stalled, warn_while_overdue};
use super::state::ConnectionState;
use crate::{Error, ErrorKind, Result, Stream};

/// The maximum size of a response other than a fetch, and the allowance on top of `fetch.max.bytes`, which one batch
/// may exceed.
const FRAME_ALLOWANCE_BYTES: usize = 200 << 20;

pub(super) struct Reader<'a> {
    state: &'a ConnectionState,
    input: BufReader<ReadHalf<Box<dyn Stream>>>,
    in_flight: mpsc::UnboundedReceiver<InFlightRequest>,
    frame_limit: usize,
}

impl<'a> Reader<'a> {
    pub(super) fn new(
        state: &'a ConnectionState,
        input: ReadHalf<Box<dyn Stream>>,
        in_flight: mpsc::UnboundedReceiver<InFlightRequest>,
    ) -> Self {
        let frame_limit = FRAME_ALLOWANCE_BYTES + state.context.settings.fetch.max_bytes.max(0) as usize;
        Self { state, input: BufReader::with_capacity(1024, input), in_flight, frame_limit }
    }

    pub(super) async fn read_responses(&mut self) -> Result<Infallible> {
        let state = self.state;
        loop {
            let in_flight = self.next_request().await?;
            let response = state.context.broker_liveness.run_unless_removed(
                &state.address,
                in_flight.wait,
                self.read_frame_with_timeout(&in_flight),
            );
            let frame = tokio::select! {
                biased;
                frame = response => frame.map_err(|error| state.fail(error))?,
                never = warn_while_overdue(state, &in_flight) => match never {},
            };
            state.activity.finish_request();
            self.record_metrics(&in_flight, &frame);
            let _ = in_flight.reply.send(frame);
        }
    }

    fn record_metrics(&self, request: &InFlightRequest, frame: &Bytes) {
        let mut metrics = self.state.context.metrics.lock();
        metrics.received_bytes += (size_of::<u32>() + frame.len()) as u64;
        metrics.request_latency.entry(request.api_name).or_default().record_latency(request.sent_at.elapsed());
    }

    /// Waits for a request, and reads the idle socket meanwhile to detect a closed connection before it is used.
    async fn next_request(&mut self) -> Result<InFlightRequest> {
        tokio::select! {
            biased;
            in_flight = self.in_flight.recv() => in_flight.ok_or_else(Error::closed),
            byte = self.input.read_u8() => Err(match byte {
                Ok(_) => self.make_framing_error("it sent data while no request was in flight"),
                Err(error) => self.state.convert_io_error(error),
            }),
        }
    }

    /// The timeout starts when the preceding requests have their responses, since the broker serves one at a time.
    async fn read_frame_with_timeout(&mut self, in_flight: &InFlightRequest) -> Result<Bytes> {
        let state = self.state;
        let mut deadline = Instant::now() + in_flight.timeout;
        let mut response = pin!(self.read_frame(in_flight));
        loop {
            if let Ok(frame) = timeout_at(deadline, &mut response).await {
                return frame;
            }
            let throttled_until = *state.throttled_until.lock();
            let extended = throttled_until.map(|end| end + in_flight.timeout).filter(|extended| *extended > deadline);
            deadline = extended.ok_or_else(|| state.make_timeout_error(in_flight))?;
        }
    }

    async fn read_frame(&mut self, in_flight: &InFlightRequest) -> Result<Bytes> {
        let state = self.state;
        let prefix = read_unless_stalled(state, in_flight, in_flight.wait, self.input.read_u32()).await?;
        let len = prefix as usize;
        match prefix.to_be_bytes() {
            [0x15 | 0x16, 3, ..] if state.versions.get().is_none() => {
                let message = format!("{} expects TLS; set security.protocol to SSL or SASL_SSL", state.address);
                return Err(Error::new(ErrorKind::Auth, message));
            }
            [b'H', b'T', b'T', b'P'] => return Err(self.make_framing_error("it speaks HTTP")),
            _ if len > self.frame_limit => {
                let limit = self.frame_limit;
                let reason = format!("it declared a response of {len} bytes, over the limit of {limit}");
                return Err(self.make_framing_error(&reason));
            }
            _ => {}
        }
        let mut frame =
            in_flight.allocator.as_ref().map_or_else(|| Vec::with_capacity(len), |allocator| allocator.allocate(len));
        while frame.len() < len {
            let missing = len - frame.len();
            let mut unfilled = (&mut frame).limit(missing);
            if read_unless_stalled(state, in_flight, Duration::ZERO, self.input.read_buf(&mut unfilled)).await? == 0 {
                return Err(state.convert_io_error(io::ErrorKind::UnexpectedEof.into()));
            }
        }
        if !frame.starts_with(&in_flight.correlation_id.to_be_bytes()) {
            return Err(self.make_framing_error("its correlation id matches no request in flight"));
        }
        state.context.stall_counts.record_response(&state.address, in_flight);
        Ok(match &in_flight.allocator {
            Some(allocator) => allocator.freeze(frame),
            None => frame.into(),
        })
    }

    /// A framing error is reported as a disconnect, because a new connection may work.
    fn make_framing_error(&self, reason: &str) -> Error {
        Error::new(
            ErrorKind::Disconnected,
            format!("{} does not respond like a Kafka broker: {reason}", self.state.address),
        )
    }
}

/// Awaits `read`, a part of the response to `request` that the broker may delay by `wait` on purpose.
async fn read_unless_stalled<T>(
    state: &ConnectionState,
    request: &InFlightRequest,
    wait: Duration,
    read: impl Future<Output = io::Result<T>>,
) -> Result<T> {
    tokio::select! {
        biased;
        result = read_while_reachable(state, wait, read) => result,
        error = wait_until_stalled(state, request, wait) => Err(error),
    }
}
