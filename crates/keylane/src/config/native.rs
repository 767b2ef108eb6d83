//! Applies keylane's own keys, which have the same names in a file, in the environment and as flags.

use std::collections::BTreeMap;

use keylane_client::{PropertySupport, Settings};

use super::app_settings::APP_SETTINGS;
use super::error::{ConfigError, Note};
use super::kafka::{Property, UnknownProperty};
use super::listener::{ListenerConfig, ProducerConfig};
use super::listener_settings::LISTENER_SETTINGS;
use super::resolved::Config;
use super::setting::{EXPECTED_MAP, find_setting};
use super::source::{Entry, Environment, normalize_name};
use super::value;

const BOOTSTRAP_KEYS: &[&str] = &["bootstrap-server", "bootstrap-servers"];
const SECTION_KEYS: &[&str] = &["listeners", "producers"];
const PRODUCER_KEYS: &[&str] = &["topic", "kafka"];
const MAP_KEYS: &[&str] = &["kafka", "routes", "http-header"];

/// Applies a file's entries. Top-level keys go first, since each listener's own keys override them.
pub(super) fn apply_file(config: &mut Config, entries: &[Entry]) -> Result<(), ConfigError> {
    let (listener_entries, other_entries): (Vec<_>, Vec<_>) =
        entries.iter().partition(|entry| entry.has_prefix("listeners"));
    let (producer_entries, top_level_entries): (Vec<_>, Vec<_>) =
        other_entries.into_iter().partition(|entry| entry.has_prefix("producers"));
    for entry in top_level_entries {
        apply_top_level_key(config, entry)?;
    }
    for (name, entry) in split_section(&listener_entries, &list_listener_keys())? {
        let index = config.listeners.iter().position(|other| normalize_name(&other.name) == normalize_name(&name));
        let index = index.unwrap_or_else(|| {
            config.listeners.push(ListenerConfig { name, ..config.defaults.clone() });
            config.listeners.len() - 1
        });
        apply_listener_key(&mut config.listeners[index], &entry, &mut config.notes)?;
    }
    for (name, entry) in split_section(&producer_entries, PRODUCER_KEYS)? {
        let index = config.producers.iter().position(|producer| producer.name == name).unwrap_or_else(|| {
            config.producers.push(ProducerConfig { topic: name.clone(), name, ..ProducerConfig::default() });
            config.producers.len() - 1
        });
        apply_producer_key(&mut config.producers[index], &entry, &mut config.notes)?;
    }
    Ok(())
}

/// Applies variables such as `KEYLANE_MAX_ATTEMPTS` and `KEYLANE_KAFKA_SESSION_TIMEOUT_MS`.
pub(super) fn apply_environment(config: &mut Config, environment: &Environment) -> Result<(), ConfigError> {
    let keys = list_top_level_keys();
    for (variable, value) in environment {
        let Some(name) = variable.strip_prefix("KEYLANE_") else { continue };
        let key = match name.strip_prefix("KAFKA_") {
            Some(_) if is_kubernetes_service_variable(name) => continue,
            Some(property) => format!("kafka.{}", property.to_lowercase().replace('_', ".")),
            // Other variables share the prefix, such as those that Kubernetes injects for a Service named keylane.
            None => match find_key(name, &keys) {
                Some(key) => key.to_owned(),
                None => continue,
            },
        };
        apply_top_level_key(config, &Entry::from_override(&key, value, variable))?;
    }
    Ok(())
}

/// Whether Kubernetes could have injected `name` for a Service such as `keylane-kafka` or `keylane-kafka-bootstrap`.
///
/// Its variables end in `_SERVICE_HOST`, or have the word `PORT`. No Kafka client property does either.
fn is_kubernetes_service_variable(name: &str) -> bool {
    name.ends_with("_SERVICE_HOST") || name.split('_').any(|word| word == "PORT")
}

/// Applies `entry` to the app or, if it has a listener's key, to every listener.
pub(super) fn apply_top_level_key(config: &mut Config, entry: &Entry) -> Result<(), ConfigError> {
    let (key, map_key) = resolve_key(entry, &[&list_top_level_keys(), SECTION_KEYS].concat())?;
    if let ("kafka", Some(property)) = (key, &map_key) {
        return apply_kafka_property(config, property, entry, UnknownProperty::Reject);
    }
    if BOOTSTRAP_KEYS.contains(&key) {
        return apply_kafka_property(config, "bootstrap.servers", entry, UnknownProperty::Reject);
    }
    if let Some(setting) = find_setting(APP_SETTINGS, key) {
        return (setting.set)(config, entry.join_items().trim()).map_err(|message| entry.location.make_error(message));
    }
    for listener in config.iter_listeners_and_defaults() {
        apply_listener_key(listener, entry, &mut Vec::new())?;
    }
    Ok(())
}

/// Sets the Kafka property `name` for the whole app, to the value of `entry`.
pub(super) fn apply_kafka_property(
    config: &mut Config,
    name: &str,
    entry: &Entry,
    on_unknown: UnknownProperty,
) -> Result<(), ConfigError> {
    match Property::parse(name, entry, on_unknown, &mut config.notes)? {
        Some(property) => property.apply_to_app(config),
        None => Ok(()),
    }
}

fn apply_listener_key(listener: &mut ListenerConfig, entry: &Entry, notes: &mut Vec<Note>) -> Result<(), ConfigError> {
    let text = entry.join_items();
    let result = match resolve_key(entry, &list_listener_keys())? {
        ("kafka", Some(name)) => {
            if let Some(property) = Property::parse(&name, entry, UnknownProperty::Reject, notes)? {
                property.apply_to_listener(listener)?;
            }
            Ok(())
        }
        ("routes", Some(header_value)) => listener.http.add_route(header_value, text.trim()),
        ("http-header", Some(name)) => listener.http.add_header(&name, text.trim()),
        ("http-header", None) => entry.items.iter().try_for_each(|line| listener.http.add_header_line(line.trim())),
        (key, _) => value::parse_maybe_quoted(&text, |text| listener.set_value(key, text)),
    };
    result.map_err(|message| entry.location.make_error(message))
}

fn apply_producer_key(producer: &mut ProducerConfig, entry: &Entry, notes: &mut Vec<Note>) -> Result<(), ConfigError> {
    match resolve_key(entry, PRODUCER_KEYS)? {
        ("kafka", Some(name)) => {
            if let Some(property) = Property::parse(&name, entry, UnknownProperty::Reject, notes)? {
                property.insert_into(&mut producer.kafka);
            }
        }
        ("topic", _) => {
            let topic = value::parse_name(entry.join_items().trim());
            producer.topic = topic.map_err(|message| entry.location.make_error(message))?;
        }
        _ => return Err(entry.location.make_error(EXPECTED_MAP)),
    }
    Ok(())
}

fn list_listener_keys() -> Vec<&'static str> {
    LISTENER_SETTINGS.iter().map(|setting| setting.key).collect()
}

/// Returns the keys of the app and of a listener, without the sections.
fn list_top_level_keys() -> Vec<&'static str> {
    let app_keys = APP_SETTINGS.iter().map(|setting| setting.key);
    BOOTSTRAP_KEYS.iter().copied().chain(app_keys).chain(list_listener_keys()).collect()
}

/// Returns which of `keys` the `entry` sets and, if that key holds a map, the key within the map.
fn resolve_key(entry: &Entry, keys: &[&'static str]) -> Result<(&'static str, Option<String>), ConfigError> {
    if let Some(key) = keys.iter().find(|key| entry.has_key(key)) {
        return Ok((key, None));
    }
    for key in MAP_KEYS.iter().filter(|key| keys.contains(key)) {
        if let Some(map_path) = entry.strip_prefix(key) {
            return Ok((key, Some(map_path.join("."))));
        }
    }
    let name = entry.path.join(".");
    let hint = match Settings::get_support(&name) {
        PropertySupport::Unknown => value::format_nearest_hint(&name, keys.iter().copied()),
        _ => "; Kafka's own properties go below `kafka:`".into(),
    };
    Err(entry.location.make_error(format_args!("keylane has no such key{hint}")))
}

/// Splits each `SECTION.NAME.KEY` into the name and an entry for the key. The section may also be a list whose items
/// have a `name`.
fn split_section(entries: &[&Entry], keys: &[&'static str]) -> Result<Vec<(String, Entry)>, ConfigError> {
    let mut explicit_names = BTreeMap::new();
    let mut named_entries = Vec::new();
    for entry in entries {
        let path = &entry.path[1..];
        if path.len() < 2 {
            return Err(entry.location.make_error("expected a name, with indented `key: value` lines below it"));
        }
        // A name may contain dots, so it extends to the first segment that is a key.
        let key_index = (1..path.len()).find(|index| find_key(&path[*index], keys).is_some()).unwrap_or(1);
        let (name, key) = (path[..key_index].join("."), &path[key_index..]);
        if key == ["name"] {
            explicit_names.insert(name, entry.join_items());
        } else {
            named_entries.push((name, Entry { path: key.to_vec(), ..(*entry).clone() }));
        }
    }
    for (name, _) in &mut named_entries {
        if let Some(explicit_name) = explicit_names.get(name) {
            name.clone_from(explicit_name);
        }
    }
    Ok(named_entries)
}

/// Returns the one of `keys` that `name` is a spelling of.
fn find_key(name: &str, keys: &[&'static str]) -> Option<&'static str> {
    keys.iter().copied().find(|key| normalize_name(key) == normalize_name(name))
}
