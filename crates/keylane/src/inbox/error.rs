//! Constructors of [`Error::Inbox`].

use std::sync::Arc;

use crate::error::Error;

/// Returns a closure that converts a `sqlx::Error` to an error that prints as `cannot {operation}: {error}`.
pub(super) fn to_inbox_error(operation: &str) -> impl Fn(sqlx::Error) -> Error {
    move |error| Error::Inbox { operation: operation.to_owned(), source: Arc::new(error) }
}

/// Returns the error for a table that is missing or has an unsupported version.
pub(super) fn make_schema_error(message: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Inbox { operation: "use the inbox".to_owned(), source: message.into().into() }
}
