//! Decides whether a replay marker without a checksum, which names another group, can be genuine.
//!
//! A replay marks a record for the group that failed it in the same topic, so that group has committed offsets there.
//! If it has none, a service has copied the marker from another topic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use keylane_client::{Client, Offsets};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// A worker waits for the lookup, so it is far below `default.api.timeout.ms`.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// A group and a topic.
type LookupKey = (String, String);

/// One listener's results. They never change, so that every read of an offset skips the same records.
#[derive(Default)]
pub(crate) struct MarkedGroups(Mutex<BTreeMap<LookupKey, Arc<OnceCell<bool>>>>);

impl MarkedGroups {
    /// Whether `group` has a committed offset in `topic`. It is `false` if the lookup fails, since handling a replayed
    /// record twice is better than dropping a copy.
    pub(crate) async fn has_commit(&self, client: &Client, group: &str, topic: &str) -> bool {
        let result = self.0.lock().entry((group.to_owned(), topic.to_owned())).or_default().clone();
        *result.get_or_init(|| Box::pin(fetch_has_commit(client, group, topic))).await
    }
}

async fn fetch_has_commit(client: &Client, group: &str, topic: &str) -> bool {
    let cause = match tokio::time::timeout(LOOKUP_TIMEOUT, Offsets::new(client, group).list_committed()).await {
        Ok(Ok(commits)) => return commits.keys().any(|partition| &*partition.topic == topic),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("no response within {LOOKUP_TIMEOUT:?}"),
    };
    tracing::warn!(
        topic,
        "handling the records whose replay marker names group {group:?} and has no checksum, because that group's \
         offsets cannot be read: {cause}"
    );
    false
}
