//! keylane's own keys.

use super::*;
use crate::config::UnmatchedRecords;
use crate::{CommitMode, Order};

const SHOP: &str = "
bootstrap-server: ${KAFKA:PLAINTEXT://kafka, [::1]:9093}
group: shop
buffer: 16MiB
listeners:
  orders.v1:
    topic: [orders, refunds]
    concurrency: '256'
    dead-letter: '{topic}.{group}.dlq'
    commit: 100 records
    routes:
      com.shop.OrderPlaced: http://localhost:8080/placed?token=hunter2
    unmatched: skip
    http-header:
      Authorization: Bearer ${TOKEN:hunter2}
  audit:
    pattern: audit-.*
    order: none
    kafka:
      session.timeout.ms: 9000
max-attempts: 5
producers:
  receipts:
    kafka.compression.type: lz4
";

#[test]
fn listeners_inherit_top_level_keys() {
    let config = load_yaml(SHOP);
    assert_eq!((get_bootstrap_servers(&config).as_str(), config.buffer), ("kafka:9092,[::1]:9093", 16 << 20));
    let [orders, audit] = config.listeners() else { panic!("{config}") };
    assert_eq!((orders.name.as_str(), orders.get_topics().join(" ").as_str()), ("orders.v1", "orders refunds"));
    assert_eq!(
        (orders.options.concurrency, orders.options.retry.get_max_attempts(), orders.options.commit),
        (256, 5, CommitMode::Count(100))
    );
    assert_eq!(orders.dead_letter_topic().unwrap(), "{topic}.shop.dlq");
    assert_eq!(orders.http.routes["com.shop.OrderPlaced"], "http://localhost:8080/placed?token=hunter2");
    assert_eq!(
        (orders.http.unmatched, orders.http.headers["authorization"].as_str()),
        (Some(UnmatchedRecords::Skip), "Bearer hunter2")
    );
    assert_eq!(
        (
            audit.get_pattern(),
            audit.get_order().unwrap(),
            audit.options.concurrency,
            audit.options.retry.get_max_attempts()
        ),
        (Some("audit-.*"), Order::None, 64, 5)
    );
    assert_eq!(audit.kafka["session.timeout.ms"], "9000");
    let (topic, settings) = config.producer("receipts").unwrap();
    assert_eq!((topic, settings.get("compression.type").unwrap().as_str()), ("receipts", "lz4"));
}

#[test]
fn default_retry_schedule_matches_the_builder() {
    let built = load_yaml("{topic: t, group: g}").listener("default").unwrap();
    assert_eq!(built.retry, crate::Retry::default());
}

#[test]
fn on_exhausted_conflicts_with_dead_letter_unless_inherited() {
    let check = |text: &str| {
        let config = load_yaml(text);
        let handler = crate::each(crate::Raw, async |(), _| Ok(()));
        config.app(()).listen(config.listeners()[0].build().unwrap(), handler).check()
    };
    check("{group: g, on-exhausted: skip, listeners: {a: {topic: t, dead-letter: d}}}").unwrap();
    for text in [
        "{group: g, topic: t, on-exhausted: skip, dead-letter: d}",
        "{group: g, dead-letter: d, listeners: {a: {topic: t, on-exhausted: stop}}}",
    ] {
        assert!(check(text).unwrap_err().to_string().contains("set only one"), "{text}");
    }
}

#[test]
fn listeners_may_be_a_list() {
    let config = load_yaml("listeners:\n- topic: a\n  name: first\n- {name: second, topic: b}");
    let names: Vec<_> =
        config.listeners().iter().map(|listener| format!("{} {}", listener.name, listener.get_topics()[0])).collect();
    assert_eq!(names, ["first a", "second b"]);
}

#[test]
fn flags_override_the_environment_which_overrides_the_file() {
    let environment = make_loader(&[
        ("KEYLANE_CONCURRENCY", "7"),
        ("KEYLANE_KAFKA_SESSION_TIMEOUT_MS", "7000"),
        ("KEYLANE_PORT", "x"),
    ]);
    let get_effective_values = |loader: Loader| {
        let config = load_yaml_with(loader, SHOP);
        assert!(config.listeners()[1].kafka.is_empty());
        (config.listeners()[0].options.concurrency, config.kafka.group.session_timeout)
    };
    assert_eq!(get_effective_values(environment.clone()), (7, 7 * SECOND));
    assert_eq!(
        get_effective_values(environment.set("concurrency", "8").set_kafka("session.timeout.ms", "8000")),
        (8, 8 * SECOND)
    );
}

#[test]
fn printed_settings_hide_tokens() {
    let printed = load_yaml(SHOP).to_string();
    assert!(
        printed.contains("http-header.authorization: (hidden)") && printed.contains("kafka.session.timeout.ms: 9000")
    );
    assert!(!printed.contains("hunter2"), "{printed}");
}

#[test]
fn placeholders_nest_and_can_be_escaped() {
    assert_eq!(get_group(&load_yaml_with(make_loader(&[("B", "b")]), r"group: ${A:${B:c}}-${C:}\${D}")), "b-${D}");
}

#[test]
fn errors_include_file_line_and_key() {
    for (text, expected) in [
        (
            "listeners:\n  a:\n    concurency: 3",
            "app.yml:3: listeners.a.concurency: keylane has no such key; the nearest is `concurrency`",
        ),
        ("concurrency: 0", "app.yml:1: concurrency: expected a whole number from 1"),
        ("\nbackoff: 500", "app.yml:2: backoff: expected a duration"),
        ("buffer: 64", "such as 64MiB"),
        ("order: keys", "expected one of key, partition, none"),
        ("group: ${GROUP}", "app.yml:1: group: GROUP is not set"),
        ("group: ${GROUP", "never closed"),
        ("http: localhost:8080", "starts with http://"),
        ("http: http://me:secret@localhost", "must not hold a password"),
        ("session.timeout.ms: 1", "go below `kafka:`"),
        ("kafka:\n  sesion.timeout.ms: 1", "app.yml:2: kafka.sesion.timeout.ms: unknown Kafka setting"),
        ("listeners.a.kafka.security.protocol: SSL", "share one connection"),
    ] {
        assert_rejected("app.yml", text, expected);
    }
}

#[test]
fn variables_that_kubernetes_injects_for_a_service_are_ignored() {
    let mut variables = vec![("KEYLANE_KAFKA_CLIENT_ID".to_owned(), "shop".to_owned())];
    for service in ["KEYLANE", "KEYLANE_KAFKA", "KEYLANE_KAFKA_BOOTSTRAP", "KEYLANE_KAFKA_0_EXTERNAL"] {
        for (suffix, value) in [
            ("SERVICE_HOST", "10.0.0.1"),
            ("SERVICE_PORT", "9092"),
            ("SERVICE_PORT_TCP_CLIENTS", "9092"),
            ("PORT", "tcp://10.0.0.1:9092"),
            ("PORT_9092_TCP", "tcp://10.0.0.1:9092"),
            ("PORT_9092_TCP_PROTO", "tcp"),
            ("PORT_9092_TCP_PORT", "9092"),
            ("PORT_9092_TCP_ADDR", "10.0.0.1"),
        ] {
            variables.push((format!("{service}_{suffix}"), value.to_owned()));
        }
    }
    let config = Loader::default().environment(variables).load().unwrap();
    assert_eq!((config.kafka.client_id.as_str(), config.notes.len()), ("shop", 0));
    assert!(make_loader(&[("KEYLANE_KAFKA_SESION_TIMEOUT_MS", "1")]).load().is_err());
}
