//! Counts dead letters by cause.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use keylane_client::{ErrorKind, Result};
use serde::Serialize;

use super::filter::Filter;
use super::history::History;
use super::scan::DeadLetters;
use crate::replay_marker::get_stable_group;

/// Bounds memory if every message is different. Further causes are counted in one row.
const MAX_CAUSES: usize = 1000;
const OTHER_CAUSES: &str = "other causes";
const MAX_MESSAGE_CHARS: usize = 200;

/// The dead letters from one topic and group that failed in the same way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Cause {
    /// Their [`Reason::cause`](super::Reason::cause).
    pub cause: String,
    /// The topic that they came from.
    pub topic: Option<String>,
    /// The group that failed them.
    pub group: Option<String>,
    /// The number of dead letters.
    pub count: u64,
    /// The number of those that were replayed to their origin.
    pub replayed: u64,
    /// The oldest one's timestamp, in milliseconds since the Unix epoch.
    pub oldest: i64,
    /// The newest one's timestamp.
    pub newest: i64,
    /// The start of the newest one's error message.
    pub message: Option<String>,
}

impl DeadLetters {
    /// Groups the dead letters that match `filter` by cause, largest group first. `progress` is called with the number
    /// of scanned offsets.
    pub async fn causes(&self, filter: Filter, mut progress: impl FnMut(u64)) -> Result<Vec<Cause>> {
        let mut history = History::new(self);
        // Listing needs no ACL on the history's group.
        let has_history = match history.load_group(None).await {
            Err(error) if error.kind() == ErrorKind::Auth => {
                tracing::warn!("replays are not counted: {error}");
                false
            }
            result => result.map(|_| true)?,
        };
        let (mut scan, mut causes) = (self.scan(filter), BTreeMap::new());
        while let Some(letter) = scan.next().await? {
            let is_replayed = match &letter.origin.topic {
                Some(origin) if has_history => history.was_sent(&letter, origin).await?,
                _ => false,
            };
            let group = letter.origin.group.as_deref().map(|group| get_stable_group(group).to_owned());
            let mut key = (letter.reason.cause, letter.origin.topic, group);
            if causes.len() >= MAX_CAUSES && !causes.contains_key(&key) {
                key = (OTHER_CAUSES.to_owned(), None, None);
            }
            let entry = causes.entry(key).or_insert_with_key(|key| {
                let (cause, topic, group) = key.clone();
                Cause { cause, topic, group, count: 0, replayed: 0, oldest: i64::MAX, newest: i64::MIN, message: None }
            });
            entry.count += 1;
            entry.replayed += u64::from(is_replayed);
            entry.oldest = entry.oldest.min(letter.timestamp_ms);
            if letter.timestamp_ms >= entry.newest {
                entry.newest = letter.timestamp_ms;
                entry.message = letter.reason.message.map(|message| message.chars().take(MAX_MESSAGE_CHARS).collect());
            }
            progress(scan.scanned_count());
        }
        let mut causes: Vec<_> = causes.into_values().collect();
        causes.sort_by_key(|cause| Reverse(cause.count));
        Ok(causes)
    }
}
