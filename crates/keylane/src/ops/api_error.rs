//! The error response of an endpoint: a status code and one line of text.

use std::fmt::Display;

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};

use crate::dlq::ReplayError;
use crate::error::Error;

#[derive(Debug)]
pub(super) struct ApiError {
    pub status: StatusCode,
    pub message: String,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        (self.status, self.message + "\n").into_response()
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::Kafka(error) => error.into(),
            Error::Settings { .. }
            | Error::NotRunning { .. }
            | Error::NotAssigned { .. }
            | Error::NoFailedRecord { .. } => Self::new(StatusCode::CONFLICT, error),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }
}

impl From<keylane_client::Error> for ApiError {
    fn from(error: keylane_client::Error) -> Self {
        Self::new(StatusCode::BAD_GATEWAY, error)
    }
}

impl From<ReplayError> for ApiError {
    fn from(error: ReplayError) -> Self {
        match error {
            ReplayError::Client(error) => error.into(),
            ReplayError::Duplicates(_) => Self::new(StatusCode::PRECONDITION_REQUIRED, error),
            _ => Self::new(StatusCode::CONFLICT, error),
        }
    }
}
