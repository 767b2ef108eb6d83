//! Handlers that take one record at a time. `manual`, `blocking` and routes are built on them.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use crate::call_result::Completion;
use crate::decode::{Decoder, get_value_field, to_decode_failure};
use crate::failure::Failure;
use crate::record::{RawRecord, Record};
use crate::runtime::Worker;

/// What every handler shares: a pool, a client or a struct of them. It is cloned for each call, so keep that cheap.
pub trait State: Clone + Send + Sync + 'static {}

impl<S: Clone + Send + Sync + 'static> State for S {}

/// Handles one record at a time, for an app whose state is `S`.
pub struct Handler<S>(pub(super) Arc<dyn ErasedHandler<S>>);

impl<S> fmt::Debug for Handler<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Handler").finish_non_exhaustive()
    }
}

impl<S> Clone for Handler<S> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Creating the future must run no user code, because only its polls are guarded against panics.
pub(super) trait RecordHandler<S>: Send + Sync + 'static {
    fn call(&self, state: &S, record: RawRecord) -> impl Future<Output = Result<Completion, Failure>> + Send;
}

/// Erases a handler's type. The worker loop is still compiled for that type, so that a call needs no allocation.
pub(super) trait ErasedHandler<S>: Send + Sync {
    fn call_boxed<'a>(&'a self, state: &'a S, record: RawRecord) -> BoxFuture<'a, Result<Completion, Failure>>;
    fn run_worker(self: Arc<Self>, state: Arc<S>, worker: Worker) -> BoxFuture<'static, ()>;
}

impl<S: State, H: RecordHandler<S>> ErasedHandler<S> for H {
    fn call_boxed<'a>(&'a self, state: &'a S, record: RawRecord) -> BoxFuture<'a, Result<Completion, Failure>> {
        Box::pin(self.call(state, record))
    }

    fn run_worker(self: Arc<Self>, state: Arc<S>, worker: Worker) -> BoxFuture<'static, ()> {
        Box::pin(async move {
            let (handler, state) = (&*self, &*state);
            worker.run_each(move |record| handler.call(state, record)).await;
        })
    }
}

impl<S: State> Handler<S> {
    pub(super) fn new(handler: impl RecordHandler<S>) -> Self {
        Self(Arc::new(handler))
    }
}

/// Calls `handler` for each record, with the app's state and the decoded record.
pub fn each<S, T, F, Fut>(decoder: impl Decoder<T>, handler: F) -> Handler<S>
where
    S: State,
    T: Send + 'static,
    F: Fn(S, Record<T>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<(), Failure>> + Send + 'static,
{
    each_with_completion(decoder, handler)
}

/// As [`each`], for a handler that returns its `Completion`.
pub(crate) fn each_with_completion<S, T, C, F, Fut>(decoder: impl Decoder<T>, handler: F) -> Handler<S>
where
    S: State,
    T: Send + 'static,
    C: Into<Completion>,
    F: Fn(S, Record<T>) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = Result<C, Failure>> + Send + 'static,
{
    struct Each<D, F, T> {
        decoder: D,
        handler: F,
        value_type: PhantomData<fn(T)>,
    }

    impl<S: State, T: Send + 'static, C: Into<Completion>, D: Decoder<T>, F, Fut> RecordHandler<S> for Each<D, F, T>
    where
        F: Fn(S, Record<T>) -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<C, Failure>> + Send + 'static,
    {
        #[inline]
        #[expect(clippy::manual_async_fn, reason = "an `async fn` would store its arguments twice")]
        fn call(&self, state: &S, raw: RawRecord) -> impl Future<Output = Result<Completion, Failure>> + Send {
            async move {
                let value = self.decoder.decode(get_value_field(&raw)).await.map_err(to_decode_failure)?;
                (self.handler)(state.clone(), Record { value, raw }).await.map(Into::into)
            }
        }
    }

    Handler::new(Each { decoder, handler, value_type: PhantomData })
}
