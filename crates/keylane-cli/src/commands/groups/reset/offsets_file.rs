//! Reads the CSV that `--export` writes.

use std::collections::BTreeMap;
use std::path::Path;

use keylane_client::TopicPartition;

use crate::error::{Error, Result};
use crate::text_input::read_text_file;

/// Returns the offsets of `group` in the file at `path`. A line without a group applies to every group.
pub(super) fn read_offsets(path: &Path, group: &str) -> Result<BTreeMap<TopicPartition, i64>> {
    let content = read_text_file(path).map_err(|error| Error::usage(format_args!("{}: {error}", path.display())))?;
    let mut offsets = BTreeMap::new();
    for (line_number, line) in (1..).zip(content.split(|byte| *byte == b'\n')) {
        if line.trim_ascii().is_empty() {
            continue;
        }
        let make_format_error =
            || Error::usage(format_args!("{}:{line_number}: expected [group,]topic,partition,offset", path.display()));
        let line =
            str::from_utf8(line).ok().filter(|line| !line.trim().contains('\r')).ok_or_else(make_format_error)?;
        let mut fields = line.rsplitn(4, ',').map(|field| field.trim().trim_matches('"'));
        let offset = fields.next().and_then(|field| field.parse().ok()).ok_or_else(make_format_error)?;
        let partition = fields.next().and_then(|field| field.parse().ok()).ok_or_else(make_format_error)?;
        let topic = fields.next().ok_or_else(make_format_error)?;
        if fields.next().is_none_or(|line_group| line_group == group) {
            offsets.insert(TopicPartition::new(topic, partition), offset);
        }
    }
    Ok(offsets)
}
