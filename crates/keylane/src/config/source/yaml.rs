//! Flattens YAML to dotted keys, as Spring does. Every scalar stays text, so `3` and `"3"` are the same.

use std::collections::{BTreeMap, BTreeSet};

use saphyr_parser::{Event, Parser, ScalarStyle, StrInput};

use super::entry::{MAX_FILE_BYTES, RawEntry};
use crate::config::error::{ConfigError, SourceLocation};

const MAX_DEPTH: usize = 64;
/// Aliases and long parent keys multiply the size of a file. This bounds the total number of bytes that are copied.
const MAX_FLATTENED_BYTES: usize = 32 * MAX_FILE_BYTES as usize;

pub(super) fn parse(text: &str, file: &SourceLocation) -> Result<Vec<Vec<RawEntry>>, ConfigError> {
    let mut reader = Reader { parser: Parser::new_from_str(text), file, anchors: BTreeMap::new(), flattened_bytes: 0 };
    let mut documents = Vec::new();
    loop {
        match reader.read_event()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::StreamStart | Event::DocumentStart(_) | Event::DocumentEnd, _) => {}
            (Event::Scalar(text, ScalarStyle::Plain, ..), _) if is_null(&text) => {}
            (event @ Event::MappingStart(..), location) => documents.push(reader.read_node(event, &location, 0)?),
            (_, location) => {
                return Err(location.make_error(
                    "expected `key: value` lines; a file of `key=value` lines must be named *.properties",
                ));
            }
        }
    }
}

struct Reader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: &'a SourceLocation,
    anchors: BTreeMap<usize, Vec<RawEntry>>,
    flattened_bytes: usize,
}

impl<'a> Reader<'a> {
    fn read_event(&mut self) -> Result<(Event<'a>, SourceLocation), ConfigError> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => Ok((event, self.file.with_line(span.start.line()))),
            Some(Err(error)) => Err(self
                .file
                .with_line(error.marker().line())
                .make_error(format_args!("not valid YAML: {}", error.info()))),
            None => Err(self.file.make_error("not valid YAML: unexpected end of file")),
        }
    }

    /// Returns the scalars of the node that starts with `event`, with keys relative to that node.
    fn read_node(
        &mut self,
        event: Event<'a>,
        location: &SourceLocation,
        depth: usize,
    ) -> Result<Vec<RawEntry>, ConfigError> {
        if depth > MAX_DEPTH {
            return Err(location.make_error(format_args!("nested more than {MAX_DEPTH} levels deep")));
        }
        let (anchor, entries) = match event {
            Event::Scalar(text, style, anchor, _) => {
                let value =
                    if style == ScalarStyle::Plain && is_null(&text) { String::new() } else { text.into_owned() };
                (anchor, vec![(String::new(), value, location.clone())])
            }
            Event::SequenceStart(anchor, _) => (anchor, self.read_sequence(depth)?),
            Event::MappingStart(anchor, _) => (anchor, self.read_mapping(depth)?),
            Event::Alias(anchor) => {
                return self
                    .anchors
                    .get(&anchor)
                    .cloned()
                    .ok_or_else(|| location.make_error("an alias refers to the node that contains it"));
            }
            _ => return Err(location.make_error("not valid YAML: expected a value")),
        };
        // The parser numbers anchors from 1.
        if anchor != 0 {
            self.anchors.insert(anchor, entries.clone());
        }
        Ok(entries)
    }

    fn read_sequence(&mut self, depth: usize) -> Result<Vec<RawEntry>, ConfigError> {
        let mut entries = Vec::new();
        for index in 0.. {
            let (event, location) = self.read_event()?;
            if event == Event::SequenceEnd {
                break;
            }
            let item = self.read_node(event, &location, depth + 1)?;
            entries.extend(self.prefix_keys(&format!("[{index}]"), item, &location)?);
        }
        Ok(entries)
    }

    fn read_mapping(&mut self, depth: usize) -> Result<Vec<RawEntry>, ConfigError> {
        let (mut merged, mut explicit, mut seen_keys) = (Vec::new(), Vec::new(), BTreeSet::new());
        loop {
            let (key, location) = match self.read_event()? {
                (Event::MappingEnd, _) => break,
                (Event::Scalar(key, ..), location) => (key, location),
                (_, location) => {
                    return Err(location.make_error("a key must be plain text: put [brackets] and {braces} in quotes"));
                }
            };
            if !seen_keys.insert(key.clone()) {
                return Err(location.with_key(key).make_error("appears twice in one block: join the two"));
            }
            let (event, _) = self.read_event()?;
            let value = self.read_node(event, &location, depth + 1)?;
            if key == "<<" {
                merged = self.prefix_keys("", merge_sources(value), &location)?;
            } else {
                explicit.extend(self.prefix_keys(&key, value, &location)?);
            }
        }
        merged.append(&mut explicit);
        Ok(merged)
    }

    fn prefix_keys(
        &mut self,
        parent: &str,
        mut entries: Vec<RawEntry>,
        location: &SourceLocation,
    ) -> Result<Vec<RawEntry>, ConfigError> {
        for (key, value, _) in &mut entries {
            let dot = if parent.is_empty() || key.is_empty() || key.starts_with('[') { "" } else { "." };
            *key = format!("{parent}{dot}{key}");
            self.flattened_bytes += size_of::<RawEntry>() + key.len() + value.len();
            if self.flattened_bytes > MAX_FLATTENED_BYTES {
                return Err(location.make_error("expands to too many keys: use fewer aliases"));
            }
        }
        Ok(entries)
    }
}

/// Orders the entries of a `<<` merge key. In a list of mappings the first has precedence, so it goes last.
fn merge_sources(entries: Vec<RawEntry>) -> Vec<RawEntry> {
    let mut sources: BTreeMap<usize, Vec<RawEntry>> = BTreeMap::new();
    for (key, value, location) in entries {
        let listed = key.strip_prefix('[').and_then(|rest| rest.split_once("]."));
        let (index, key) = listed.and_then(|(index, key)| Some((index.parse().ok()?, key))).unwrap_or((0, &key));
        sources.entry(index).or_default().push((key.to_owned(), value, location));
    }
    sources.into_values().rev().flatten().collect()
}

fn is_null(text: &str) -> bool {
    matches!(text, "" | "~" | "null" | "Null" | "NULL")
}
