//! Formats a record as a line, according to the properties of Kafka's console consumer, or as JSON.

use std::io::{self, Write};

use keylane_client::consumer::Record;

use crate::error::{Error, Result};
use crate::flag_values::Property;
use crate::output::{self, Escaped};
use crate::record_json::{JsonBytes, JsonHeaders, JsonOutputRecord};

const PROPERTIES: &str = "print.timestamp, print.partition, print.offset, print.epoch, print.headers, print.key, \
                          print.value, key.separator, line.separator, headers.separator, null.literal, \
                          key.deserializer, value.deserializer, headers.deserializer";

/// In the order in which the fields are printed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Field {
    Timestamp,
    Partition,
    Offset,
    Epoch,
    Headers,
    Key,
    Value,
}

/// The deserializers that come with Kafka.
#[derive(Clone, Copy, Debug)]
enum Decoder {
    Text,
    Short,
    Integer,
    Long,
    Float,
    Double,
}

impl Decoder {
    fn from_class_name(class: &str) -> Result<Self> {
        let name = class.trim().trim_start_matches("org.apache.kafka.common.serialization.");
        match name.trim_end_matches("Deserializer") {
            "String" | "ByteArray" | "UUID" => Ok(Self::Text),
            "Short" => Ok(Self::Short),
            "Integer" => Ok(Self::Integer),
            "Long" => Ok(Self::Long),
            "Float" => Ok(Self::Float),
            "Double" => Ok(Self::Double),
            _ => Err(Error::usage(format_args!(
                "keylane cannot load {class}; it has Kafka's String, ByteArray, UUID, Short, Integer, Long, Float and \
                 Double deserializers, and --json prints any bytes"
            ))),
        }
    }
}

pub(super) struct Format {
    json: bool,
    for_terminal: bool,
    fields: Vec<Field>,
    field_separator: String,
    line_separator: String,
    headers_separator: String,
    null_literal: String,
    key_decoder: Decoder,
    value_decoder: Decoder,
    header_decoder: Decoder,
}

impl Format {
    pub(super) fn new(properties: &[Property], json: bool, for_terminal: bool) -> Result<Self> {
        let mut format = Self {
            json,
            for_terminal,
            fields: vec![Field::Value],
            field_separator: "\t".to_owned(),
            line_separator: "\n".to_owned(),
            headers_separator: ",".to_owned(),
            null_literal: "null".to_owned(),
            key_decoder: Decoder::Text,
            value_decoder: Decoder::Text,
            header_decoder: Decoder::Text,
        };
        for property in properties {
            let value = &property.value;
            match property.name.as_str() {
                "print.timestamp" => format.set_field_visible(Field::Timestamp, property.parse_boolean()?),
                "print.partition" => format.set_field_visible(Field::Partition, property.parse_boolean()?),
                "print.offset" => format.set_field_visible(Field::Offset, property.parse_boolean()?),
                "print.epoch" => format.set_field_visible(Field::Epoch, property.parse_boolean()?),
                "print.headers" => format.set_field_visible(Field::Headers, property.parse_boolean()?),
                "print.key" => format.set_field_visible(Field::Key, property.parse_boolean()?),
                "print.value" => format.set_field_visible(Field::Value, property.parse_boolean()?),
                "key.separator" => format.field_separator.clone_from(value),
                "line.separator" => format.line_separator.clone_from(value),
                "headers.separator" => format.headers_separator.clone_from(value),
                "null.literal" => format.null_literal.clone_from(value),
                "key.deserializer" => format.key_decoder = Decoder::from_class_name(value)?,
                "value.deserializer" => format.value_decoder = Decoder::from_class_name(value)?,
                "headers.deserializer" | "header.deserializer" => {
                    format.header_decoder = Decoder::from_class_name(value)?
                }
                _ => return Err(property.make_unknown_error(PROPERTIES)),
            }
        }
        Ok(format)
    }

    fn set_field_visible(&mut self, field: Field, is_visible: bool) {
        self.fields.retain(|&other| other != field);
        if is_visible {
            self.fields.push(field);
        }
        self.fields.sort();
    }

    /// Appends the record's line. If a deserializer rejects it, nothing is appended.
    pub(super) fn write(&self, out: &mut Vec<u8>, record: &Record) -> io::Result<()> {
        if self.json {
            let json_record = JsonOutputRecord {
                topic: &record.partition().topic,
                partition: record.partition().partition,
                offset: record.offset(),
                timestamp: record.timestamp_ms(),
                key: record.key().map(JsonBytes::from),
                value: record.value().map(JsonBytes::from),
                headers: JsonHeaders(record.headers()),
            };
            return output::write_json(out, &json_record, self.for_terminal);
        }
        let start = out.len();
        for (index, &field) in self.fields.iter().enumerate() {
            if index > 0 {
                out.extend_from_slice(self.field_separator.as_bytes());
            }
            if let Err(error) = self.write_field(out, field, record) {
                out.truncate(start);
                return Err(error);
            }
        }
        out.extend_from_slice(self.line_separator.as_bytes());
        Ok(())
    }

    fn write_field(&self, out: &mut Vec<u8>, field: Field, record: &Record) -> io::Result<()> {
        match field {
            Field::Timestamp if record.is_log_append_time() => write!(out, "LogAppendTime:{}", record.timestamp_ms()),
            Field::Timestamp => write!(out, "CreateTime:{}", record.timestamp_ms()),
            Field::Partition => write!(out, "Partition:{}", record.partition().partition),
            Field::Offset => write!(out, "Offset:{}", record.offset()),
            Field::Epoch => match record.next_position().leader_epoch {
                Some(epoch) => write!(out, "Epoch:{epoch}"),
                None => write!(out, "Epoch:NOT_PRESENT"),
            },
            Field::Headers if record.headers().next().is_none() => write!(out, "NO_HEADERS"),
            Field::Headers => record.headers().enumerate().try_for_each(|(index, (name, value))| {
                if index > 0 {
                    out.extend_from_slice(self.headers_separator.as_bytes());
                }
                self.write_data(out, Some(name), Decoder::Text)?;
                out.push(b':');
                self.write_data(out, value, self.header_decoder)
            }),
            Field::Key => self.write_data(out, record.key(), self.key_decoder),
            Field::Value => self.write_data(out, record.value(), self.value_decoder),
        }
    }

    fn write_data(&self, out: &mut Vec<u8>, data: Option<&[u8]>, decoder: Decoder) -> io::Result<()> {
        let Some(data) = data else { return out.write_all(self.null_literal.as_bytes()) };
        let make_length_error = |_| io::Error::other(format!("{} bytes are not a {decoder:?}", data.len()));
        match decoder {
            Decoder::Text if self.for_terminal => write!(out, "{}", Escaped(data)),
            Decoder::Text => out.write_all(data),
            Decoder::Short => write!(out, "{}", i16::from_be_bytes(data.try_into().map_err(make_length_error)?)),
            Decoder::Integer => write!(out, "{}", i32::from_be_bytes(data.try_into().map_err(make_length_error)?)),
            Decoder::Long => write!(out, "{}", i64::from_be_bytes(data.try_into().map_err(make_length_error)?)),
            Decoder::Float => write!(out, "{:?}", f32::from_be_bytes(data.try_into().map_err(make_length_error)?)),
            Decoder::Double => write!(out, "{:?}", f64::from_be_bytes(data.try_into().map_err(make_length_error)?)),
        }
    }
}
