//! Reads input the same way whether or not it starts with a byte-order mark.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF32_MARKS: [&[u8]; 2] = [b"\xff\xfe\0\0", b"\0\0\xfe\xff"];
/// An 8-bit CRLF, read as UTF-16LE. Unicode assigns no character to it.
const CRLF_CODE_UNIT: u16 = 0x0a0d;

pub(crate) struct TextInput<'a> {
    pub(crate) reader: Box<dyn Read + 'a>,
    /// Whether the input started with a byte-order mark, so that it is text and not raw bytes.
    pub(crate) has_mark: bool,
}

/// Removes a byte-order mark, and converts marked UTF-16 to UTF-8. All other bytes pass through unchanged.
///
/// The decoder would turn UTF-32 and malformed UTF-16 into wrong text without an error, so both are rejected.
pub(crate) fn decode_byte_order_mark<'a>(mut reader: impl Read + 'a) -> io::Result<TextInput<'a>> {
    let mut prefix = Vec::new();
    reader.by_ref().take(UTF8_MARK.len() as u64).read_to_end(&mut prefix)?;
    if prefix.len() == UTF8_MARK.len() && UTF32_MARKS.iter().any(|mark| mark.starts_with(&prefix)) {
        reader.by_ref().take(1).read_to_end(&mut prefix)?;
    }
    if UTF32_MARKS.contains(&&prefix[..]) {
        return Err(io::Error::other("the input has the byte-order mark of UTF-32; save it as UTF-8"));
    }
    let parse_code_unit: Option<fn([u8; 2]) -> u16> = match prefix[..] {
        [0xff, 0xfe, ..] => Some(u16::from_le_bytes),
        [0xfe, 0xff, ..] => Some(u16::from_be_bytes),
        _ => None,
    };
    let has_mark = parse_code_unit.is_some() || prefix == UTF8_MARK;
    let mut reader: Box<dyn Read> = Box::new(Cursor::new(prefix).chain(reader));
    if let Some(parse_code_unit) = parse_code_unit {
        reader = Box::new(Utf16Validator::new(reader, parse_code_unit));
    }
    let decoder = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader);
    Ok(TextInput { reader: Box::new(decoder), has_mark })
}

/// Removes the byte-order marks that concatenating files leaves at the start of `lines`.
pub(crate) fn remove_line_marks(lines: Vec<u8>) -> Vec<u8> {
    if memchr::memmem::find(&lines, UTF8_MARK).is_none() {
        return lines;
    }
    let mut clean_lines = Vec::with_capacity(lines.len());
    for mut line in lines.split_inclusive(|byte| *byte == b'\n') {
        while let Some(rest) = line.strip_prefix(UTF8_MARK) {
            line = rest;
        }
        clean_lines.extend_from_slice(line);
    }
    clean_lines
}

pub(crate) fn read_text_file(path: &Path) -> io::Result<Vec<u8>> {
    let TextInput { mut reader, has_mark } = decode_byte_order_mark(File::open(path)?)?;
    let mut content = Vec::new();
    reader.read_to_end(&mut content)?;
    Ok(if has_mark { remove_line_marks(content) } else { content })
}

/// Passes UTF-16 through unchanged up to its first malformed code unit, and then fails.
struct Utf16Validator<R> {
    reader: R,
    parse_code_unit: fn([u8; 2]) -> u16,
    /// The first byte of an incomplete code unit.
    pending_byte: Option<u8>,
    expects_low_surrogate: bool,
    is_malformed: bool,
}

impl<R> Utf16Validator<R> {
    fn new(reader: R, parse_code_unit: fn([u8; 2]) -> u16) -> Self {
        Self { reader, parse_code_unit, pending_byte: None, expects_low_surrogate: false, is_malformed: false }
    }

    /// Returns whether the input is still well-formed with `byte` appended.
    fn accept_byte(&mut self, byte: u8) -> bool {
        let Some(first_byte) = self.pending_byte.take() else {
            self.pending_byte = Some(byte);
            return true;
        };
        let code_unit = (self.parse_code_unit)([first_byte, byte]);
        let is_valid = (0xdc00..0xe000).contains(&code_unit) == self.expects_low_surrogate;
        self.expects_low_surrogate = (0xd800..0xdc00).contains(&code_unit);
        is_valid && code_unit != CRLF_CODE_UNIT
    }
}

impl<R: Read> Read for Utf16Validator<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.is_malformed {
            let byte_count = self.reader.read(buffer)?;
            let valid_count = buffer[..byte_count].iter().take_while(|&&byte| self.accept_byte(byte)).count();
            let is_truncated = byte_count == 0 && (self.pending_byte.is_some() || self.expects_low_surrogate);
            self.is_malformed = valid_count < byte_count || is_truncated;
            // The lines before the malformed one come first, so that the error has the right line number.
            if valid_count > 0 || !self.is_malformed {
                return Ok(valid_count);
            }
        }
        Err(io::Error::other("the input has the byte-order mark of UTF-16, but is not valid UTF-16; save it as UTF-8"))
    }
}
