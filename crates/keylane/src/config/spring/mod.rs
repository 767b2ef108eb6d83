//! Translates a Spring file to the settings that Spring would run with, except that no record is dropped by default.
//! Each difference, and each ignored key, becomes a note.

mod boot;
mod client;
mod direction;
mod profiles;
mod properties;
mod stream;

use std::path::Path;

use self::client::Collector;
use self::properties::Properties;
use super::error::{ConfigError, Note, NoteKind, SourceLocation};
use super::listener::{KafkaOverrides, OFFSET_RESET, ProducerConfig};
use super::resolved::Config;
use super::source::{Document, Entry, Environment, Syntax};
use super::{kafka, native, value};
use crate::listener::{Exhausted, LanePolicy, Order};

const KAFKA_SECTIONS: [&str; 2] = ["spring.kafka", "spring.cloud.stream"];
/// Where the Java client's defaults, which Spring keeps, differ from keylane's.
const JAVA_DEFAULTS: [(&str, &str); 2] =
    [("isolation.level", "read_uncommitted"), ("partition.assignment.strategy", "range,cooperative-sticky")];

/// Spring's serializers have keys that start with `spring.` too, but they appear in plain client properties.
pub(super) fn is_spring_key(entry: &Entry) -> bool {
    entry.has_prefix("spring") && !["spring.json", "spring.deserializer"].iter().any(|prefix| entry.has_prefix(prefix))
}

pub(super) fn apply_file(
    config: &mut Config,
    path: &Path,
    documents: Vec<Document>,
    requested_profiles: &[String],
    environment: &Environment,
) -> Result<(), ConfigError> {
    let (profiles, entries) = profiles::select_entries(path, documents, requested_profiles, environment)?;
    let mut properties = Properties::new(entries, environment);
    stream::promote_binder_environment(&mut properties)?;
    let directory = path.parent().unwrap_or(path);

    if !KAFKA_SECTIONS.iter().any(|section| properties.has_prefix(section)) {
        let text = format_args!(
            "no Kafka settings apply under the profiles `{}`: choose another with --profile",
            profiles.join(",")
        );
        config.notes.push(SourceLocation::from_file(path).make_note(NoteKind::Warning, text));
    }
    config.is_from_spring = true;
    config.profiles = profiles;
    config.defaults.options.lane_policy = LanePolicy::Order(Order::Partition);
    boot::apply_shutdown(config, &properties)?;
    apply_consumer_properties(config, &properties, directory)?;
    let producer_defaults = collect_producer_properties(&properties, directory, &mut config.notes)?;
    stream::apply_bindings(config, &properties, directory, &producer_defaults)?;
    // Stream bindings ignore these keys, which then show up as having no effect.
    if config.listeners.is_empty() {
        boot::apply_listener(&mut config.defaults, &properties, &mut config.notes)?;
    }
    if let Some(topic) = properties.get("spring.kafka.template.default-topic", value::parse_name)? {
        config.producers.push(ProducerConfig { name: "default".into(), topic, kafka: producer_defaults });
    } else if config.producers.is_empty() && !producer_defaults.is_empty() {
        let text = "the producer properties: no output binding or spring.kafka.template.default-topic names a producer";
        config.notes.push(Note::new(NoteKind::WithoutEffect, text));
    }
    native::apply_file(config, &properties.get_map("keylane")?)?;
    add_unused_key_notes(config, &properties)?;
    add_key_order_tip(config, Syntax::from_path(path));
    Ok(())
}

fn apply_consumer_properties(
    config: &mut Config,
    properties: &Properties,
    directory: &Path,
) -> Result<(), ConfigError> {
    for (name, value) in JAVA_DEFAULTS {
        config.kafka.set(name, value).map_err(ConfigError::from_client_error)?;
    }
    let mut collector = Collector::new(properties, directory);
    collector.collect_common()?;
    collector.collect_consumer()?;
    stream::collect_binder(&mut collector, properties)?;
    collector.collect_map(&format!("{}.consumer-properties", stream::BINDER))?;
    for property in collector.finish(&mut config.notes)? {
        property.apply_to_app(config)?;
    }
    Ok(())
}

/// These apply only to named producers: an `acks: 0` for the service's own messages must not apply to dead letters.
fn collect_producer_properties(
    properties: &Properties,
    directory: &Path,
    notes: &mut Vec<Note>,
) -> Result<KafkaOverrides, ConfigError> {
    let mut collector = Collector::new(properties, directory);
    collector.collect_producer()?;
    collector.collect_map(&format!("{}.producer-properties", stream::BINDER))?;
    let mut overrides = KafkaOverrides::new();
    for property in collector.finish(notes)? {
        property.insert_into(&mut overrides);
    }
    Ok(overrides)
}

fn add_unused_key_notes(config: &mut Config, properties: &Properties) -> Result<(), ConfigError> {
    const CONNECTION_SCOPES: [&str; 3] = ["spring.kafka", "spring.kafka.consumer", stream::BINDER];
    for entry in properties.list_unused() {
        if CONNECTION_SCOPES
            .iter()
            .filter_map(|scope| entry.strip_prefix(scope))
            .any(|rest| kafka::is_security_property(&rest.join(".")))
        {
            return Err(entry.location.make_error(
                "keylane cannot honour this security setting: use Kafka's own ssl.* and sasl.* names below spring.kafka.properties",
            ));
        }
        let has_any_prefix = |prefixes: &[&str]| prefixes.iter().any(|prefix| entry.has_prefix(prefix));
        let last = entry.path.last().map(|last| last.to_lowercase()).unwrap_or_default();
        let (kind, text) = if has_any_prefix(&["spring.config.import"]) {
            (NoteKind::Warning, "imports are not followed: copy any Kafka settings from there into this file")
        } else if !has_any_prefix(&KAFKA_SECTIONS) {
            continue;
        } else if last.ends_with("serializer") || last == "serde" {
            (NoteKind::WithoutEffect, "it names a Java class; in keylane, the handler decodes")
        } else {
            (NoteKind::WithoutEffect, "keylane ignores it")
        };
        config.notes.push(entry.location.make_note(kind, text));
    }
    Ok(())
}

fn add_key_order_tip(config: &mut Config, syntax: Syntax) {
    let line = if syntax == Syntax::Yaml { "keylane.order: key" } else { "keylane.order=key" };
    let text = format_args!(
        "records run in partition order, as in Spring; to run different keys concurrently, add this line: {line}"
    );
    config.notes.push(Note::new(NoteKind::Tip, text));
}

/// Adds the differences that depend on the effective settings, so it runs after the environment and the flags.
pub(super) fn add_difference_notes(config: &mut Config) {
    let mut differences = Vec::new();
    for listener in config.listeners() {
        let name = &listener.name;
        if listener.dead_letter.is_none() && listener.on_exhausted == Exhausted::Hold {
            differences.push(format!(
                "{name}: after its last attempt a record is held and tried once a minute, where Spring skips it; set keylane.dead-letter or keylane.on-exhausted"
            ));
        }
        if listener.options.concurrency > listener.options.members {
            differences.push(format!(
                "{name}: up to {} records run concurrently, where Spring runs {}, one per group member; set keylane.concurrency",
                listener.options.concurrency, listener.options.members
            ));
        }
        differences.push(format!(
            "{name}: a call fails after {}, where Spring never cancels one; set keylane.handler-timeout",
            value::format_duration(listener.options.timeout)
        ));
    }
    if config.listeners.is_empty() && !config.defaults.kafka.contains_key(OFFSET_RESET) {
        differences.push(
            "a new group starts at the earliest offset; Spring Kafka's default is `latest`, which skips the backlog"
                .into(),
        );
    }
    differences.push("when every record fails, the listener pauses and probes, consuming no attempts".into());
    config.notes.extend(differences.iter().map(|text| Note::new(NoteKind::Difference, text)));
    if config.listeners().iter().all(|listener| listener.get_order() != Some(Order::Partition)) {
        config.notes.retain(|note| note.kind != NoteKind::Tip);
    }
}
