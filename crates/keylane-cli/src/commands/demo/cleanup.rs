//! Deletes the topics and groups that the demo created.

use keylane_client::Admin;

/// Errors are only logged, since a topic or group may never have been created.
pub(super) async fn delete_topics_and_groups(admin: &Admin, topics: &[String], groups: &[String]) {
    let log_error = |error| tracing::debug!("while cleaning up: {error}");
    for topic in topics {
        admin.delete_topic(topic).await.unwrap_or_else(log_error);
    }
    for group in groups {
        admin.delete_group(group).await.unwrap_or_else(log_error);
    }
}
