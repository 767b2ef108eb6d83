//! The lossless JSON format of a record: text is a string, other bytes are `{"base64": "..."}`, and null stays null.

use std::borrow::Cow;
use std::fmt;

use base64::Engine;
use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use serde::de::{self, IgnoredAny, MapAccess, Visitor};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const BASE64: &str = "base64";

/// A key, a value, or a header's name or value.
pub(crate) struct JsonBytes<'a>(pub(crate) Cow<'a, [u8]>);

impl<'a> From<&'a [u8]> for JsonBytes<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self(Cow::Borrowed(bytes))
    }
}

impl Serialize for JsonBytes<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Ok(text) = str::from_utf8(&self.0) {
            return serializer.serialize_str(text);
        }
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry(BASE64, &format_args!("{}", Base64Display::new(&self.0, &BASE64_STANDARD)))?;
        map.end()
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for JsonBytes<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(JsonBytesVisitor).map(Self)
    }
}

struct JsonBytesVisitor;

impl<'de> Visitor<'de> for JsonBytesVisitor {
    type Value = Cow<'de, [u8]>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(r#"a string, null or {"base64": "..."}"#)
    }

    fn visit_borrowed_str<E>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(text.as_bytes().into())
    }

    fn visit_str<E>(self, text: &str) -> Result<Self::Value, E> {
        Ok(text.as_bytes().to_vec().into())
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        if map.next_key::<&str>()? != Some(BASE64) {
            return Err(de::Error::invalid_type(de::Unexpected::Map, &self));
        }
        BASE64_STANDARD.decode(map.next_value::<String>()?).map(Cow::Owned).map_err(de::Error::custom)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JsonHeader<'a> {
    #[serde(borrow)]
    pub(crate) name: JsonBytes<'a>,
    #[serde(borrow)]
    pub(crate) value: Option<JsonBytes<'a>>,
}

/// Headers as a list, since names repeat and their order matters.
pub(crate) struct JsonHeaders<I>(pub(crate) I);

impl<'a, I: Iterator<Item = (&'a [u8], Option<&'a [u8]>)> + Clone> Serialize for JsonHeaders<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let headers =
            self.0.clone().map(|(name, value)| JsonHeader { name: name.into(), value: value.map(JsonBytes::from) });
        serializer.collect_seq(headers)
    }
}

/// What `consume --json` prints.
#[derive(Serialize)]
pub(crate) struct JsonOutputRecord<'a, H> {
    pub(crate) topic: &'a str,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) timestamp: i64,
    pub(crate) key: Option<JsonBytes<'a>>,
    pub(crate) value: Option<JsonBytes<'a>>,
    pub(crate) headers: H,
}

/// What `produce --json` reads. Only `value` is required, so that a tombstone is never written by omission.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct JsonInputRecord<'a> {
    #[serde(default, rename = "topic")]
    _topic: IgnoredAny,
    #[serde(default, rename = "offset")]
    _offset: IgnoredAny,
    pub(crate) partition: Option<i32>,
    pub(crate) timestamp: Option<i64>,
    #[serde(borrow)]
    pub(crate) key: Option<JsonBytes<'a>>,
    #[serde(borrow, deserialize_with = "Option::deserialize")]
    pub(crate) value: Option<JsonBytes<'a>>,
    #[serde(borrow, default)]
    pub(crate) headers: Vec<JsonHeader<'a>>,
}
