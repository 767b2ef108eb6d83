//! Looks up keys as Spring does, and tracks which were used, so that every ignored key can be reported.

use std::cell::RefCell;
use std::collections::BTreeSet;

use crate::config::error::ConfigError;
use crate::config::placeholder::Placeholders;
use crate::config::source::{Entry, Environment, normalize_name};
use crate::config::value::{self, ParseResult};

/// The effective entries: those of the files, followed by those of `SPRING_*` variables, which take precedence.
pub(super) struct Properties<'a> {
    entries: Vec<Entry>,
    file_entry_count: usize,
    environment: &'a Environment,
    used_indices: RefCell<BTreeSet<usize>>,
}

impl<'a> Properties<'a> {
    pub(super) fn new(mut entries: Vec<Entry>, environment: &'a Environment) -> Self {
        let file_entry_count = entries.len();
        let mut used_indices = BTreeSet::new();
        for (name, value) in environment.iter().filter(|(name, _)| name.starts_with("SPRING_")) {
            // A variable that a placeholder refers to counts as used, even if it is not a Spring key.
            if entries[..file_entry_count].iter().flat_map(|entry| &entry.items).any(|item| item.contains(name)) {
                used_indices.insert(entries.len());
            }
            entries.push(Entry::from_override(&name.to_lowercase().replace('_', "."), value, name));
        }
        Self { entries, file_entry_count, environment, used_indices: used_indices.into() }
    }

    /// Returns the effective entry for `key`. An empty value counts as unset.
    pub(super) fn get_entry(&self, key: &str) -> Result<Option<Entry>, ConfigError> {
        let last = self.mark_used(|entry| entry.has_key(key)).pop();
        let entry = last.map(|entry| self.resolve(entry)).transpose()?;
        Ok(entry.filter(|entry| !entry.join_items().trim().is_empty()))
    }

    pub(super) fn get<T>(
        &self,
        key: &str,
        parse: impl FnMut(&str) -> ParseResult<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.get_entry(key)?.map(|entry| parse_entry(&entry, parse)).transpose()
    }

    /// Returns the effective entries below `prefix`, each with the rest of its key as its path.
    pub(super) fn get_map(&self, prefix: &str) -> Result<Vec<Entry>, ConfigError> {
        let mut seen = BTreeSet::new();
        let mut entries = Vec::new();
        // In reverse, so that the placeholders of an overridden entry are never expanded.
        for entry in self.mark_used(|entry| entry.has_prefix(prefix)).into_iter().rev() {
            let path = entry.strip_prefix(prefix).unwrap_or_default().to_vec();
            if !path.is_empty() && seen.insert(path.join(".")) {
                entries.push(Entry { path, ..self.resolve(entry)? });
            }
        }
        entries.reverse();
        Ok(entries)
    }

    /// The names directly below `prefix`, as the file first spells them.
    pub(super) fn list_child_names(&self, prefix: &str) -> Vec<String> {
        let mut seen = BTreeSet::new();
        let names =
            self.entries[..self.file_entry_count].iter().filter_map(|entry| entry.strip_prefix(prefix)?.first());
        names.filter(|name| seen.insert(normalize_name(name))).cloned().collect()
    }

    pub(super) fn has_prefix(&self, prefix: &str) -> bool {
        self.entries.iter().any(|entry| entry.has_prefix(prefix))
    }

    /// Returns the entries that no lookup has matched.
    pub(super) fn list_unused(&self) -> Vec<&Entry> {
        let used_indices = self.used_indices.borrow();
        let unused = self.entries.iter().enumerate().filter(|(index, _)| !used_indices.contains(index));
        unused.map(|(_, entry)| entry).collect()
    }

    /// Copies the entries below `prefix` to the top level, where they override all other entries.
    pub(super) fn promote_to_top_level(&mut self, prefix: &str) {
        let promoted: Vec<Entry> = self
            .mark_used(|entry| entry.has_prefix(prefix))
            .into_iter()
            .map(|entry| Entry { path: entry.strip_prefix(prefix).unwrap_or_default().to_vec(), ..entry.clone() })
            .collect();
        self.entries.extend(promoted);
    }

    /// Returns the entries that satisfy `predicate`, and marks them as used.
    fn mark_used(&self, predicate: impl Fn(&Entry) -> bool) -> Vec<&Entry> {
        let (indices, entries): (Vec<_>, _) =
            self.entries.iter().enumerate().filter(|(_, entry)| predicate(entry)).unzip();
        self.used_indices.borrow_mut().extend(indices);
        entries
    }

    fn resolve(&self, entry: &Entry) -> Result<Entry, ConfigError> {
        Placeholders { environment: self.environment, entries: &self.entries }.resolve(entry)
    }
}

pub(super) fn parse_entry<T>(entry: &Entry, parse: impl FnMut(&str) -> ParseResult<T>) -> Result<T, ConfigError> {
    value::parse_maybe_quoted(&entry.join_items(), parse).map_err(|message| entry.location.make_error(message))
}
