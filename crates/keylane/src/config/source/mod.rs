//! Parses a settings file into flat entries with their line numbers. It does not interpret any key.

mod entry;
mod properties;
mod read;
mod yaml;

pub(super) use self::entry::{Document, Entry, Environment, MAX_FILE_BYTES, normalize_name};
pub(super) use self::read::{Syntax, read_documents};
