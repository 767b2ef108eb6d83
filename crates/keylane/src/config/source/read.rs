//! Reads and decodes a settings file, and parses it in its syntax.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use super::entry::{Document, Entry, MAX_FILE_BYTES, RawEntry, split_key};
use super::{properties, yaml};
use crate::config::error::{ConfigError, SourceLocation};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::config) enum Syntax {
    Yaml,
    Properties,
}

impl Syntax {
    pub(in crate::config) fn from_path(path: &Path) -> Self {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        if ["properties", "config", "conf", "cfg"].iter().any(|known| extension == *known) {
            Self::Properties
        } else {
            Self::Yaml
        }
    }
}

pub(in crate::config) fn read_documents(path: &Path, syntax: Syntax) -> Result<Vec<Document>, ConfigError> {
    let file = SourceLocation::from_file(path);
    let bytes = read_limited(path)
        .map_err(|error| file.make_error(format_args!("cannot be read: {error}")).with_source(error))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(
            file.make_error(format_args!("is over the limit of {} MiB for a settings file", MAX_FILE_BYTES >> 20))
        );
    }
    // A byte-order mark selects the encoding. Invalid bytes are allowed in comments; a value with them is rejected when
    // it is used.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    let documents = match syntax {
        Syntax::Yaml => yaml::parse(&text, &file)?,
        Syntax::Properties => properties::parse(&text, &file)?,
    };
    Ok(documents.into_iter().map(merge_list_items).collect())
}

fn read_limited(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Merges `key[0]`, `key[1]` and so on into one entry.
fn merge_list_items(raw_entries: Vec<RawEntry>) -> Document {
    let mut entries = Document::new();
    for (key, value, location) in raw_entries {
        let list = strip_list_index(&key);
        let name = list.unwrap_or(&key);
        let entry = Entry { path: split_key(name), items: vec![value], location: location.with_key(name) };
        let is_continuation = list.is_some() && !key.ends_with("[0]");
        match entries.iter_mut().rev().take_while(|_| is_continuation).find(|earlier| earlier.path == entry.path) {
            Some(earlier) => earlier.items.extend(entry.items),
            None => entries.push(entry),
        }
    }
    entries
}

fn strip_list_index(key: &str) -> Option<&str> {
    let (list, index) = key.strip_suffix(']')?.rsplit_once('[')?;
    index.parse::<usize>().is_ok().then_some(list)
}
