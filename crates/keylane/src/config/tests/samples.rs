//! Complete sample files of each supported format.

use keylane_client::{Assignor, Isolation, OffsetReset};

use super::*;
use crate::{CommitMode, Drain, Exhausted, Order};

pub(super) const BOOT: &str = include_str!("../../../tests/samples/spring-boot.yml");
pub(super) const STREAM: &str = include_str!("../../../tests/samples/spring-cloud-stream.yml");
pub(super) const CLIENT: &str = include_str!("../../../tests/samples/client.properties");

#[test]
fn spring_boot_file_is_applied() {
    let config = load_yaml(BOOT);
    assert_eq!(get_bootstrap_servers(&config), "localhost:9092");
    assert_eq!((config.shutdown_timeout, config.drain), (20 * SECOND, Drain::Fetched));
    let (kafka, fetch) = (&config.kafka.group, &config.kafka.fetch);
    assert_eq!(
        (kafka.auto_offset_reset, kafka.enable_auto_commit, kafka.max_poll_records),
        (OffsetReset::Earliest, false, 200)
    );
    assert_eq!((kafka.session_timeout, kafka.assignors.as_slice()), (15 * SECOND, [Assignor::Sticky].as_slice()));
    assert_eq!((fetch.max_wait, fetch.min_bytes, fetch.isolation), (SECOND / 2, 1024, Isolation::ReadUncommitted));
    let [listener] = config.listeners() else { panic!("{config}") };
    assert_eq!(
        (get_group(&config), listener.options.members, listener.get_order().unwrap()),
        ("billing", 3, Order::Partition)
    );
    assert_eq!(
        (listener.options.retry.get_max_attempts(), listener.options.retry.get_first_backoff(), listener.on_exhausted),
        (10, Duration::ZERO, Exhausted::Hold)
    );
    assert_eq!(listener.options.commit, CommitMode::EachRecord);
    assert_note(&config, NoteKind::WithoutEffect, "app.yml:18: spring.kafka.consumer.value-deserializer");
    assert_note(&config, NoteKind::WithoutEffect, "spring.json.trusted.packages");
    assert_note(&config, NoteKind::Difference, "where Spring skips it");
    assert_note(&config, NoteKind::Tip, "keylane.order: key");
}

#[test]
fn profiles_and_placeholders_read_the_environment() {
    let config =
        load_yaml_with(make_loader(&[("SPRING_PROFILES_ACTIVE", "prod"), ("KAFKA_BROKERS", "a:1, b:2")]), BOOT);
    assert_eq!((get_group(&config), get_bootstrap_servers(&config).as_str()), ("billing-prod", "a:1,b:2"));
    assert_eq!(
        get_group(&load_yaml_with(make_loader(&[("SPRING_PROFILES_ACTIVE", "prod")]).profile("test"), BOOT)),
        "billing"
    );
}

#[test]
fn spring_boot_file_needs_the_topic_from_code() {
    let config = load_yaml(BOOT);
    assert!(config.listener("default").err().unwrap().to_string().contains("give --topic"));
    assert!(config.listener_on(&["invoices"]).is_ok());
}

#[test]
fn spring_cloud_stream_file_is_applied() {
    let config = load_yaml(STREAM);
    assert_eq!((get_bootstrap_servers(&config).as_str(), config.shutdown_timeout), ("localhost:9092", 30 * SECOND));
    let [listener] = config.listeners() else { panic!("{config}") };
    assert_eq!(
        (listener.name.as_str(), listener.get_topics().join(",").as_str(), get_group(&config)),
        ("event-in", "shop-events", "inventory")
    );
    assert_eq!(
        (listener.get_order().unwrap(), listener.options.members, listener.options.is_broadcast),
        (Order::Partition, 1, false)
    );
    assert_eq!(
        (
            listener.options.retry.get_max_attempts(),
            listener.options.retry.get_first_backoff(),
            listener.options.retry.get_backoff_max(),
            listener.options.retry.get_multiplier()
        ),
        (3, SECOND, SECOND, 1.0)
    );
    assert_eq!(
        (listener.dead_letter_topic().as_deref(), listener.options.dead_letter_partitions),
        (Some("dlq-orders"), Some(1))
    );
    assert_eq!(config.producer("event-out").unwrap().0, "shop-events");
    assert_note(&config, NoteKind::Warning, "defaultRetryable: Spring ignores this");
    assert_note(&config, NoteKind::WithoutEffect, "streams.binder.configuration.default.key.serde");
    assert!(!config.to_string().contains("hibernate"));
}

#[test]
fn input_binding_is_looked_up_by_name() {
    let config = load_yaml(STREAM);
    assert!(config.listener("event-in").is_ok());
    assert!(config.listener("event-out").err().unwrap().to_string().ends_with("they have event-in"));
}

#[test]
fn suggested_line_enables_key_order() {
    let config = load_yaml(&format!("{STREAM}keylane.order: key\n"));
    assert_eq!(config.listeners()[0].get_order().unwrap(), Order::Key);
    assert!(config.notes.iter().all(|note| note.kind != NoteKind::Tip));
}

#[test]
fn client_properties_are_applied_with_the_password_hidden() {
    let config = load_properties(CLIENT);
    let mut expected = keylane_client::Settings::new("localhost:9094").unwrap();
    let jaas = "org.apache.kafka.common.security.scram.ScramLoginModule required username=\"billing\" password='not=a;real secret';";
    for (name, value) in
        [("security.protocol", "SASL_SSL"), ("sasl.mechanism", "SCRAM-SHA-512"), ("sasl.jaas.config", jaas)]
    {
        expected.set(name, value).unwrap();
    }
    assert_eq!(config.kafka.in_force(), expected.in_force());
    assert_eq!(config.kafka.security.sasl.jaas, expected.security.sasl.jaas);
    assert_note(&config, NoteKind::WithoutEffect, "app.properties:8: client.dns.lookup");
    assert!(!format!("{config} {config:?} {:?}", config.kafka).contains("real secret"));
}
