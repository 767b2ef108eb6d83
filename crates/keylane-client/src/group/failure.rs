//! The messages of the errors that end a membership.

use kafka_protocol::ResponseError;

use super::coordinator_connection::get_response_error;
use crate::{Error, ErrorKind, GroupProtocol, GroupSettings};

/// Adds the setting to change to an error that stops the member.
pub(super) fn explain_failure(error: &Error, settings: &GroupSettings) -> Error {
    let group = &settings.id;
    let instance = settings.instance_id.as_deref().unwrap_or_default();
    let message = match get_response_error(error) {
        Some(ResponseError::FencedInstanceId) => format!(
            "another process joined group {group} with group.instance.id={instance} and fenced this one; \
             give each process a unique id"
        ),
        Some(ResponseError::InconsistentGroupProtocol | ResponseError::GroupIdNotFound)
            if settings.protocol == GroupProtocol::Consumer =>
        {
            format!("group {group} does not accept members with group.protocol=consumer; use group.protocol=classic")
        }
        Some(ResponseError::InconsistentGroupProtocol) => format!(
            "the members of group {group} support none of this member's assignors ({}); \
             set partition.assignment.strategy to one that they use, such as range",
            settings.assignors.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
        ),
        Some(ResponseError::InvalidSessionTimeout) => format!(
            "the broker rejects session.timeout.ms={}; choose a value between its group.min.session.timeout.ms \
             and group.max.session.timeout.ms (6000 and 1800000 by default)",
            settings.session_timeout.as_millis()
        ),
        Some(ResponseError::UnsupportedAssignor) => format!(
            "the broker has no assignor named {}; set group.remote.assignor to uniform or range",
            settings.remote_assignor.as_deref().unwrap_or_default()
        ),
        Some(ResponseError::GroupMaxSizeReached) => {
            format!("group {group} is full; run fewer members, or raise the broker's group.max.size")
        }
        _ => return error.clone(),
    };
    let explained = error.clone().with_message(message);
    // A fenced instance had valid settings when it started, so this is not a settings error.
    if get_response_error(error) == Some(ResponseError::FencedInstanceId) {
        explained
    } else {
        explained.with_kind(ErrorKind::Settings)
    }
}
