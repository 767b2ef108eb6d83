//! Spawns a listener's tasks and supervises them: each ends with the app, and a panic in one stops the app.

use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::error::Error;
use crate::failure::get_panic_message;
use crate::stop::ShutdownTokens;

/// Stops the whole app on an error, and keeps the first error.
#[derive(Clone)]
pub(crate) struct Halt {
    pub shutdown: ShutdownTokens,
    pub error: Arc<OnceLock<Error>>,
}

impl Halt {
    pub(super) fn fail(&self, error: Error) {
        self.error.get_or_init(|| error);
        self.shutdown.graceful.cancel();
    }

    /// Runs `task`. If it panics, stops the app and returns `None`.
    pub(super) async fn supervise<F: Future>(self, task: F) -> Option<F::Output> {
        match AssertUnwindSafe(task).catch_unwind().await {
            Ok(output) => Some(output),
            Err(payload) => {
                let message = keylane_core::to_single_line(get_panic_message(&*payload));
                self.fail(Error::TaskFailed { message: format!("a task of the listener panicked: {message}") });
                None
            }
        }
    }
}

#[derive(Clone)]
pub(super) struct TaskSpawner {
    pub runtime: Handle,
    /// Ends every task when it is cancelled.
    pub lifetime: CancellationToken,
    pub halt: Halt,
}

impl TaskSpawner {
    /// Spawns `task`. The handle returns `None` if the task panicked or the app ended first.
    pub(super) fn spawn<F: Future<Output: Send> + Send + 'static>(&self, task: F) -> JoinHandle<Option<F::Output>> {
        let task = self.lifetime.clone().run_until_cancelled_owned(self.halt.clone().supervise(task));
        self.runtime.spawn(task.map(Option::flatten))
    }
}
