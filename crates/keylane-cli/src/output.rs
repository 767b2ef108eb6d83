//! The output of the tools: tables, JSON lines, and untrusted bytes escaped for a terminal.

use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use serde::Serialize;
use tabwriter::TabWriter;

use crate::error::{Error, Result};

/// Bytes shown on one line, with escapes for control characters and for whatever is not UTF-8.
pub(crate) struct Escaped<'a>(pub(crate) &'a [u8]);

impl Display for Escaped<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for chunk in self.0.utf8_chunks() {
            for character in chunk.valid().chars() {
                if character.is_control() {
                    character.escape_default().fmt(formatter)?;
                } else {
                    formatter.write_char(character)?;
                }
            }
            chunk.invalid().escape_ascii().fmt(formatter)?;
        }
        Ok(())
    }
}

/// A table cell for a value that may be missing.
pub(crate) fn format_or_dash(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or_else(|| "-".to_owned())
}

/// One line of a listing: cells in a table, or an object under `--json`.
pub(crate) trait Row: Serialize {
    /// The column headings. A list of bare names has none.
    const HEADINGS: &'static [&'static str];

    fn format_cells(&self) -> Vec<String>;
}

pub(crate) fn print_rows<R: Row>(rows: &[R], json: bool) -> Result<()> {
    if json {
        return rows.iter().try_for_each(print_json);
    }
    let mut table = TabWriter::new(Vec::new());
    if !R::HEADINGS.is_empty() && !rows.is_empty() {
        writeln!(table, "{}", R::HEADINGS.join("\t"))?;
    }
    for row in rows {
        let cells: Vec<_> = row.format_cells().iter().map(|cell| Escaped(cell.as_bytes()).to_string()).collect();
        writeln!(table, "{}", cells.join("\t"))?;
    }
    Ok(io::stdout().write_all(&table.into_inner().map_err(Error::failed)?)?)
}

pub(crate) fn print_json(value: &impl Serialize) -> Result<()> {
    let mut line = Vec::new();
    write_json(&mut line, value, true)?;
    Ok(io::stdout().write_all(&line)?)
}

/// Appends one JSON line. JSON allows some control characters unescaped; `for_terminal` escapes those too.
pub(crate) fn write_json(line: &mut Vec<u8>, value: &impl Serialize, for_terminal: bool) -> io::Result<()> {
    if for_terminal {
        for character in serde_json::to_string(value)?.chars() {
            if character.is_control() {
                write!(line, "\\u{:04x}", u32::from(character))?;
            } else {
                line.extend(character.encode_utf8(&mut [0; 4]).bytes());
            }
        }
    } else {
        serde_json::to_writer(&mut *line, value)?;
    }
    line.push(b'\n');
    Ok(())
}

pub(crate) fn print_line(line: impl Display) -> Result<()> {
    Ok(writeln!(io::stdout(), "{line}")?)
}

/// Prints `line` to stderr, as a message for the user that is not part of the data.
pub(crate) fn print_notice(line: impl Display) {
    crate::stderr::enqueue_stderr_line(format!("{line}\n").into_bytes());
    // Keeps its order relative to stdout on a terminal.
    keylane_log::flush_blocking();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn terminal_control_characters_are_escaped() {
        let control_text = "é\u{1b}[2J\u{9b}\u{7f}\n";
        let bytes = [control_text.as_bytes(), &[0xff]].concat();
        assert_eq!(Escaped(&bytes).to_string(), r"é\u{1b}[2J\u{9b}\u{7f}\n\xff");

        let mut line = Vec::new();
        write_json(&mut line, &control_text, true).unwrap();
        assert_eq!(String::from_utf8_lossy(&line), "\"é\\u001b[2J\\u009b\\u007f\\n\"\n");
    }
}
