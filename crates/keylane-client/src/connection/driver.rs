//! The task behind a connection: it connects, performs the handshake, and then writes queued requests.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{FutureExt, TryFutureExt};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use super::handshake::{self, Session};
use super::idle::{limit_probe_time, probe_connection, wait_for_idle_close};
use super::reader::Reader;
use super::request::QueuedRequest;
use super::setup::Setup;
use super::state::ConnectionState;
use super::writer::Writer;
use crate::{Error, ErrorKind, Result};

/// Runs a connection until it fails or its last handle is dropped.
pub(super) async fn run_connection(
    state: Arc<ConnectionState>,
    mut requests: mpsc::UnboundedReceiver<QueuedRequest>,
    ready: watch::Sender<bool>,
) {
    let setup = Setup::new(&state);
    tokio::select! {
        biased;
        () = ready.closed() => {}
        Err(error) = serve_requests(&state, &setup, &mut requests, &ready) => {
            tracing::debug!(%error, "connection ended");
            if !*ready.borrow() {
                setup.record_failure(&error);
            }
        }
        never = setup.warn_if_slow() => match never {},
    }
    if *ready.borrow() {
        state.context.metrics.lock().open_connections -= 1;
    }
}

async fn serve_requests(
    state: &ConnectionState,
    setup: &Setup<'_>,
    requests: &mut mpsc::UnboundedReceiver<QueuedRequest>,
    ready: &watch::Sender<bool>,
) -> Result<Infallible> {
    let opening = state.context.broker_liveness.run_unless_removed(&state.address, Duration::ZERO, setup.open_stream());
    let (stream, setup_deadline) = opening.await.map_err(|error| state.fail(error))?;
    let (input, output) = tokio::io::split(stream);
    let (in_flight_sender, in_flight_receiver) = mpsc::unbounded_channel();
    let mut reader = Reader::new(state, input, in_flight_receiver);
    let mut writer = Writer { state, output, in_flight: in_flight_sender };
    let writing = async {
        let session = setup.limit_time(setup_deadline, handshake::perform_handshake(&mut writer)).await?;
        setup.record_success();
        ready.send_replace(true);
        state.handshake_completed.notify_waiters();
        write_requests(&mut writer, session, requests).await
    };
    let mut writing = pin!(writing.map_err(|error: Error| state.fail(error)));
    tokio::select! {
        biased;
        Err(error) = reader.read_responses() => {
            // A broker disconnects right after it rejects a login. The writer has that response, which is the more
            // specific error.
            writing.now_or_never().unwrap_or_else(|| Err(state.fail(error)))
        }
        result = &mut writing => result,
    }
}

async fn write_requests(
    writer: &mut Writer<'_>,
    mut session: Session,
    requests: &mut mpsc::UnboundedReceiver<QueuedRequest>,
) -> Result<Infallible> {
    let state = writer.state;
    loop {
        let request = tokio::select! {
            biased;
            // First, because the retry after another connection's failed probe must not wait for a second probe here.
            reason = wait_for_idle_close(state) => return Err(reason),
            request = requests.recv() => request.ok_or_else(Error::closed)?,
        };
        if state.has_failed() {
            // Dropping the request reports the failure, while the reader finishes those in flight.
            continue;
        }
        prepare_connection(writer, &mut session).await.map_err(|error| state.fail(error))?;
        writer.write(request).await?;
    }
}

/// Does what must precede the next request: wait out a throttle, renew the login, probe after an idle period.
async fn prepare_connection(writer: &mut Writer<'_>, session: &mut Session) -> Result<()> {
    let state = writer.state;
    // A throttle can last longer than the SASL session, so it comes first.
    state.wait_for_throttle().await;
    let needs_probe = state.activity.needs_probe();
    if session.renew_at.is_none_or(|renew_at| Instant::now() < renew_at) {
        return if needs_probe { probe_connection(writer, session).await } else { Ok(()) };
    }
    // Once the session has expired, a broker disconnects on any request but a login, so the login is the probe.
    let security = &state.context.security;
    let starting = security.start_login(writer, &state.address);
    let started = if needs_probe { limit_probe_time(state, session, starting).await } else { starting.await };
    let renewal = match started {
        Ok(()) => security.finish_login(writer, &state.address).await,
        Err(error) => Err(error),
    };
    session.renew_at = renewal.map_err(convert_renewal_error)?;
    Ok(())
}

/// A broker rejects a re-authentication as another principal, but accepts that principal on a new connection.
fn convert_renewal_error(error: Error) -> Error {
    if error.kind() != ErrorKind::Auth {
        return error;
    }
    let error = error.with_kind(ErrorKind::Disconnected).with_context("re-authentication failed");
    tracing::warn!("{error}; reconnecting");
    error
}
