//! The listener settings that only `keylane run` uses: its endpoints, and the headers of its requests.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use super::value::{HIDDEN, ParseResult};

/// Where `keylane run` sends a listener's records.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct HttpConfig {
    /// The endpoint for records that match no route.
    pub url: Option<String>,
    /// Headers for every request, by lower-case name.
    pub headers: BTreeMap<String, String>,
    /// A PEM file of the certificates to trust instead of the system's.
    pub ca: Option<PathBuf>,
    /// The `Content-Type` of every request.
    pub content_type: String,
    /// The record header that selects a route.
    pub route_by: String,
    /// Endpoints by the value of that header.
    pub routes: BTreeMap<String, String>,
    /// Whether a record that matches no route is skipped or fails, when there is no `url`.
    pub unmatched: Option<UnmatchedRecords>,
}

/// What happens to a record that matches no route.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum UnmatchedRecords {
    /// It counts as finished.
    Skip,
    /// It is a permanent failure.
    Fail,
}

/// Hides header values and the queries of URLs.
impl fmt::Debug for HttpConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut output = f.debug_struct("HttpConfig");
        output
            .field("url", &self.url.as_deref().map(without_secrets))
            .field("ca", &self.ca)
            .field("content_type", &self.content_type)
            .field("route_by", &self.route_by)
            .field("unmatched", &self.unmatched);
        for (key, value) in self.list_map_entries() {
            output.field(&key, &value);
        }
        output.finish()
    }
}

impl Default for HttpConfig {
    fn default() -> Self {
        Self {
            url: None,
            headers: BTreeMap::new(),
            ca: None,
            content_type: "application/json".into(),
            route_by: "type".into(),
            routes: BTreeMap::new(),
            unmatched: None,
        }
    }
}

impl HttpConfig {
    /// Adds a header that is written as `Name: value`.
    pub(super) fn add_header_line(&mut self, line: &str) -> ParseResult<()> {
        let (name, value) = line.split_once(':').ok_or("expected `Name: value`")?;
        self.add_header(name, value)
    }

    pub(super) fn add_header(&mut self, name: &str, value: &str) -> ParseResult<()> {
        let name = name.trim().to_ascii_lowercase();
        let is_token = |character: char| character.is_ascii_graphic() && !"\"(),/:;<=>?@[\\]{}".contains(character);
        if name.is_empty() || !name.chars().all(is_token) || value.contains(char::is_control) {
            return Err("expected `Name: value` on one line, with no spaces in the name".into());
        }
        self.headers.insert(name, value.trim().to_owned());
        Ok(())
    }

    pub(super) fn add_route(&mut self, header_value: String, text: &str) -> ParseResult<()> {
        self.routes.insert(header_value, parse_url(text)?);
        Ok(())
    }

    /// Returns the entries of `routes` and `http-header` as keys and values, with secrets hidden.
    pub(super) fn list_map_entries(&self) -> impl Iterator<Item = (String, String)> {
        let routes = self.routes.iter().map(|(value, url)| (format!("routes.{value}"), without_secrets(url)));
        let headers = self.headers.keys().map(|name| (format!("http-header.{name}"), HIDDEN.to_owned()));
        routes.chain(headers)
    }
}

/// Returns `url` with its query hidden, since that often contains a token.
pub fn without_secrets(url: &str) -> String {
    url.split_once('?').map_or_else(|| url.to_owned(), |(address, _)| format!("{address}?{HIDDEN}"))
}

pub(super) fn parse_url(text: &str) -> ParseResult<String> {
    let address = text.strip_prefix("http://").or_else(|| text.strip_prefix("https://"));
    let authority =
        address.and_then(|address| address.split(['/', '?']).next()).filter(|authority| !authority.is_empty());
    match authority {
        None => Err("expected a URL that starts with http:// or https://, such as http://localhost:8080/orders".into()),
        Some(authority) if authority.contains('@') => {
            Err("a URL must not hold a password: send an Authorization header with http-header".into())
        }
        Some(_) => Ok(text.to_owned()),
    }
}
