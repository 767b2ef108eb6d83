//! Selects dead letters.

use serde::{Deserialize, Serialize};

use super::letter::DeadLetter;
use crate::replay_marker::get_stable_group;

/// Conditions that must all hold. The default matches every dead letter.
///
/// Fields may be added, so end a literal with `..Filter::default()`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    /// The exact key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// A case-insensitive substring of the cause or of the error message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// The exact cause. With `topic` and `group` it names one [`Cause`](super::Cause).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exact_cause: Option<String>,
    /// The topic that the record came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The group that failed the record. `GROUP-broadcast` matches every run of a broadcast listener.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The earliest timestamp, in milliseconds since the Unix epoch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_ms: Option<i64>,
    /// The exclusive upper bound of the timestamp.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until_ms: Option<i64>,
    /// The partition of the dead-letter topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    /// The offset in the dead-letter topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offset: Option<i64>,
}

impl Filter {
    /// Whether `letter` meets every condition.
    pub fn matches(&self, letter: &DeadLetter) -> bool {
        let contains_text = |substring: &String| {
            let mut texts = [&letter.reason.cause].into_iter().chain(&letter.reason.message);
            texts.any(|text| text.to_lowercase().contains(&substring.to_lowercase()))
        };
        let has_failed_in = |group: &String| {
            letter
                .origin
                .group
                .as_ref()
                .is_some_and(|failed_group| failed_group == group || get_stable_group(failed_group) == group)
        };
        self.partition.is_none_or(|partition| letter.partition == partition)
            && self.offset.is_none_or(|offset| letter.offset == offset)
            && self.since_ms.is_none_or(|since| letter.timestamp_ms >= since)
            && self.until_ms.is_none_or(|until| letter.timestamp_ms < until)
            && self.key.as_ref().is_none_or(|key| letter.key.as_deref() == Some(key.as_bytes()))
            && self.group.as_ref().is_none_or(has_failed_in)
            && self.topic.as_ref().is_none_or(|topic| letter.origin.topic.as_ref() == Some(topic))
            && self.exact_cause.as_ref().is_none_or(|cause| letter.reason.cause == *cause)
            && self.cause.as_ref().is_none_or(contains_text)
    }
}
