//! What the rows of the settings tables provide, and the fields of an error.

use std::error::Error as _;

use super::*;
use crate::config::listener_settings::LISTENER_SETTINGS;
use crate::config::{Flag, ListenerConfig};

#[test]
fn each_listener_key_prints_the_value_that_it_parsed() {
    let values = [
        ("topic", "a,b"),
        ("pattern", "a.*"),
        ("group", "shop"),
        ("broadcast", "true"),
        ("members", "2"),
        ("order", "none"),
        ("concurrency", "7"),
        ("rate", "2.5"),
        ("max-attempts", "9"),
        ("backoff", "2s"),
        ("backoff-max", "3m"),
        ("backoff-multiplier", "1.5"),
        ("backoff-jitter", "0.25"),
        ("handler-timeout", "4s"),
        ("dead-letter", "dlq"),
        ("dead-letter-partitions", "6"),
        ("on-exhausted", "skip"),
        ("commit", "5 records"),
        ("http", "http://localhost/a"),
        ("http-ca", "ca.pem"),
        ("content-type", "text/plain"),
        ("unmatched", "fail"),
    ];
    for (key, value) in values {
        let mut listener = ListenerConfig::default();
        assert_ne!(listener.get(key).as_deref(), Some(value), "{key}");
        listener.set(key, value).unwrap();
        assert_eq!(listener.get(key).as_deref(), Some(value), "{key}");
    }
    let keys = LISTENER_SETTINGS.iter().map(|setting| setting.key);
    let untested: Vec<_> = keys.filter(|key| values.iter().all(|(tested, _)| tested != key)).collect();
    assert_eq!(untested, ["topics", "inbox", "http-header", "route-by", "routes", "kafka"]);
}

#[test]
fn default_of_each_flag_is_a_valid_value_that_changes_nothing() {
    let expected = make_loader(&[]).load().unwrap().to_string();
    let defaults: Vec<_> = Flag::list_all().iter().filter_map(|flag| Some((flag.key, flag.get_default()?))).collect();
    assert!(defaults.contains(&("concurrency", "64".into())) && defaults.contains(&("drain", "running".into())));
    for (key, default) in defaults {
        assert_eq!(make_loader(&[]).set(key, &default).load().unwrap().to_string(), expected, "{key}");
    }
}

#[test]
fn debug_output_hides_secrets() {
    let text = "{group: g, topic: t, http: 'http://localhost/?token=hunter2', http-header: 'Authorization: hunter2',
                 kafka.ssl.key.password: hunter2, producers.out.kafka.ssl.key.password: hunter2}";
    let loader = make_loader(&[("TOKEN", "hunter2")]).set("inbox-password", "hunter2");
    let config = load_yaml(text);
    let listener = config.listener("default").unwrap().set("ssl.key.password", "hunter2");
    let app = config.app("hunter2").listen(listener, crate::each(crate::Raw, async |_, _| Ok(())));
    let (listeners, producers) = (config.listeners(), &config.producers);
    let output = format!("{loader:?} {config:?} {listeners:?} {:?} {producers:?} {app:?}", listeners[0].http);
    assert!(output.contains("http://localhost/") && !output.contains("hunter2"), "{output}");
}

#[test]
fn error_has_its_location_and_source_as_fields() {
    let error = load_files(make_loader(&[]), &[("app.yml", b"group: g\nmembers: 0")]).unwrap_err();
    assert!(error.file().unwrap().ends_with("app.yml") && error.message().starts_with("expected a whole number"));
    assert_eq!((error.line(), error.key()), (Some(2), Some("members")));
    assert!(Config::load("no/such/file.yml").unwrap_err().source().unwrap().is::<std::io::Error>());
}
