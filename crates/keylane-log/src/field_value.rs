//! An owned copy of a field's value. It keeps the value's type, so a JSON subscriber still writes numbers as numbers.

use std::fmt;

use tracing::field::{DisplayValue, Empty, Field, Value, Visit, display};
use tracing::{Level, Metadata};
use tracing_core::callsite::DefaultCallsite;
use tracing_core::metadata::Kind;

// A `Value` can only be read by recording it under some `Field`, and only a callsite has fields.
static CALLSITE: DefaultCallsite = DefaultCallsite::new(&METADATA);
static METADATA: Metadata<'static> = tracing_core::metadata! {
    name: "field value",
    target: module_path!(),
    level: Level::TRACE,
    fields: &["value"],
    callsite: &CALLSITE,
    kind: Kind::EVENT,
};

/// The value of one field of an event.
#[derive(Debug)]
pub enum FieldValue {
    /// `None`, which subscribers omit.
    Absent,
    /// A boolean.
    Bool(bool),
    /// A signed integer.
    Signed(i64),
    /// An unsigned integer.
    Unsigned(u64),
    /// A floating-point number.
    Float(f64),
    /// A string, which text formats quote.
    Text(String),
    /// The output of `Display` or `Debug`.
    Formatted(DisplayValue<String>),
}

impl FieldValue {
    /// Copies `value`.
    pub fn capture(value: &dyn Value) -> Self {
        let mut captured = Self::Absent;
        for field in METADATA.fields() {
            value.record(&field, &mut captured);
        }
        captured
    }

    /// The value to record in a `tracing` event.
    pub fn as_value(&self) -> &dyn Value {
        match self {
            Self::Absent => &Empty,
            Self::Bool(value) => value,
            Self::Signed(value) => value,
            Self::Unsigned(value) => value,
            Self::Float(value) => value,
            Self::Text(value) => value,
            Self::Formatted(value) => value,
        }
    }
}

impl Visit for FieldValue {
    fn record_bool(&mut self, _: &Field, value: bool) {
        *self = Self::Bool(value);
    }

    fn record_i64(&mut self, _: &Field, value: i64) {
        *self = Self::Signed(value);
    }

    fn record_u64(&mut self, _: &Field, value: u64) {
        *self = Self::Unsigned(value);
    }

    fn record_f64(&mut self, _: &Field, value: f64) {
        *self = Self::Float(value);
    }

    fn record_str(&mut self, _: &Field, value: &str) {
        *self = Self::Text(value.to_owned());
    }

    fn record_debug(&mut self, _: &Field, value: &dyn fmt::Debug) {
        *self = Self::Formatted(display(format!("{value:?}")));
    }
}

impl fmt::Display for FieldValue {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => Ok(()),
            Self::Bool(value) => write!(formatter, "{value}"),
            Self::Signed(value) => write!(formatter, "{value}"),
            Self::Unsigned(value) => write!(formatter, "{value}"),
            Self::Float(value) => write!(formatter, "{value}"),
            Self::Text(value) => write!(formatter, "{value:?}"),
            Self::Formatted(value) => write!(formatter, "{value}"),
        }
    }
}
