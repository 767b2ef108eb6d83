//! One pipelined connection to one broker. It frames requests, keeps their order and enforces their timeouts. It never
//! retries or reconnects.

mod activity;
mod broker_liveness;
mod context;
mod driver;
mod handshake;
mod idle;
mod log;
mod misrouting;
mod pool;
mod reachability;
mod reader;
mod request;
mod setup;
mod stall;
mod stall_counts;
mod stall_policy;
mod state;
mod writer;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{mpsc, oneshot, watch};

pub(crate) use self::broker_liveness::UNRESPONSIVE_TIMEOUT;
use self::context::ConnectionContext;
pub(crate) use self::pool::ConnectionPool;
use self::request::QueuedRequest;
pub(crate) use self::request::{FrameAllocator, RequestOptions};
pub(crate) use self::stall::is_stall;
pub(crate) use self::stall_policy::StallPolicy;
use self::state::ConnectionState;
use crate::protocol::Api;
use crate::{Address, Result};

/// A handle on a connection, which closes once every handle and every [`ResponseFuture`] is dropped.
///
/// A broker serves one request per connection at a time, so a request that it holds needs a dedicated connection.
#[derive(Clone)]
pub(crate) struct Connection {
    state: Arc<ConnectionState>,
    requests: mpsc::UnboundedSender<QueuedRequest>,
    /// Becomes true after the handshake. The driver closes the connection when the last receiver is dropped.
    ready: watch::Receiver<bool>,
}

impl Connection {
    /// Starts to connect, on the client's runtime.
    fn open(context: &Arc<ConnectionContext>, address: &Address) -> Self {
        let state = Arc::new(ConnectionState::new(context, address, Self::check_handshake));
        let (requests, queue) = mpsc::unbounded_channel();
        let (ready_sender, ready) = watch::channel(false);
        context.spawner.spawn(driver::run_connection(state.clone(), queue, ready_sender));
        Self { state, requests, ready }
    }

    fn check_handshake(context: &Arc<ConnectionContext>, address: &Address) -> BoxFuture<'static, bool> {
        Self::open(context, address).wait_until_established().map(|result| result.is_ok()).boxed()
    }

    /// Waits for the handshake.
    async fn wait_until_established(self) -> Result<Self> {
        // A watch wakes its waiters in a random order, which a seeded run could not replay.
        let handshake_completed = self.state.handshake_completed.clone().notified_owned();
        if !*self.ready.borrow() {
            tokio::select! {
                biased;
                () = handshake_completed => {}
                () = self.requests.closed() => return Err(self.state.get_failure()),
            }
        }
        Ok(self)
    }

    fn is_established(&self) -> bool {
        *self.ready.borrow() && !self.is_closed()
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.state.has_failed() || self.requests.is_closed()
    }

    pub(crate) fn address(&self) -> &Address {
        &self.state.address
    }

    /// The highest version of `R` that both the client and the broker support.
    pub(crate) fn get_version<R: Api>(&self) -> Result<i16> {
        self.state.get_version::<R>()
    }

    /// Queues `request` immediately, so requests are written in the order of the calls.
    pub(crate) fn send<R: Api>(&self, request: &R) -> ResponseFuture<R> {
        self.send_with(request, RequestOptions::default())
    }

    pub(crate) fn send_with<R: Api>(&self, request: &R, options: RequestOptions) -> ResponseFuture<R> {
        let sent = self.state.encode_request(request, options).map(|(queued, version, frame)| {
            // If the driver has ended, the request is dropped, which fails its response future.
            let _ = self.requests.send(queued);
            (version, frame)
        });
        ResponseFuture { connection: self.clone(), sent, decode: ConnectionState::decode::<R> }
    }

    /// Sends a request that has no response. The future yields a default response once the request is written.
    pub(crate) fn send_without_response<R: Api<Response: Default>>(&self, request: &R) -> ResponseFuture<R> {
        let sent = self.state.encode_request(request, RequestOptions::default()).map(|(queued, version, frame)| {
            let _ = self.requests.send(QueuedRequest { expects_response: false, ..queued });
            (version, frame)
        });
        ResponseFuture { connection: self.clone(), sent, decode: |_, _, _| Ok(Default::default()) }
    }
}

/// The response to a request that is already queued.
#[must_use = "the request is sent either way, but its outcome is lost"]
pub(crate) struct ResponseFuture<R: Api> {
    connection: Connection,
    sent: Result<(i16, oneshot::Receiver<Bytes>)>,
    decode: fn(&ConnectionState, Bytes, i16) -> Result<R::Response>,
}

impl<R: Api> Future for ResponseFuture<R> {
    type Output = Result<R::Response>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { connection, sent, decode } = self.get_mut();
        let (version, frame) = sent.as_mut().map_err(|error| error.clone())?;
        let frame = ready!(Pin::new(frame).poll(context)).map_err(|_| connection.state.get_failure())?;
        Poll::Ready(decode(&connection.state, frame, *version))
    }
}
