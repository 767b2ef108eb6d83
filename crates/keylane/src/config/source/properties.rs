//! Java's properties syntax, with Spring's `#---` between documents.

use java_properties::{LineContent, PropertiesIter};

use super::entry::RawEntry;
use crate::config::error::{ConfigError, SourceLocation};

pub(super) fn parse(text: &str, file: &SourceLocation) -> Result<Vec<Vec<RawEntry>>, ConfigError> {
    let mut documents = Vec::new();
    let mut entries = Vec::new();
    // The reader drops a last line that ends in a backslash unless another follows.
    let text = format!("{text}\n");
    let lines: Vec<&str> = text.lines().collect();
    let get_line_text = |line_number: usize| lines.get(line_number.wrapping_sub(1)).map_or("", |line| line.trim());
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        match line {
            Ok(line) => {
                let line_number = line.line_number();
                match line.consume_content() {
                    LineContent::KVPair(key, value) => entries.push((key, value, file.with_line(line_number))),
                    LineContent::Comment(_) if matches!(get_line_text(line_number), "#---" | "!---") => {
                        documents.push(std::mem::take(&mut entries));
                    }
                    LineContent::Comment(_) => {}
                }
            }
            Err(error) => {
                let line_number = error.line_number().unwrap_or(1);
                // Unlike Java, the reader looks for escapes in comments too, and fails on `# see C:\users`.
                if !get_line_text(line_number).starts_with(['#', '!']) {
                    return Err(file
                        .with_line(line_number)
                        .make_error(r"\u must be followed by four hex digits: write a backslash as \\"));
                }
            }
        }
    }
    documents.push(entries);
    Ok(documents)
}
