//! Splits a line into headers, key and value, by the properties of Kafka's console producer.

use keylane_client::Header;
use memchr::memmem;

use crate::error::{Error, Result};
use crate::flag_values::Property;

const PROPERTIES: &str = "parse.key, key.separator, parse.headers, headers.delimiter, headers.separator, \
                          headers.key.separator, null.marker, ignore.error";

pub(super) struct LineFormat {
    parse_key: bool,
    parse_headers: bool,
    /// A line that lacks a separator is sent anyway, with the fields that it has.
    ignore_error: bool,
    key_separator: Separator,
    headers_delimiter: Separator,
    headers_separator: Separator,
    headers_key_separator: Separator,
    null_marker: Option<String>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Line<'a> {
    pub(super) key: Option<&'a [u8]>,
    pub(super) value: Option<&'a [u8]>,
}

struct Separator {
    property: &'static str,
    finder: memmem::Finder<'static>,
}

impl Separator {
    fn new(property: &'static str, text: &str) -> Self {
        Self { property, finder: memmem::Finder::new(text).into_owned() }
    }

    fn set(&mut self, text: &str) -> Result<()> {
        if text.is_empty() {
            return Err(Error::usage(format_args!("{} must not be empty", self.property)));
        }
        *self = Self::new(self.property, text);
        Ok(())
    }

    fn split<'a>(&self, text: &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
        self.finder.find(text).map(|index| (&text[..index], &text[index + self.finder.needle().len()..]))
    }
}

impl LineFormat {
    pub(super) fn new(properties: &[Property]) -> Result<Self> {
        let mut format = Self {
            parse_key: false,
            parse_headers: false,
            ignore_error: false,
            key_separator: Separator::new("key.separator", "\t"),
            headers_delimiter: Separator::new("headers.delimiter", "\t"),
            headers_separator: Separator::new("headers.separator", ","),
            headers_key_separator: Separator::new("headers.key.separator", ":"),
            null_marker: None,
        };
        for property in properties {
            match property.name.as_str() {
                "parse.key" => format.parse_key = property.parse_boolean()?,
                "parse.headers" => format.parse_headers = property.parse_boolean()?,
                "ignore.error" => format.ignore_error = property.parse_boolean()?,
                "key.separator" => format.key_separator.set(&property.value)?,
                "headers.delimiter" => format.headers_delimiter.set(&property.value)?,
                "headers.separator" => format.headers_separator.set(&property.value)?,
                "headers.key.separator" => format.headers_key_separator.set(&property.value)?,
                "null.marker" => format.null_marker = Some(property.value.clone()),
                _ => return Err(property.make_unknown_error(PROPERTIES)),
            }
        }
        Ok(format)
    }

    /// Appends the line's headers to `headers`, which the caller reuses.
    pub(super) fn parse<'a>(&self, mut line: &'a [u8], headers: &mut Vec<Header<'a>>) -> Result<Line<'a>, String> {
        if self.parse_headers {
            let list = self.take_field(&mut line, &self.headers_delimiter)?;
            let mut rest = list.and_then(|list| self.unless_null_marker(list)).unwrap_or_default();
            while !rest.is_empty() {
                let mut pair;
                (pair, rest) = self.headers_separator.split(rest).unwrap_or((rest, &[]));
                let name = self.take_field(&mut pair, &self.headers_key_separator)?;
                headers.push(name.map_or((pair, None), |name| (name, self.unless_null_marker(pair))));
            }
        }
        let key = if self.parse_key { self.take_field(&mut line, &self.key_separator)? } else { None };
        Ok(Line { key: key.and_then(|key| self.unless_null_marker(key)), value: self.unless_null_marker(line) })
    }

    /// Removes the field before `separator` from the start of `text`, and returns it.
    fn take_field<'a>(&self, text: &mut &'a [u8], separator: &Separator) -> Result<Option<&'a [u8]>, String> {
        match separator.split(text) {
            Some((field, rest)) => {
                *text = rest;
                Ok(Some(field))
            }
            None if self.ignore_error => Ok(None),
            None => Err(format!(
                "it has no \"{}\"; set --property {}=, or ignore.error=true",
                separator.finder.needle().escape_ascii(),
                separator.property
            )),
        }
    }

    fn unless_null_marker<'a>(&self, field: &'a [u8]) -> Option<&'a [u8]> {
        self.null_marker.as_ref().is_none_or(|marker| marker.as_bytes() != field).then_some(field)
    }
}
