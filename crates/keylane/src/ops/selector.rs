//! Selects the listener that an API request refers to.

use axum::http::StatusCode;
use serde::Deserialize;

use super::api_error::ApiError;
use crate::control::{Control, ListenerControl};
use crate::status::ListenerStatus;

/// The request parameters that select one listener. Each is needed only if several listeners would match without it.
#[derive(Debug, Deserialize)]
pub(super) struct ListenerSelector {
    pub(super) listener: Option<String>,
    group: Option<String>,
}

impl ListenerSelector {
    /// Returns the only running listener that matches, with its status.
    pub(super) fn find_listener(&self, control: &Control) -> Result<(ListenerControl, ListenerStatus), ApiError> {
        let mut matching = control.listeners().into_iter().filter_map(|listener| {
            let status = listener.status().filter(|status| self.matches(status))?;
            Some((listener, status))
        });
        match (matching.next(), matching.next()) {
            (Some(only), None) => Ok(only),
            (None, _) => Err(ApiError::new(StatusCode::NOT_FOUND, "no such listener is running; see /api/status")),
            _ => Err(ApiError::new(StatusCode::CONFLICT, "several listeners are running; give `listener` and `group`")),
        }
    }

    fn matches(&self, status: &ListenerStatus) -> bool {
        self.listener.as_ref().is_none_or(|name| *name == status.name)
            && self.group.as_ref().is_none_or(|group| *group == status.group)
    }
}
