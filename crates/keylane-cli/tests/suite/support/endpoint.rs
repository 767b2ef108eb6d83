//! The HTTP endpoint that `keylane run` posts to. The tests' assertions use its log of calls.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioIo;
use keylane_test_support::wait_until;
use parking_lot::{Mutex, MutexGuard};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_rustls::TlsAcceptor;

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) target: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) peer: SocketAddr,
    pub(crate) started_at: Instant,
    /// The time and the status of the response. `None` while the call runs, and if the client disconnected first.
    pub(crate) response: Option<(Instant, u16)>,
}

impl Call {
    pub(crate) fn get_header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(crate) fn get_body_text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        matches!(self.response, Some((_, 200..300)))
    }
}

pub(crate) struct Reply {
    status: u16,
    delay: Duration,
    header: Option<(&'static str, String)>,
}

impl Reply {
    pub(crate) fn with_status(status: u16) -> Self {
        Self { status, delay: Duration::ZERO, header: None }
    }

    pub(crate) fn with_delay(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub(crate) fn with_infinite_delay() -> Self {
        Self::with_status(200).with_delay(Duration::MAX)
    }

    pub(crate) fn with_header(self, name: &'static str, value: &str) -> Self {
        Self { header: Some((name, value.to_owned())), ..self }
    }
}

struct EndpointState {
    make_reply: Box<dyn Fn(&Call) -> Reply + Send + Sync>,
    calls: Mutex<Vec<Call>>,
    /// A separate counter, because tests poll it too often to scan `calls`.
    success_count: AtomicUsize,
}

pub(crate) struct Endpoint {
    pub(crate) url: String,
    state: Arc<EndpointState>,
    _server: JoinSet<()>,
}

impl Endpoint {
    pub(crate) async fn start(make_reply: impl Fn(&Call) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_with_tls(None, make_reply).await
    }

    pub(crate) async fn start_with_tls(
        tls: Option<TlsAcceptor>,
        make_reply: impl Fn(&Call) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let state = Arc::new(EndpointState {
            make_reply: Box::new(make_reply),
            calls: Mutex::default(),
            success_count: AtomicUsize::new(0),
        });
        let mut server = JoinSet::new();
        server.spawn(accept_connections(listener, tls, Arc::clone(&state)));
        Self { url, state, _server: server }
    }

    /// Returns every call so far, in start order.
    pub(crate) fn lock_calls(&self) -> MutexGuard<'_, Vec<Call>> {
        self.state.calls.lock()
    }

    /// Returns the bodies of the successful calls.
    pub(crate) fn list_handled_bodies(&self) -> Vec<String> {
        self.lock_calls()
            .iter()
            .filter(|call| call.has_succeeded())
            .map(|call| call.get_body_text().to_owned())
            .collect()
    }

    pub(crate) fn get_success_count(&self) -> usize {
        self.state.success_count.load(Ordering::Relaxed)
    }

    pub(crate) async fn wait_for_call_count(&self, count: usize) {
        wait_until(&format!("{count} calls have started"), async || self.lock_calls().len() >= count).await;
    }

    /// The timeout restarts after each success, so only a stall exceeds it.
    pub(crate) async fn wait_for_success_count(&self, count: usize) {
        while let current_count = self.get_success_count()
            && current_count < count
        {
            wait_until(&format!("more than {current_count} of {count} calls succeed"), async || {
                self.get_success_count() > current_count
            })
            .await;
        }
    }
}

async fn accept_connections(listener: TcpListener, tls: Option<TlsAcceptor>, state: Arc<EndpointState>) {
    loop {
        let (stream, peer) = listener.accept().await.unwrap();
        let (tls, state) = (tls.clone(), Arc::clone(&state));
        tokio::spawn(async move {
            let Some(tls) = tls else { return serve_connection(stream, peer, &state).await };
            if let Ok(stream) = tls.accept(stream).await {
                serve_connection(stream, peer, &state).await;
            }
        });
    }
}

async fn serve_connection(stream: impl AsyncRead + AsyncWrite + Unpin, peer: SocketAddr, state: &EndpointState) {
    let service = hyper::service::service_fn(|request| handle_request(request, peer, state));
    // Tests kill the client, so connection errors are expected.
    let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
}

async fn handle_request(
    request: Request<Incoming>,
    peer: SocketAddr,
    state: &EndpointState,
) -> Result<Response<Full<Bytes>>, Infallible> {
    let (head, body) = request.into_parts();
    let Ok(body) = body.collect().await else { return Ok(Response::default()) };
    let target = format!("{} {} {:?}", head.method, head.uri, head.version);
    // Copied, because the parsed values would retain the connection's whole read buffer.
    let headers =
        head.headers.iter().map(|(name, value)| (name.clone(), value.as_bytes().try_into().unwrap())).collect();
    let body = Bytes::copy_from_slice(&body.to_bytes());
    let call = Call { target, headers, body, peer, started_at: Instant::now(), response: None };
    let reply = (state.make_reply)(&call);
    let index = {
        let mut calls = state.calls.lock();
        calls.push(call);
        calls.len() - 1
    };
    tokio::time::sleep(reply.delay).await;
    let call = &mut state.calls.lock()[index];
    call.response = Some((Instant::now(), reply.status));
    state.success_count.fetch_add(call.has_succeeded().into(), Ordering::Relaxed);
    let mut response = Response::builder();
    if let Some((name, value)) = reply.header {
        response = response.header(name, value);
    }
    Ok(response.status(reply.status).body(Full::from("response body")).unwrap())
}
