//! Translates Spring Boot's names for the Kafka clients' properties into Kafka's own.

use std::path::Path;

use super::properties::{Properties, parse_entry};
use crate::config::error::{ConfigError, Note};
use crate::config::kafka::{Property, UnknownProperty};
use crate::config::source::Entry;
use crate::config::value::{self, ParseResult};

/// How Spring's value differs from Kafka's.
#[derive(Clone, Copy)]
enum ValueFormat {
    Verbatim,
    /// One of Java's enum constants, in any spelling.
    EnumConstant,
    Boolean,
    Duration,
    Size,
    /// A `file:` or `classpath:` address.
    Resource,
}

type PropertyNames = [(&'static str, &'static str, ValueFormat)];

const CONNECTION_NAMES: &PropertyNames = &[
    ("bootstrap-servers", "bootstrap.servers", ValueFormat::Verbatim),
    ("client-id", "client.id", ValueFormat::Verbatim),
    ("security.protocol", "security.protocol", ValueFormat::Verbatim),
    ("ssl.key-password", "ssl.key.password", ValueFormat::Verbatim),
    ("ssl.key-store-certificate-chain", "ssl.keystore.certificate.chain", ValueFormat::Verbatim),
    ("ssl.key-store-key", "ssl.keystore.key", ValueFormat::Verbatim),
    ("ssl.key-store-location", "ssl.keystore.location", ValueFormat::Resource),
    ("ssl.key-store-password", "ssl.keystore.password", ValueFormat::Verbatim),
    ("ssl.key-store-type", "ssl.keystore.type", ValueFormat::Verbatim),
    ("ssl.trust-store-certificates", "ssl.truststore.certificates", ValueFormat::Verbatim),
    ("ssl.trust-store-location", "ssl.truststore.location", ValueFormat::Resource),
    ("ssl.trust-store-password", "ssl.truststore.password", ValueFormat::Verbatim),
    ("ssl.trust-store-type", "ssl.truststore.type", ValueFormat::Verbatim),
    ("ssl.protocol", "ssl.protocol", ValueFormat::Verbatim),
];

const CONSUMER_NAMES: &PropertyNames = &[
    ("group-id", "group.id", ValueFormat::Verbatim),
    ("auto-offset-reset", "auto.offset.reset", ValueFormat::EnumConstant),
    ("isolation-level", "isolation.level", ValueFormat::EnumConstant),
    ("enable-auto-commit", "enable.auto.commit", ValueFormat::Boolean),
    ("auto-commit-interval", "auto.commit.interval.ms", ValueFormat::Duration),
    ("fetch-max-wait", "fetch.max.wait.ms", ValueFormat::Duration),
    ("fetch-min-size", "fetch.min.bytes", ValueFormat::Size),
    ("heartbeat-interval", "heartbeat.interval.ms", ValueFormat::Duration),
    ("max-poll-interval", "max.poll.interval.ms", ValueFormat::Duration),
    ("max-poll-records", "max.poll.records", ValueFormat::Verbatim),
];

const PRODUCER_NAMES: &PropertyNames = &[
    ("acks", "acks", ValueFormat::EnumConstant),
    ("batch-size", "batch.size", ValueFormat::Size),
    ("buffer-memory", "buffer.memory", ValueFormat::Size),
    ("compression-type", "compression.type", ValueFormat::EnumConstant),
    ("retries", "retries", ValueFormat::Verbatim),
];

/// Collects Kafka properties from a Spring file. Later ones override earlier ones.
pub(super) struct Collector<'a> {
    properties: &'a Properties<'a>,
    /// Used as the class path.
    directory: &'a Path,
    collected: Vec<(String, Entry)>,
}

impl<'a> Collector<'a> {
    pub(super) fn new(properties: &'a Properties<'a>, directory: &'a Path) -> Self {
        Self { properties, directory, collected: Vec::new() }
    }

    /// `spring.kafka.*`, which every client shares.
    pub(super) fn collect_common(&mut self) -> Result<(), ConfigError> {
        self.collect_jaas("spring.kafka.jaas")?;
        self.collect_section("spring.kafka", &[])
    }

    pub(super) fn collect_consumer(&mut self) -> Result<(), ConfigError> {
        self.collect_section("spring.kafka.consumer", CONSUMER_NAMES)
    }

    pub(super) fn collect_producer(&mut self) -> Result<(), ConfigError> {
        self.collect_section("spring.kafka.producer", PRODUCER_NAMES)
    }

    /// Collects the map at `prefix`, whose keys are Kafka property names.
    pub(super) fn collect_map(&mut self, prefix: &str) -> Result<(), ConfigError> {
        let entries = self.properties.get_map(prefix)?;
        self.collected.extend(entries.into_iter().map(|entry| (entry.path.join("."), entry)));
        Ok(())
    }

    pub(super) fn add(&mut self, name: &str, value: String, entry: Entry) {
        self.collected.push((name.to_owned(), Entry { items: vec![value], ..entry }));
    }

    /// Spring's form of `sasl.jaas.config`: a login module and its options as keys.
    pub(super) fn collect_jaas(&mut self, prefix: &str) -> Result<(), ConfigError> {
        let key = |name: &str| format!("{prefix}.{name}");
        let options = self.properties.get_map(&key("options"))?;
        let module = self.properties.get_entry(&key("login-module"))?;
        self.properties.get_entry(&key("control-flag"))?;
        // Boot needs `enabled`; the stream binder has no such key.
        let is_enabled =
            self.properties.get(&key("enabled"), value::parse_boolean)?.unwrap_or(prefix != "spring.kafka.jaas");
        let Some(origin) = module.as_ref().or(options.first()).filter(|_| is_enabled).cloned() else { return Ok(()) };
        let module = module.map_or("com.sun.security.auth.module.Krb5LoginModule".into(), |module| module.join_items());
        let escape_value = |option: &Entry| option.join_items().replace('\\', r"\\").replace('"', "\\\"");
        let options: String =
            options.iter().map(|option| format!(" {}=\"{}\"", option.path.join("."), escape_value(option))).collect();
        self.add("sasl.jaas.config", format!("{module} required{options};"), origin);
        Ok(())
    }

    /// Returns the supported properties, and adds a note for each ignored one.
    pub(super) fn finish(self, notes: &mut Vec<Note>) -> Result<Vec<Property>, ConfigError> {
        let parsed =
            self.collected.iter().map(|(name, entry)| Property::parse(name, entry, UnknownProperty::Warn, notes));
        parsed.filter_map(Result::transpose).collect()
    }

    fn collect_section(&mut self, prefix: &str, section_names: &PropertyNames) -> Result<(), ConfigError> {
        for (spring_name, kafka_name, format) in CONNECTION_NAMES.iter().chain(section_names) {
            if let Some(entry) = self.properties.get_entry(&format!("{prefix}.{spring_name}"))? {
                self.add(kafka_name, parse_entry(&entry, |text| self.convert_value(text, *format))?, entry);
            }
        }
        self.collect_map(&format!("{prefix}.properties"))
    }

    fn convert_value(&self, text: &str, format: ValueFormat) -> ParseResult<String> {
        Ok(match format {
            ValueFormat::Verbatim => text.to_owned(),
            ValueFormat::EnumConstant if text.starts_with(char::is_alphabetic) && !text.contains(':') => {
                text.to_lowercase().replace('-', "_")
            }
            ValueFormat::EnumConstant => text.to_owned(),
            ValueFormat::Boolean => value::parse_boolean(text)?.to_string(),
            ValueFormat::Duration => value::parse_spring_duration(text)?.as_millis().to_string(),
            ValueFormat::Size => value::parse_spring_size(text)?.to_string(),
            ValueFormat::Resource => match text.strip_prefix("classpath:") {
                Some(resource) => self.directory.join(resource.trim_start_matches('/')).display().to_string(),
                None => text.trim_start_matches("file://").trim_start_matches("file:").to_owned(),
            },
        })
    }
}
