//! Validates Kafka client properties while their location is known, and applies them to the app, a listener or a
//! producer.

use keylane_client::{PropertySupport, Settings};

use super::error::{ConfigError, Note, NoteKind};
use super::listener::{KafkaOverrides, ListenerConfig, OFFSET_RESET};
use super::resolved::Config;
use super::source::Entry;
use super::value;

/// A Kafka property that keylane supports, with a valid value.
pub(super) struct Property {
    name: String,
    value: String,
    entry: Entry,
}

/// How to treat a property name that keylane does not know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UnknownProperty {
    /// The source was written for keylane, so the name is an error.
    Reject,
    /// The source was written for Java, where serializers and plugins define their own properties.
    Warn,
}

impl Property {
    /// Validates the value of `entry` for the property `name`. An ignored property adds a note, and returns `None`.
    pub(super) fn parse(
        name: &str,
        entry: &Entry,
        on_unknown: UnknownProperty,
        notes: &mut Vec<Note>,
    ) -> Result<Option<Self>, ConfigError> {
        let try_value = |value: &str| Settings::default().set(name, value).map(|()| value.to_owned());
        let value = value::parse_maybe_quoted(&entry.join_items(), try_value);
        match (Settings::get_support(name), value) {
            (PropertySupport::Ignored, Ok(_)) => {
                notes.push(entry.location.make_note(NoteKind::WithoutEffect, "keylane ignores it"))
            }
            (_, Ok(value)) => return Ok(Some(Self { name: name.to_owned(), value, entry: entry.clone() })),
            (PropertySupport::Unknown, Err(error)) if on_unknown == UnknownProperty::Warn => {
                notes.push(if is_serializer_property(name) {
                    entry.location.make_note(
                        NoteKind::WithoutEffect,
                        "it is for a Java serializer; in keylane, the handler decodes",
                    )
                } else {
                    entry.location.make_note(NoteKind::Warning, format_args!("ignored: {error}"))
                });
            }
            (_, Err(error)) => {
                let is_name_shown = error.setting().is_some_and(|setting| entry.location.has_key_suffix(setting));
                let message = if is_name_shown { error.message().to_owned() } else { error.to_string() };
                return Err(entry.location.make_error(message).with_source(error));
            }
        }
        Ok(None)
    }

    /// Sets the property for the whole app, replacing the overrides of all listeners and producers.
    pub(super) fn apply_to_app(self, config: &mut Config) -> Result<(), ConfigError> {
        for producer in &mut config.producers {
            producer.kafka.remove(&self.name);
        }
        for listener in config.iter_listeners_and_defaults() {
            listener.kafka.remove(&self.name);
            // A broadcast listener starts at the latest offset unless it has an override of its own.
            if self.name == OFFSET_RESET {
                listener.kafka.insert(self.name.clone(), self.value.clone());
            }
            self.apply_group_id(listener)?;
        }
        config
            .kafka
            .set(&self.name, &self.value)
            .map_err(|error| self.entry.location.make_error(&error).with_source(error))
    }

    pub(super) fn apply_to_listener(self, listener: &mut ListenerConfig) -> Result<(), ConfigError> {
        if self.name == "bootstrap.servers" || is_security_property(&self.name) {
            return Err(self
                .entry
                .location
                .make_error("the listeners of an app share one connection: set this for the whole app"));
        }
        self.apply_group_id(listener)?;
        if !self.is_group_id() {
            self.insert_into(&mut listener.kafka);
        }
        Ok(())
    }

    pub(super) fn insert_into(self, overrides: &mut KafkaOverrides) {
        overrides.insert(self.name, self.value);
    }

    fn is_group_id(&self) -> bool {
        self.name == "group.id"
    }

    /// `group.id` is another name for a listener's `group`.
    fn apply_group_id(&self, listener: &mut ListenerConfig) -> Result<(), ConfigError> {
        if !self.is_group_id() {
            return Ok(());
        }
        listener.set_value("group", &self.value).map_err(|message| self.entry.location.make_error(message))
    }
}

pub(super) fn is_security_property(name: &str) -> bool {
    name.to_lowercase().split('.').next().is_some_and(|first| ["security", "ssl", "sasl", "jaas"].contains(&first))
}

fn is_serializer_property(name: &str) -> bool {
    ["spring.", "schema.", "basic.auth.", "bearer.auth.", "specific.", "auto.register.", "apicurio."]
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// Returns `base` with the `overrides` of one listener or producer applied.
pub(super) fn merge_overrides(base: &Settings, overrides: &KafkaOverrides) -> Result<Settings, ConfigError> {
    let mut settings = base.clone();
    for (name, value) in overrides {
        settings.set(name, value).map_err(ConfigError::from_client_error)?;
    }
    Ok(settings)
}
