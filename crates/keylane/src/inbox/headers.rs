//! Encodes record headers as searchable JSON: an array of name and value pairs, each a string or an array of bytes.

use serde::{Deserialize, Serialize};

use keylane_wire::Headers;

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum HeaderField {
    Text(String),
    Bytes(Vec<u8>),
}

impl HeaderField {
    fn new(bytes: &[u8]) -> Self {
        // PostgreSQL's text type cannot contain NUL.
        let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        text.map_or_else(|| Self::Bytes(bytes.into()), |text| Self::Text(text.into()))
    }

    fn into_bytes(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.into_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

type OwnedHeader = (Vec<u8>, Option<Vec<u8>>);

pub(super) fn encode(headers: Headers<'_>) -> String {
    let pairs: Vec<_> = headers.map(|(name, value)| (HeaderField::new(name), value.map(HeaderField::new))).collect();
    serde_json::json!(pairs).to_string()
}

pub(super) fn decode(json: &str) -> serde_json::Result<Vec<OwnedHeader>> {
    let pairs: Vec<(HeaderField, Option<HeaderField>)> = serde_json::from_str(json)?;
    Ok(pairs.into_iter().map(|(name, value)| (name.into_bytes(), value.map(HeaderField::into_bytes))).collect())
}
