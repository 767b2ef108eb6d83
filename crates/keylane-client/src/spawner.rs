//! Spawns the client's background tasks, and records a panic in any of them.

use std::any::Any;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::runtime::Handle;
use tokio::sync::SetOnce;
use tokio::task::JoinHandle;

use crate::{Error, ErrorKind};

pub(crate) struct Spawner {
    runtime: Handle,
    first_panic: Arc<SetOnce<Error>>,
}

impl Spawner {
    /// Tasks will run on the runtime that this is called on.
    pub(crate) fn new() -> Self {
        Self { runtime: Handle::current(), first_panic: Arc::default() }
    }

    pub(crate) fn spawn<F>(&self, task: F) -> JoinHandle<F::Output>
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        let first_panic = self.first_panic.clone();
        self.runtime.spawn(AssertUnwindSafe(task).catch_unwind().map(move |result| {
            result.unwrap_or_else(|payload| {
                let message = format!("a task of the Kafka client panicked: {}", get_panic_message(&*payload));
                let _ = first_panic.set(Error::new(ErrorKind::Closed, message));
                resume_unwind(payload)
            })
        }))
    }

    pub(crate) fn wait_for_panic(&self) -> impl Future<Output = Error> + Send + use<> {
        let first_panic = self.first_panic.clone();
        async move { first_panic.wait().await.clone() }
    }
}

fn get_panic_message(payload: &(dyn Any + Send)) -> &str {
    match payload.downcast_ref::<String>() {
        Some(message) => message,
        None => payload.downcast_ref::<&str>().unwrap_or(&"no message"),
    }
}
