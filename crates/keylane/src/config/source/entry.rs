//! One key with its value and location, and Spring's relaxed matching of keys.

use std::collections::BTreeMap;

use crate::config::error::SourceLocation;

/// Environment variables by name.
pub(in crate::config) type Environment = BTreeMap<String, String>;

/// The size limit of a settings file.
pub(in crate::config) const MAX_FILE_BYTES: u64 = 1 << 20;

/// The entries of one document, in order. If a key repeats, the later entry wins.
pub(in crate::config) type Document = Vec<Entry>;

/// One key with its value, or with the items of its list.
#[derive(Clone)]
pub(in crate::config) struct Entry {
    /// The key, split at its dots. Text in square brackets is one segment.
    pub(in crate::config) path: Vec<String>,
    pub(in crate::config) items: Vec<String>,
    pub(in crate::config) location: SourceLocation,
}

impl Entry {
    /// Returns an entry for the flag or environment variable named `origin`.
    pub(in crate::config) fn from_override(key: &str, value: &str, origin: &str) -> Self {
        Self {
            path: split_key(key),
            items: vec![value.to_owned()],
            location: SourceLocation::default().with_key(origin),
        }
    }

    /// Returns the value. The items of a list are joined with commas.
    pub(in crate::config) fn join_items(&self) -> String {
        self.items.join(",")
    }

    /// Returns the segments of the key after `prefix`. As in Spring, case and punctuation are ignored.
    pub(in crate::config) fn strip_prefix(&self, prefix: &str) -> Option<&[String]> {
        let unmatched = normalize_name(prefix);
        let mut unmatched = unmatched.as_str();
        let mut rest = self.path.as_slice();
        while !unmatched.is_empty() {
            let (segment, after) = rest.split_first()?;
            unmatched = unmatched.strip_prefix(&normalize_name(segment))?;
            rest = after;
        }
        Some(rest)
    }

    pub(in crate::config) fn has_prefix(&self, prefix: &str) -> bool {
        self.strip_prefix(prefix).is_some()
    }

    pub(in crate::config) fn has_key(&self, key: &str) -> bool {
        self.strip_prefix(key).is_some_and(<[String]>::is_empty)
    }
}

/// Returns `name` in lower case without punctuation, so that `max-attempts`, `maxAttempts` and `MAX_ATTEMPTS` are
/// equal.
pub(in crate::config) fn normalize_name(name: &str) -> String {
    name.chars().filter(|character| character.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// A key as the file spells it, with its value and location.
pub(super) type RawEntry = (String, String, SourceLocation);

/// Splits `key` at its dots. Text in square brackets is one segment.
pub(super) fn split_key(key: &str) -> Vec<String> {
    let mut segments = Vec::new();
    let mut rest = key;
    while !rest.is_empty() {
        let (segment, after) = match rest.strip_prefix('[').and_then(|inside| inside.split_once(']')) {
            Some(bracketed) => bracketed,
            None => rest.split_at(
                rest.match_indices(['.', '[']).find(|(index, _)| *index > 0).map_or(rest.len(), |(index, _)| index),
            ),
        };
        segments.push(segment.to_owned());
        rest = after.trim_start_matches('.');
    }
    segments
}
