//! Either kind of handler, as an app stores it.

use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::batch::BatchHandler;
use super::single::{Handler, State};
use super::wrap::Wrapper;
use crate::runtime::Worker;

/// What [`App::listen`](crate::App::listen) takes: a [`Handler`] or a [`BatchHandler`].
#[diagnostic::on_unimplemented(
    message = "this is not a handler for an app whose state is `{S}`",
    label = "not a handler",
    note = "wrap a function in `each(Json, function)`, `batch`, `manual` or `blocking`; its first argument is the state",
    note = "routes end with `.otherwise(..)`"
)]
pub trait IntoHandler<S> {
    #[doc(hidden)]
    fn into_handler(self) -> AnyHandler<S>;
}

#[doc(hidden)]
#[derive(Debug)]
pub enum AnyHandler<S> {
    Each(Handler<S>),
    Batch(BatchHandler<S>),
}

#[diagnostic::do_not_recommend]
impl<S> IntoHandler<S> for Handler<S> {
    fn into_handler(self) -> AnyHandler<S> {
        AnyHandler::Each(self)
    }
}

#[diagnostic::do_not_recommend]
impl<S> IntoHandler<S> for BatchHandler<S> {
    fn into_handler(self) -> AnyHandler<S> {
        AnyHandler::Batch(self)
    }
}

impl<S: State> AnyHandler<S> {
    pub(crate) fn with_wrapper(self, wrapper: &Wrapper<S>) -> Self {
        match self {
            Self::Each(handler) => Self::Each(wrapper.wrap_handler(handler)),
            Self::Batch(handler) => Self::Batch(wrapper.wrap_batch_handler(handler)),
        }
    }

    /// Returns the loop of one worker.
    pub(crate) fn run_worker(&self, state: Arc<S>, worker: Worker) -> BoxFuture<'static, ()> {
        match self {
            Self::Each(handler) => handler.0.clone().run_worker(state, worker),
            Self::Batch(handler) => {
                let call = handler.call.clone();
                Box::pin(async move {
                    let (call, state) = (&call, &*state);
                    // Cloning the state is user code, so it runs inside the call, where a panic is caught.
                    worker.run_batches(move |records| async move { call(state.clone(), records).await }).await;
                })
            }
        }
    }
}
