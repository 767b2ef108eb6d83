//! The error type of handlers, and its classification as transient, permanent or an outage.

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use keylane_core::scheduler::{Fault, FaultKind};

type AnyError = Box<dyn Error + Send + Sync>;

/// A failed call. Any error converts into one with `?`, and is then retried.
#[derive(Clone)]
pub struct Failure(Box<Details>);

#[derive(Clone)]
struct Details {
    error: Arc<dyn Error + Send + Sync>,
    cause: &'static str,
    /// If `None`, the listener's [`ErrorRules`] decide.
    kind: Option<FaultKind>,
    retry_after: Option<Duration>,
}

impl<E: Into<AnyError> + 'static> From<E> for Failure {
    fn from(error: E) -> Self {
        let error: AnyError = match (Box::new(error) as Box<dyn Any>).downcast::<anyhow::Error>() {
            Ok(error) => Box::new(AnyhowError(*error)),
            Err(other) => (*other.downcast::<E>().expect("the box holds an `E`")).into(),
        };
        Self::new(error, std::any::type_name::<E>())
    }
}

/// anyhow's own conversion boxes a private type, which hides its outermost error and its contexts from the rules.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct AnyhowError(#[source] anyhow::Error);

/// Whether `error` is an `E`, or an `anyhow::Error` that has an `E` as its error or as a context.
pub(crate) fn is_of_type<E: Error + Send + Sync + 'static>(error: &(dyn Error + 'static)) -> bool {
    error.is::<E>() || error.downcast_ref().is_some_and(|AnyhowError(error)| error.is::<E>())
}

/// What the constructors of [`Failure`] take: any error, a `Failure`, or text, which may be borrowed.
pub trait IntoFailure {
    /// Converts `self` to a `Failure`, without changing its classification.
    fn into_failure(self) -> Failure;
}

impl<E: Into<AnyError>> IntoFailure for E {
    fn into_failure(self) -> Failure {
        Failure::new(self.into(), std::any::type_name::<E>())
    }
}

impl IntoFailure for Failure {
    fn into_failure(self) -> Failure {
        self
    }
}

impl Failure {
    fn new(error: AnyError, cause: &'static str) -> Self {
        Self(Box::new(Details { error: error.into(), cause, kind: None, retry_after: None }))
    }

    /// A failure that is retried, regardless of the listener's rules for its type.
    pub fn retry(error: impl IntoFailure) -> Self {
        error.into_failure().with_kind(FaultKind::Transient)
    }

    /// A failure that is not retried: the record is immediately treated as having no attempts left.
    pub fn permanent(error: impl IntoFailure) -> Self {
        error.into_failure().with_kind(FaultKind::Permanent)
    }

    /// A failure because a downstream service is unavailable. It consumes no attempt, so the record is retried for as
    /// long as Kafka retains it.
    pub fn outage(error: impl IntoFailure) -> Self {
        error.into_failure().with_kind(FaultKind::Outage)
    }

    /// Sets the delay before the next attempt, overriding the backoff.
    pub fn retry_after(mut self, delay: Duration) -> Self {
        self.0.retry_after = Some(delay);
        self
    }

    /// Sets the name that dead letters are grouped by. Unless set, it is the name of the error's type.
    pub fn with_cause(mut self, cause: &'static str) -> Self {
        self.0.cause = cause;
        self
    }

    /// The name that dead letters are grouped by.
    pub fn cause(&self) -> &'static str {
        self.0.cause
    }

    /// Whether it was marked as permanent.
    pub fn is_permanent(&self) -> bool {
        self.0.kind == Some(FaultKind::Permanent)
    }

    /// The first error of type `E` among this error and its sources.
    pub fn find<E: Error + 'static>(&self) -> Option<&E> {
        self.iter_sources().find_map(|error| error.downcast_ref())
    }

    fn with_kind(mut self, kind: FaultKind) -> Self {
        self.0.kind = Some(kind);
        self
    }

    fn iter_sources(&self) -> impl Iterator<Item = &(dyn Error + 'static)> {
        std::iter::successors(Some(&*self.0.error as &(dyn Error + 'static)), |&error| error.source())
    }

    pub(crate) fn from_panic(payload: Box<dyn Any + Send>) -> Self {
        Self::retry(format!("the handler panicked: {}", get_panic_message(&*payload))).with_cause("keylane::Panic")
    }

    pub(crate) fn from_timeout(timeout: Duration) -> Self {
        Self::retry(format!("the call did not finish within {timeout:?}")).with_cause("keylane::Timeout")
    }

    /// Prefixes the message with `context`. The cause, the classification and the source chain are kept.
    pub(crate) fn with_context(mut self, context: &'static str) -> Self {
        self.0.error = Arc::new(ContextError { context, source: self.0.error });
        self
    }

    /// Marks the failure as permanent, unless it already has a classification.
    pub(crate) fn into_permanent_by_default(mut self) -> Self {
        self.0.kind.get_or_insert(FaultKind::Permanent);
        self
    }

    /// Applies `rules`, and returns the fault for the scheduler. `record_count` is the number of records that failed with
    /// it.
    ///
    /// An error whose `Display` or `source` panics is replaced with the panic's message, so later uses are safe.
    pub(crate) fn classify(&mut self, rules: &ErrorRules, record_count: usize) -> Fault {
        catch_unwind(AssertUnwindSafe(|| self.apply_rules(rules, record_count))).unwrap_or_else(|payload| {
            let message = format!("formatting the error panicked: {}", get_panic_message(&*payload));
            self.0.error = AnyError::from(message).into();
            self.apply_rules(rules, record_count)
        })
    }

    fn apply_rules(&mut self, rules: &ErrorRules, record_count: usize) -> Fault {
        let find_kind_by_type = || {
            self.iter_sources()
                .find_map(|error| rules.by_type.iter().find(|(matches, _)| matches(error)).map(|rule| rule.1))
        };
        let kind = self.0.kind.or_else(find_kind_by_type).unwrap_or(rules.default_kind);
        self.0.kind = Some(kind);
        Fault {
            kind,
            retry_after: self.0.retry_after,
            record_count: record_count as u32,
            message: self.to_string().into(),
        }
    }
}

pub(crate) fn get_panic_message(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<&str>().copied().or(payload.downcast_ref::<String>().map(String::as_str));
    text.unwrap_or("no message")
}

#[derive(Debug)]
struct ContextError {
    context: &'static str,
    source: Arc<dyn Error + Send + Sync>,
}

impl fmt::Display for ContextError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.context)
    }
}

impl Error for ContextError {
    /// The error itself, and not the `Arc` around it, which would hide its type.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        Some(&*self.source)
    }
}

/// The error and its sources, joined by colons.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        for part in self.iter_sources().map(ToString::to_string) {
            // Many errors already print their source.
            if !text.ends_with(&part) {
                text = if text.is_empty() { part } else { format!("{text}: {part}") };
            }
        }
        f.write_str(&text)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self} ({})", self.0.cause)
    }
}

/// Marks the error of a `Result`, before `?` returns it.
pub trait ResultExt<T> {
    /// The error is not retried. See [`Failure::permanent`].
    fn permanent(self) -> Result<T, Failure>;
    /// The error consumes no attempt. See [`Failure::outage`].
    fn outage(self) -> Result<T, Failure>;
}

impl<T, E: IntoFailure> ResultExt<T> for Result<T, E> {
    fn permanent(self) -> Result<T, Failure> {
        self.map_err(Failure::permanent)
    }

    fn outage(self) -> Result<T, Failure> {
        self.map_err(Failure::outage)
    }
}

type TypePredicate = fn(&(dyn Error + 'static)) -> bool;

/// Classifies the failures that the handler did not classify itself.
#[derive(Clone, Debug)]
pub(crate) struct ErrorRules {
    pub by_type: Vec<(TypePredicate, FaultKind)>,
    pub default_kind: FaultKind,
}
