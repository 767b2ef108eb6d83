//! Spring Cloud Stream: an input binding becomes a listener, and an output binding a producer.

use std::path::Path;
use std::time::Duration;

use keylane_client::Subscription;
use keylane_core::Retry;

use super::boot;
use super::client::Collector;
use super::direction::{BindingKeys, Declarations, Direction, STREAM};
use super::properties::{Properties, parse_entry};
use crate::config::error::{ConfigError, Note, NoteKind};
use crate::config::listener::{KafkaOverrides, ListenerConfig, ProducerConfig};
use crate::config::listener_settings::parse_multiplier;
use crate::config::resolved::Config;
use crate::config::source::Entry;
use crate::config::value::{self, ParseResult};
use crate::listener::CommitMode;

pub(super) const BINDER: &str = "spring.cloud.stream.kafka.binder";

const DEFAULT_MAX_ATTEMPTS: u32 = 3;
const DEFAULT_BACKOFF: Duration = Duration::from_secs(1);
const DEFAULT_BACKOFF_MAX: Duration = Duration::from_secs(10);
const DEFAULT_BACKOFF_MULTIPLIER: f64 = 2.0;

/// A named binder has its settings below `environment`. With only one Kafka binder, they apply to the whole app.
pub(super) fn promote_binder_environment(properties: &mut Properties) -> Result<(), ConfigError> {
    let mut environments = Vec::new();
    for binder in properties.list_child_names(&format!("{STREAM}.binders")) {
        let environment = format!("{STREAM}.binders.{binder}.environment");
        if is_kafka_binder(properties, &binder)? && properties.has_prefix(&environment) {
            environments.push(environment);
        }
    }
    if let [_, second, ..] = environments.as_slice() {
        let location = properties.get_map(second)?.first().map(|entry| entry.location.clone()).unwrap_or_default();
        return Err(
            location.make_error("an app talks to one cluster: give each Kafka binder a file and a process of its own")
        );
    }
    if let [environment] = environments.as_slice() {
        properties.promote_to_top_level(environment);
    }
    Ok(())
}

fn is_kafka_binder(properties: &Properties, binder: &str) -> Result<bool, ConfigError> {
    let kind = properties.get(&format!("{STREAM}.binders.{binder}.type"), value::parse_name)?;
    Ok(kind.as_deref().unwrap_or(binder) == "kafka")
}

/// The binder's connection settings, which override `spring.kafka.*`.
pub(super) fn collect_binder(collector: &mut Collector, properties: &Properties) -> Result<(), ConfigError> {
    let port = properties.get(&format!("{BINDER}.default-broker-port"), value::parse_count::<u16>)?;
    if let Some(entry) = properties.get_entry(&format!("{BINDER}.brokers"))? {
        let with_port = |broker: String| match port {
            Some(port) if !broker.contains(':') => format!("{broker}:{port}"),
            _ => broker,
        };
        let brokers: Vec<String> = value::parse_list(&entry.join_items()).into_iter().map(with_port).collect();
        collector.add("bootstrap.servers", brokers.join(","), entry);
    }
    collector.collect_jaas(&format!("{BINDER}.jaas"))?;
    collector.collect_map(&format!("{BINDER}.configuration"))
}

pub(super) fn apply_bindings(
    config: &mut Config,
    properties: &Properties,
    directory: &Path,
    producer_defaults: &KafkaOverrides,
) -> Result<(), ConfigError> {
    let declarations = Declarations::read(properties)?;
    for name in properties.list_child_names(&format!("{STREAM}.bindings")) {
        let binding = Binding { name, properties, directory };
        if let Some(entry) =
            binding.get_entry("", "binder")?.or(properties.get_entry(&format!("{STREAM}.default-binder"))?)
            && !is_kafka_binder(properties, &entry.join_items())?
        {
            let text = format_args!("{} is ignored, because its binder is not `kafka`", binding.name);
            config.notes.push(entry.location.make_note(NoteKind::Warning, text));
        } else if declarations.get_direction(&binding.name, binding.get_keys(), &mut config.notes) == Direction::Input {
            let listener = binding.build_listener(&config.defaults, &mut config.notes)?;
            config.listeners.push(listener);
        } else {
            config.producers.push(binding.build_producer(producer_defaults.clone(), &mut config.notes)?);
        }
    }
    Ok(())
}

struct Binding<'a> {
    name: String,
    properties: &'a Properties<'a>,
    directory: &'a Path,
}

/// The scope of a binding's keys that are specific to the Kafka binder.
const KAFKA_SCOPE: &str = "kafka";

impl Binding<'_> {
    /// Returns the two full keys of `key`: the default for all bindings, and this binding's, which takes precedence.
    fn get_full_keys(&self, scope: &str, key: &str) -> [String; 2] {
        [format!("{STREAM}.{scope}.default.{key}"), format!("{STREAM}.{scope}.bindings.{}.{key}", self.name)]
    }

    fn get_entry(&self, scope: &str, key: &str) -> Result<Option<Entry>, ConfigError> {
        let [default_key, binding_key] = self.get_full_keys(scope, key);
        Ok(self.properties.get_entry(&binding_key)?.or(self.properties.get_entry(&default_key)?))
    }

    fn get<T>(
        &self,
        scope: &str,
        key: &str,
        parse: impl FnMut(&str) -> ParseResult<T>,
    ) -> Result<Option<T>, ConfigError> {
        self.get_entry(scope, key)?.map(|entry| parse_entry(&entry, parse)).transpose()
    }

    /// Returns the entry of the boolean `key`, if it is true.
    fn get_enabled_entry(&self, scope: &str, key: &str) -> Result<Option<Entry>, ConfigError> {
        Ok(self
            .get(scope, key, value::parse_boolean)?
            .filter(|is_enabled| *is_enabled)
            .and(self.get_entry(scope, key)?))
    }

    fn get_keys(&self) -> BindingKeys {
        let has_key = |scope, key| self.properties.has_prefix(&self.get_full_keys(scope, key)[1]);
        BindingKeys {
            has_group: has_key("", "group"),
            has_consumer: has_key("", "consumer") || has_key(KAFKA_SCOPE, "consumer"),
            has_producer: has_key("", "producer") || has_key(KAFKA_SCOPE, "producer"),
        }
    }

    fn get_destination(&self) -> Result<String, ConfigError> {
        Ok(self.get("", "destination", value::parse_name)?.unwrap_or_else(|| self.name.clone()))
    }

    fn build_listener(&self, defaults: &ListenerConfig, notes: &mut Vec<Note>) -> Result<ListenerConfig, ConfigError> {
        let mut listener =
            ListenerConfig { name: self.name.clone(), kafka: defaults.kafka.clone(), ..ListenerConfig::default() };
        let source = if self.get_enabled_entry(KAFKA_SCOPE, "consumer.destination-is-pattern")?.is_some() {
            "pattern"
        } else {
            "topic"
        };
        listener.options.lane_policy = defaults.options.lane_policy.clone();
        listener.options.subscription = Subscription::Topics(vec![self.name.clone()]);
        self.get("", "destination", |text| listener.set_value(source, text))?;
        listener.options.is_broadcast = true;
        self.get("", "group", |text| listener.set_value("group", text))?;
        self.get("", "content-type", |text| listener.set_value("content-type", text))?;
        self.get("", "consumer.concurrency", |text| listener.set_value("members", text))?;
        if let Some(entry) = self.get_enabled_entry("", "consumer.batch-mode")? {
            notes.push(entry.location.make_note(NoteKind::Difference, boot::BATCH_NOTE));
        }
        if let Some(entry) = self.get_entry("", "consumer.auto-startup")?
            && !parse_entry(&entry, value::parse_boolean)?
        {
            notes.push(entry.location.make_note(NoteKind::Warning, "the listener starts with the app regardless"));
        }
        self.apply_retry(&mut listener, notes)?;
        self.apply_dead_letters(&mut listener, notes)?;
        self.apply_consumer(&mut listener, notes)?;
        Ok(listener)
    }

    fn apply_retry(&self, listener: &mut ListenerConfig, notes: &mut Vec<Note>) -> Result<(), ConfigError> {
        let max_attempts = self.get("", "consumer.max-attempts", value::parse_count)?.unwrap_or(DEFAULT_MAX_ATTEMPTS);
        let backoff = self.get("", "consumer.back-off-initial-interval", value::parse_spring_duration)?;
        let backoff_max = self.get("", "consumer.back-off-max-interval", value::parse_spring_duration)?;
        let multiplier = self.get("", "consumer.back-off-multiplier", parse_multiplier)?;
        listener.options.retry = Retry::attempts(max_attempts)
            .backoff(backoff.unwrap_or(DEFAULT_BACKOFF))
            .backoff_max(backoff_max.unwrap_or(DEFAULT_BACKOFF_MAX))
            .multiplier(multiplier.unwrap_or(DEFAULT_BACKOFF_MULTIPLIER));

        let has_exception_rules = self
            .get_full_keys("", "consumer.retryable-exceptions")
            .iter()
            .any(|prefix| self.properties.has_prefix(prefix));
        if has_exception_rules {
            let text = format_args!(
                "{}: Java's exception classes do not apply; a failure is retried unless it is permanent (HTTP 400, 413 or 422)",
                self.name
            );
            notes.push(Note::new(NoteKind::Difference, text));
        } else if let Some(entry) = self.get_entry("", "consumer.default-retryable")?
            && !parse_entry(&entry, value::parse_boolean)?
        {
            let text = format_args!(
                "Spring ignores this while retryable-exceptions is empty, and so does keylane: a record gets {max_attempts} attempts; for one, set max-attempts: 1"
            );
            notes.push(entry.location.make_note(NoteKind::Warning, text));
        }
        Ok(())
    }

    fn apply_dead_letters(&self, listener: &mut ListenerConfig, notes: &mut Vec<Note>) -> Result<(), ConfigError> {
        let Some(enabled) = self.get_enabled_entry(KAFKA_SCOPE, "consumer.enable-dlq")? else { return Ok(()) };
        if listener.options.is_broadcast {
            return Err(enabled.location.make_error(format_args!(
                "dead letters need a group: set {}",
                self.get_full_keys("", "group")[1].replace("..", ".")
            )));
        }
        let name = self.get(KAFKA_SCOPE, "consumer.dlq-name", value::parse_name)?;
        listener.dead_letter = Some(name.unwrap_or_else(|| "error.{topic}.{group}".into()));
        listener.options.dead_letter_partitions =
            self.get(KAFKA_SCOPE, "consumer.dlq-partitions", value::parse_count)?;
        let text = "dead letters carry kafka_dlt-* headers, not x-original-*; if the write fails, the record waits instead of being lost";
        notes.push(enabled.location.make_note(NoteKind::Difference, text));
        Ok(())
    }

    fn apply_consumer(&self, listener: &mut ListenerConfig, notes: &mut Vec<Note>) -> Result<(), ConfigError> {
        if self.get_enabled_entry(KAFKA_SCOPE, "consumer.ack-each-record")?.is_some() {
            listener.options.commit = CommitMode::EachRecord;
        }
        let mut collector = Collector::new(self.properties, self.directory);
        for prefix in self.get_full_keys(KAFKA_SCOPE, "consumer") {
            listener.options.commit =
                boot::parse_ack_mode(self.properties, &prefix, notes)?.unwrap_or(listener.options.commit);
            collector.collect_map(&format!("{prefix}.configuration"))?;
        }
        if let Some(entry) = self.get_entry(KAFKA_SCOPE, "consumer.start-offset")? {
            collector.add("auto.offset.reset", entry.join_items().to_lowercase(), entry);
        }
        if let Some(entry) = self.get_enabled_entry(KAFKA_SCOPE, "consumer.reset-offsets")? {
            let text = "offsets are not reset at each start; use `keylane groups --reset-offsets`, or a binding without a group";
            notes.push(entry.location.make_note(NoteKind::Warning, text));
        }
        for property in collector.finish(notes)? {
            property.apply_to_listener(listener)?;
        }
        Ok(())
    }

    fn build_producer(&self, mut kafka: KafkaOverrides, notes: &mut Vec<Note>) -> Result<ProducerConfig, ConfigError> {
        let mut collector = Collector::new(self.properties, self.directory);
        if let Some(entry) = self.get_entry(KAFKA_SCOPE, "producer.compression-type")? {
            collector.add("compression.type", entry.join_items().to_lowercase(), entry);
        }
        for prefix in self.get_full_keys(KAFKA_SCOPE, "producer.configuration") {
            collector.collect_map(&prefix)?;
        }
        for property in collector.finish(notes)? {
            property.insert_into(&mut kafka);
        }
        Ok(ProducerConfig { name: self.name.clone(), topic: self.get_destination()?, kafka })
    }
}
