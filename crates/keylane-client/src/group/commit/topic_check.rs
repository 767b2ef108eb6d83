//! Keeps a commit from applying to a recreated topic, whose records it would make the next owner skip.
//!
//! A commit names its topic, and the coordinator resolves the name when the commit arrives. So the coordinator's own
//! metadata is read just before, on the same connection.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::offset_commit::QueuedCommit;
use crate::cluster::{TopicPin, build_metadata_request, needs_confirmation, parse_topics};
use crate::group::coordinator_connection::CoordinatorConnection;
use crate::{Error, ErrorKind, Result};

/// Commits in quick succession share a check. Deleting and creating a topic takes longer than this.
const MAX_CHECK_AGE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct TopicCheck {
    /// The topics of the latest check. The pin lets a refresh show a recreation.
    topics: BTreeMap<Arc<str>, CheckedTopic>,
    checked_at: Option<Instant>,
}

struct CheckedTopic {
    /// The id that the coordinator has for it.
    topic_id: Option<[u8; 16]>,
    _topic_pin: TopicPin,
}

impl TopicCheck {
    /// Reads the coordinator's metadata on the topics of `commits`, and refreshes the client's if they differ.
    pub(super) async fn load_topics(
        &mut self,
        connection: &CoordinatorConnection,
        commits: &[&QueuedCommit],
    ) -> Result<()> {
        let identified = commits.iter().filter(|queued| queued.topic_identity.is_some());
        let names = BTreeSet::from_iter(identified.map(|queued| queued.commit.partition.topic.clone()));
        let is_recent = self.checked_at.is_some_and(|checked_at| checked_at.elapsed() < MAX_CHECK_AGE);
        if names.iter().all(|name| is_recent && self.topics.contains_key(name)) {
            return Ok(());
        }
        self.topics.clear();
        self.checked_at = Some(Instant::now());
        let response = connection.send(&build_metadata_request(Some(&names))).await?;
        let cluster = connection.client.get_cluster();
        let mut has_changed = false;
        let mut topics = BTreeMap::new();
        // The coordinator itself rejects a commit for a topic that is missing or forbidden.
        for (name, topic) in parse_topics(&response).filter(|(_, topic)| topic.is_ok()) {
            has_changed |= needs_confirmation(&cluster, &name, &topic);
            let _topic_pin = connection.client.pin_topic(&name);
            topics.insert(name, CheckedTopic { topic_id: topic?.id, _topic_pin });
        }
        if has_changed {
            connection.client.refresh_metadata().await?;
        }
        self.topics = topics;
        Ok(())
    }

    /// Fails if `queued` is for another topic than the one that has its name now.
    pub(super) fn check_commit(&self, connection: &CoordinatorConnection, queued: &QueuedCommit) -> Result<()> {
        let partition = &queued.commit.partition;
        let latest = connection.client.get_cluster().get_latest_identity(&partition.topic);
        let (Some(committed), Some(latest)) = (queued.topic_identity, latest) else { return Ok(()) };
        let coordinator_id = self.topics.get(&partition.topic).and_then(|topic| topic.topic_id);
        let (kind, reason) = if latest.replaces(committed) {
            (ErrorKind::UnknownTopic, "its topic was deleted and created again")
        } else if coordinator_id.zip(latest.topic_id).is_some_and(|(theirs, ours)| theirs != ours) {
            (ErrorKind::NotReady, "the coordinator has another id for its topic")
        } else {
            return Ok(());
        };
        Err(Error::new(kind, format!("the commit of {partition} in group {} was not sent: {reason}", connection.group)))
    }
}
