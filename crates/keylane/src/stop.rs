//! What triggers the shutdown of an app, and which records the shutdown drains.

use std::fmt;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::error::Error;

/// Which records a graceful shutdown processes before it commits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Drain {
    /// Only records whose calls are running.
    #[default]
    Running,
    /// Also records that were already fetched, until the deadline.
    Fetched,
}

/// The shutdown trigger of [`App::run`](crate::App::run). Any future converts into one.
#[must_use]
pub struct Stop<'a> {
    graceful: Option<BoxFuture<'a, ()>>,
    abort: Option<BoxFuture<'a, ()>>,
    uses_signals: bool,
}

/// Stops gracefully on SIGINT or SIGTERM. A second signal cancels running calls, commits and leaves the group immediately.
pub fn signal() -> Stop<'static> {
    Stop { graceful: None, abort: None, uses_signals: true }
}

impl<'a> Stop<'a> {
    /// Stops gracefully when `future` completes.
    pub fn when(future: impl Future + Send + 'a) -> Self {
        Self { graceful: Some(Box::pin(future.map(drop))), abort: None, uses_signals: false }
    }

    /// Cancels running calls, commits and leaves the group immediately when `future` completes.
    pub fn abort_when(self, future: impl Future + Send + 'a) -> Self {
        Self { abort: Some(Box::pin(future.map(drop))), ..self }
    }

    /// Also stops on SIGINT and SIGTERM, as [`signal`] does.
    pub fn or_signal(self) -> Self {
        Self { uses_signals: true, ..self }
    }

    /// Installs the signal handlers on `io`. The returned future cancels the tokens of `shutdown` when their triggers
    /// fire. It never completes, and dropping it stops watching for signals.
    pub(crate) fn start_watching(
        self,
        shutdown: ShutdownTokens,
        io: &Handle,
    ) -> Result<impl Future<Output = ()> + Send + use<'a>, Error> {
        let signals = self.uses_signals.then(|| watch_signals(shutdown.clone(), io)).transpose();
        let signals = signals.map_err(|error| Error::system("listen for signals", error))?;
        let cancel_after = async |future: Option<BoxFuture<'a, ()>>, token: CancellationToken| {
            if let Some(future) = future {
                future.await;
                token.cancel();
            }
        };
        Ok(async move {
            let _signals = signals;
            tokio::join!(
                cancel_after(self.graceful, shutdown.graceful),
                cancel_after(self.abort, shutdown.abort),
                std::future::pending::<()>()
            );
        })
    }
}

impl fmt::Debug for Stop<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stop").field("uses_signals", &self.uses_signals).finish_non_exhaustive()
    }
}

impl<'a, F: Future + Send + 'a> From<F> for Stop<'a> {
    fn from(future: F) -> Self {
        Self::when(future)
    }
}

/// The two stages of a shutdown.
#[derive(Clone, Debug)]
pub(crate) struct ShutdownTokens {
    /// Starts no more records, and waits for running calls.
    pub graceful: CancellationToken,
    /// Cancels running calls. It is the parent of `graceful`, so it cancels that too.
    pub abort: CancellationToken,
}

impl Default for ShutdownTokens {
    fn default() -> Self {
        let abort = CancellationToken::new();
        Self { graceful: abort.child_token(), abort }
    }
}

/// Spawns the signal listener on `io`, the control plane's runtime, which handlers cannot block.
fn watch_signals(shutdown: ShutdownTokens, io: &Handle) -> std::io::Result<AbortOnDropHandle<()>> {
    let _runtime = io.enter();
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_shutdown()?);
    Ok(AbortOnDropHandle::new(io.spawn(async move {
        let stages = [
            (shutdown.graceful, "stopping; a second signal cancels the running calls"),
            (shutdown.abort, "cancelling the running calls"),
        ];
        for (token, message) in stages {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            tracing::info!("{message}");
            token.cancel();
        }
    })))
}
