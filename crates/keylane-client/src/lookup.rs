//! Calls that concern several partitions: each partition is retried on its own and gets its own result.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use tokio::time::{Instant, sleep, timeout_at};

use crate::connection::is_stall;
use crate::error::RecoveryAction;
use crate::{Client, Error, ErrorKind, Result, TopicPartition};

/// How long failing partitions are retried before partial results are returned. A change of leader takes less.
const RETRY_TIMEOUT: Duration = Duration::from_secs(1);
/// How long a broker that has not responded delays the results of the other brokers.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);

/// A lookup for several partitions. It starts when it is awaited.
///
/// Awaiting it gives a result per partition. A failing partition delays the others by a few seconds at most, and
/// its error is [retriable](Error::is_retriable) if a later lookup may succeed. For all values or one error, await
/// [`require_all`](Self::require_all).
#[must_use = "a lookup does nothing until it is awaited"]
pub struct Lookup<'a, T>(Box<dyn FnOnce(ReturnPolicy) -> BoxFuture<'a, PartitionResults<T>> + Send + 'a>);

/// When a lookup may return although some partitions have no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReturnPolicy {
    /// As soon as waiting would only delay the healthy partitions.
    Partial,
    /// Once every partition has a value, or an error other than a stall.
    Responded,
    /// After `default.api.timeout.ms`.
    All,
}

impl<'a, T> Lookup<'a, T> {
    pub(crate) fn new<F>(run: impl FnOnce(ReturnPolicy) -> F + Send + 'a) -> Self
    where
        F: Future<Output = PartitionResults<T>> + Send + 'a,
    {
        Self(Box::new(|policy| run(policy).boxed()))
    }

    pub(crate) fn run(self, policy: ReturnPolicy) -> BoxFuture<'a, PartitionResults<T>> {
        (self.0)(policy)
    }

    /// A result per partition, as from awaiting the lookup, but a slow broker gets `default.api.timeout.ms` to respond.
    /// It is for callers that do not retry. A partition without a leader still fails within a few seconds.
    pub async fn wait_for_responses(self) -> PartitionResults<T> {
        self.run(ReturnPolicy::Responded).await
    }

    /// Retries failing partitions for `default.api.timeout.ms`. Returns the values in the order requested, or the
    /// first partition's error.
    pub async fn require_all(self) -> Result<Vec<T>> {
        self.run(ReturnPolicy::All).await.into_iter().map(|(_, result)| result).collect()
    }
}

impl<'a, T> IntoFuture for Lookup<'a, T> {
    type Output = PartitionResults<T>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run(ReturnPolicy::Partial)
    }
}

impl<T> fmt::Debug for Lookup<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lookup").finish_non_exhaustive()
    }
}

/// One result for each requested partition, in the order requested. Each error names its partition and its cause.
pub type PartitionResults<T> = Vec<(TopicPartition, Result<T>)>;

/// The results of one attempt, in groups as the brokers respond. It must cover every partition of the attempt.
pub(crate) type Attempt<'a, T> = BoxStream<'a, PartitionResults<T>>;

/// Gives each of `partitions` the error of a request that failed as a whole. `action` is what the request was for.
pub(crate) fn fail_partitions<T>(partitions: &[TopicPartition], action: &str, error: &Error) -> PartitionResults<T> {
    let describe =
        |partition| error.clone().with_context(format_args!("cannot {action} {partition}")).with_partition(partition);
    partitions.iter().map(|partition| (partition.clone(), Err(describe(partition)))).collect()
}

/// The partitions that have a value.
pub(crate) fn get_successful<T>(results: &PartitionResults<T>) -> Vec<TopicPartition> {
    results.iter().filter(|(_, result)| result.is_ok()).map(|(partition, _)| partition.clone()).collect()
}

/// Calls `attempt` for `partitions`, and again with backoff for those that get a retriable error.
pub(crate) async fn retry_partitions<'a, T: Clone + Send + 'a>(
    client: &Client,
    partitions: &[TopicPartition],
    policy: ReturnPolicy,
    action: &str,
    attempt: impl Fn(Vec<TopicPartition>) -> Attempt<'a, T> + Sync,
) -> PartitionResults<T> {
    let started_at = Instant::now();
    let requested = BTreeSet::from_iter(partitions.iter().cloned());
    let requested_count = requested.len();
    let mut results = BTreeMap::<_, Result<T>>::new();
    let mut has_value = false;
    let mut backoff = client.create_backoff();
    let mut attempts = SelectAll::<Attempt<'_, T>>::new();
    if requested_count > 0 {
        attempts.push(attempt(Vec::from_iter(requested)));
    }
    let timeout = loop {
        // A slow broker is abandoned only in favour of other partitions, so a caller that retries makes progress.
        let has_all_results = results.len() == requested_count;
        let has_stall = || results.values().any(|result| result.as_ref().is_err_and(is_stall));
        let timeout = match policy {
            ReturnPolicy::Partial | ReturnPolicy::Responded if has_all_results && !has_stall() => RETRY_TIMEOUT,
            ReturnPolicy::Partial if has_value => RESPONSE_TIMEOUT,
            ReturnPolicy::Partial | ReturnPolicy::Responded | ReturnPolicy::All => Duration::MAX,
        };
        let timeout = timeout.min(client.settings().api_timeout);
        let Ok(Some(received)) = timeout_at(started_at + timeout, attempts.next()).await else { break timeout };
        let mut failed = Vec::new();
        for (partition, result) in received {
            match &result {
                Ok(_) => has_value = true,
                Err(error) if error.is_retriable() => {
                    if error.get_default_action() == RecoveryAction::Refresh {
                        client.request_refresh();
                    }
                    failed.push(partition.clone());
                }
                Err(_) => {}
            }
            results.insert(partition, result);
        }
        if !failed.is_empty() {
            let (delay, attempt) = (backoff.next_delay(), &attempt);
            let retry = async move {
                sleep(delay).await;
                attempt(failed)
            };
            attempts.push(stream::once(retry).flatten().boxed());
        }
    };
    let get_result = |partition: &TopicPartition| match results.get(partition) {
        Some(Err(error)) if error.is_retriable() && policy == ReturnPolicy::All => {
            Err(error.clone().with_message(format_args!("{error} (gave up after {timeout:?})")))
        }
        Some(result) => result.clone(),
        None => {
            Err(Error::new(ErrorKind::TimedOut, format!("cannot {action} {partition}: no response in {timeout:?}")))
        }
    };
    let mut ordered = Vec::with_capacity(partitions.len());
    for partition in partitions {
        ordered.push((partition.clone(), get_result(partition).map_err(|error| error.with_partition(partition))));
    }
    ordered
}
