//! Spring's key spellings, profiles and bindings.

use super::*;
use crate::{CommitMode, Drain};

#[test]
fn key_spellings_are_equivalent() {
    for spelling in ["group-id", "groupId", "group_id", "GROUP-ID"] {
        assert_eq!(get_group(&load_properties(&format!("spring.kafka.consumer.{spelling}=g"))), "g");
    }
    for variable in ["SPRING_KAFKA_CONSUMER_GROUPID", "SPRING_KAFKA_CONSUMER_GROUP_ID"] {
        assert_eq!(
            get_group(&load_yaml_with(make_loader(&[(variable, "outer")]), "spring.kafka.consumer.group-id: ${UNSET}")),
            "outer"
        );
    }
}

#[test]
fn placeholder_may_have_the_name_of_its_key() {
    let text = "spring.kafka: {consumer.group-id: '${SPRING_KAFKA_CONSUMER_GROUP_ID:dev}', ssl.key-password: '${SPRING_KAFKA_SSL_SECRET}'}";
    assert_eq!(get_group(&load_yaml_with(make_loader(&[("SPRING_KAFKA_SSL_SECRET", "x")]), text)), "dev");
}

#[test]
fn properties_file_supports_lists_maps_and_documents() {
    let config = load_properties(
        "spring.kafka.bootstrap-servers[0]=a:1\nspring.kafka.bootstrap-servers[1]=b:2\n\
         spring.kafka.properties[session.timeout.ms]=7000\nspring.kafka.consumer.max-poll-interval=PT1M30S\n\
         spring.kafka.listener.immediate-stop=true\nspring.kafka.listener.ack-mode=TIME\nspring.kafka.listener.ack-time=2000\n\
         spring.datasource.password=${NOT_SET_HERE}\n\
         #---\nspring.config.activate.on-profile=prod\nspring.kafka.bootstrap-servers=prod",
    );
    assert_eq!(get_bootstrap_servers(&config), "a:1,b:2");
    assert_eq!((config.kafka.group.session_timeout, config.kafka.group.max_poll_interval), (7 * SECOND, 90 * SECOND));
    assert_eq!(
        (config.drain, config.listeners()[0].options.commit),
        (Drain::Running, CommitMode::Interval(2 * SECOND))
    );
    assert_note(&config, NoteKind::Tip, "keylane.order=key");
}

#[test]
fn profile_expressions_select_documents() {
    for (expression, expected) in
        [("prod", "on"), ("!prod", "off"), ("test, eu", "on"), ("prod & (us | eu)", "on"), ("prod & !eu", "off")]
    {
        let text = format!(
            "spring.profiles: {{active: live, group.live: [prod, eu]}}\nspring.kafka.consumer.group-id: off\n---\n\
             spring.config.activate.on-profile: '{expression}'\nspring.kafka.consumer.group-id: on"
        );
        assert_eq!(get_group(&load_yaml(&text)), expected, "{expression}");
    }
    assert_rejected("app.yml", "spring.profiles: a & (b", "app.yml:1: spring.profiles: expected profiles");
}

#[test]
fn profile_loads_its_own_file() {
    let files: [(&str, &[u8]); 2] = [
        ("application.yml", b"spring.kafka.consumer.group-id: base"),
        ("application-prod.properties", b"spring.kafka.consumer.group-id=prod"),
    ];
    assert_eq!(get_group(&load_files(make_loader(&[]), &files).unwrap()), "base");
    assert_eq!(get_group(&load_files(make_loader(&[]).profile("prod"), &files).unwrap()), "prod");
}

#[test]
fn binding_direction_is_inferred_from_name_or_settings() {
    let config = load_yaml(
        "spring.cloud.stream.bindings: {input.destination: a, x-in.destination: b, y-in-0.destination: c, grouped.group: g,
           tuned.consumer.max-attempts: 1, output.destination: d, y-out-0: {destination: e, group: g}, login.destination: f}",
    );
    let listeners: Vec<_> =
        config.listeners().iter().map(|listener| (listener.name.as_str(), listener.options.is_broadcast)).collect();
    assert_eq!(listeners, [("input", true), ("x-in", true), ("y-in-0", true), ("grouped", false), ("tuned", true)]);
    assert_eq!(config.producers.iter().map(|producer| producer.topic.as_str()).collect::<String>(), "def");
}

#[test]
fn bindings_inherit_defaults_and_the_spring_dead_letter_name() {
    let config = load_yaml(
        "spring.cloud.stream:
           default: {group: g, consumer: {concurrency: 2, max-attempts: 4}}
           bindings.pay-in-0: {destination: pay, consumer.maxAttempts: 5}
           kafka.bindings.pay-in-0.consumer: {enable-dlq: yes, startOffset: latest, configuration.fetch.min.bytes: 9}",
    );
    let listener = &config.listeners()[0];
    assert_eq!(
        (
            listener.options.members,
            listener.options.retry.get_max_attempts(),
            listener.dead_letter_topic().unwrap().as_str()
        ),
        (2, 5, "error.pay.g")
    );
    assert_eq!(
        (listener.kafka["auto.offset.reset"].as_str(), listener.kafka["fetch.min.bytes"].as_str()),
        ("latest", "9")
    );
    assert_rejected(
        "app.yml",
        "spring.cloud.stream: {bindings.input.destination: a, kafka.default.consumer.enableDlq: true}",
        "need a group",
    );
}

#[test]
fn one_named_kafka_binder_supplies_the_connection() {
    let binder = |name| {
        format!(
            "spring.cloud.stream.binders.{name}: {{type: kafka, environment.spring.cloud.stream.kafka.binder.brokers: {name}}}\n"
        )
    };
    let bindings = "spring.cloud.stream.bindings: {a-in.binder: east, b-in.binder: rabbit}\n";
    let config = load_yaml(&(binder("east") + bindings));
    assert_eq!((get_bootstrap_servers(&config).as_str(), config.listeners().len()), ("east:9092", 1));
    assert_note(&config, NoteKind::Warning, "b-in is ignored");
    assert_rejected("app.yml", &(binder("east") + &binder("west")), "one cluster");
}

#[test]
fn retry_topics_become_retries_in_place_and_a_dead_letter_topic() {
    let config = load_yaml_with(
        make_loader(&[]).set("topic", "pay"),
        "spring.kafka.retry.topic: {enabled: true, attempts: 4, backoff.delay: 2s}",
    );
    let listener = &config.listeners()[0];
    assert_eq!(
        (
            listener.options.retry.get_max_attempts(),
            listener.options.retry.get_first_backoff(),
            listener.dead_letter_topic().unwrap().as_str()
        ),
        (4, 2 * SECOND, "pay-dlt")
    );
}

#[test]
fn producer_properties_do_not_apply_to_dead_letters() {
    let config = load_yaml("spring.kafka: {producer.acks: 0, template.default-topic: out}");
    assert_eq!(config.producer("default").unwrap().1.get("acks").unwrap(), "0");
    assert_eq!(config.kafka.get("acks").unwrap(), "all");
}

#[test]
fn security_settings_are_applied_or_rejected() {
    let config = load_yaml(
        "spring.kafka:
           security.protocol: SASL_SSL
           ssl.trust-store-location: file:/etc/trust.jks
           jaas: {enabled: true, login-module: org.apache.kafka.common.security.plain.PlainLoginModule, options: {username: u, password: 'p\"w'}}",
    );
    let mut expected = keylane_client::Settings::default();
    expected
        .set(
            "sasl.jaas.config",
            "org.apache.kafka.common.security.plain.PlainLoginModule required username='u' password='p\"w';",
        )
        .unwrap();
    assert_eq!(config.kafka.security.sasl.jaas, expected.security.sasl.jaas);
    assert_eq!(config.kafka.get("ssl.truststore.location").unwrap(), "/etc/trust.jks");
    assert_rejected(
        "app.yml",
        "spring.kafka.ssl.bundle: corp",
        "app.yml:1: spring.kafka.ssl.bundle: keylane cannot honour",
    );
}

#[test]
fn profile_without_kafka_settings_adds_a_warning() {
    assert_note(
        &load_yaml_with(make_loader(&[]).profile("prod"), super::samples::STREAM),
        NoteKind::Warning,
        "under the profiles `prod`",
    );
}

#[test]
fn binding_without_a_group_defaults_to_the_latest_offset() {
    let text = "spring.cloud.stream.bindings.input.destination: a\n";
    assert!(load_yaml(text).to_string().contains("kafka.auto.offset.reset: latest"));
    let config = load_yaml(&format!("{text}spring.kafka.consumer.auto-offset-reset: earliest"));
    assert_eq!(config.listeners()[0].kafka["auto.offset.reset"], "earliest");
}
