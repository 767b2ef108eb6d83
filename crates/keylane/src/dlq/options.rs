//! The options of a replay.

use std::num::NonZeroU32;

use super::filter::Filter;
use super::letter::DeadLetter;
use crate::replay_marker::get_stable_group;

const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(1000).unwrap();

/// Which dead letters to replay, and how.
///
/// Fields may be added, so end a literal with `..ReplayOptions::default()`.
#[derive(Clone, Debug)]
pub struct ReplayOptions {
    /// Selects the dead letters.
    pub filter: Filter,
    /// A topic to send them to instead of their origin.
    pub target: Option<String>,
    /// A group to mark them for instead of the one that failed them, such as after a group was renamed.
    pub for_group: Option<String>,
    /// The rate limit in records per second; 1,000 by default.
    pub rate: NonZeroU32,
    /// Allows a compacted target topic.
    pub force: bool,
    /// Also sends dead letters that an earlier replay sent.
    pub again: bool,
    /// Runs despite any [`DuplicateRisk`](super::DuplicateRisk).
    pub allow_duplicates: bool,
}

impl Default for ReplayOptions {
    fn default() -> Self {
        Self {
            filter: Filter::default(),
            target: None,
            for_group: None,
            rate: DEFAULT_RATE,
            force: false,
            again: false,
            allow_duplicates: false,
        }
    }
}

impl ReplayOptions {
    /// Returns the topic that `letter` goes to, and the group that it is marked for.
    pub(super) fn get_route<'a>(&'a self, letter: &'a DeadLetter) -> Option<(&'a str, Option<&'a str>)> {
        let origin = letter.origin.topic.as_deref();
        let topic = self.target.as_deref().or(origin)?;
        let failed_group = letter.origin.group.as_deref().filter(|_| origin == Some(topic));
        Some((topic, self.for_group.as_deref().or(failed_group).map(get_stable_group)))
    }
}
