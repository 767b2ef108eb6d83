//! Finds the running groups that consume a replay's target topics, and so would receive its records.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use keylane_client::{Client, Error, ErrorKind, GroupDescription, Result};

use crate::replay_marker::get_stable_group;

/// Listing groups needs every broker, and a replay must work while one is down.
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_CONCURRENT_LOOKUPS: usize = 16;
const DEFAULT_CLIENT_ID: &str = "keylane";

/// A group that has members.
pub(super) struct ActiveGroup {
    /// Its id, without the random part of a broadcast listener's.
    pub(super) id: String,
    pub(super) topics: BTreeSet<String>,
    /// Whether it is known to skip the records that are replayed for another group.
    pub(super) is_keylane: bool,
}

/// Returns the groups with members that this user may describe.
pub(super) async fn list_active_groups(client: &Client) -> Result<Vec<ActiveGroup>> {
    let lookup = async {
        let listings = client.admin().list_groups().await?;
        let ids: Vec<_> = listings.into_iter().filter(|group| group.state != "Empty").map(|group| group.id).collect();
        let descriptions = stream::iter(ids).map(|id| async move { client.admin().describe_group(&id).await });
        let mut descriptions = descriptions.buffered(MAX_CONCURRENT_LOOKUPS);
        let mut groups = Vec::new();
        while let Some(description) = descriptions.next().await {
            match description {
                Err(error) if error.kind() == ErrorKind::Auth => {}
                description => groups.extend(description?.as_ref().map(to_active_group)),
            }
        }
        Ok(groups)
    };
    let to_timeout_error =
        |_| Error::new(ErrorKind::TimedOut, format!("cannot describe the groups in {LOOKUP_TIMEOUT:?}"));
    tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await.map_err(to_timeout_error)?
}

fn to_active_group(description: &GroupDescription) -> ActiveGroup {
    let id = get_stable_group(&description.id);
    let partitions = description.members.iter().flat_map(|member| &member.partitions);
    let is_broadcast = id != description.id;
    ActiveGroup {
        id: id.to_owned(),
        topics: partitions.map(|partition| partition.topic.to_string()).collect(),
        is_keylane: is_broadcast
            || description.members.iter().all(|member| member.client_id.starts_with(DEFAULT_CLIENT_ID)),
    }
}
