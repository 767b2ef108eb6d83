//! Parsing, validation and redaction of settings.

use std::time::Duration;

use keylane_client::{Address, OffsetReset, PropertySupport, Settings};

fn get_set_error(name: &str, value: &str) -> String {
    Settings::default().set(name, value).unwrap_err().to_string()
}

#[test]
fn broker_lists_are_parsed_in_common_formats() {
    let addresses = Address::parse_list(" a:1, PLAINTEXT://b:2 http://c/,[::1]:4,[::2],::3,").unwrap();
    let texts: Vec<_> = addresses.iter().map(Address::to_string).collect();
    assert_eq!(texts, ["a:1", "b:2", "c:9092", "[::1]:4", "[::2]:9092", "[::3]:9092"]);
    for malformed in ["", " , ", "a:", ":1", "a:0", "a:65536", "a:b", "a:1:2", "[::1", "a/b:1"] {
        assert!(Address::parse_list(malformed).is_err(), "{malformed:?}");
    }
}

#[test]
fn effective_settings_round_trip_through_set() {
    let mut settings = Settings::default();
    settings.set("security.protocol", "ssl").unwrap();
    settings.set("auto.offset.reset", "by_duration:P1DT2H").unwrap();
    assert_eq!(settings.group.auto_offset_reset, OffsetReset::ByDuration(Duration::from_secs(26 * 3600)));
    let mut copy = Settings::default();
    for (name, value) in settings.in_force() {
        copy.set(name, &value).unwrap();
    }
    assert_eq!(format!("{copy:?}"), format!("{settings:?}"));
}

#[test]
fn invalid_name_or_value_error_states_what_is_expected() {
    assert!(get_set_error("sesion.timeout.ms", "1").ends_with("the nearest known one is session.timeout.ms"));
    assert!(get_set_error("AUTO_OFFSET_RESET", "latest").ends_with("auto.offset.reset"));
    assert_eq!(get_set_error("acks", "2"), r#"acks: expected one of all, 1, 0, not "2""#);
    assert_eq!(get_set_error("max.poll.records", "0"), "max.poll.records: must be at least 1");
    for (name, value) in [("linger.ms", "-1"), ("linger.ms", "5s"), ("auto.offset.reset", "by_duration:-PT1H")] {
        assert!(get_set_error(name, value).starts_with(&format!("{name}: expected")));
    }
}

#[test]
fn ignored_properties_are_listed() {
    let mut settings = Settings::default();
    settings.set("key.deserializer", "Anything").unwrap();
    assert_eq!(settings.without_effect(), ["key.deserializer"]);
}

#[test]
fn security_setting_is_never_ignored() {
    for name in ["ssl.cipher.suites", "sasl.kerberos.service.name", "security.providers", "transactional.id"] {
        assert_eq!(Settings::get_support(name), PropertySupport::Rejected);
        assert!(get_set_error(name, "x").contains("not supported"));
    }
    assert!(get_set_error("ssl.keystore.type", "PKCS11").contains("only JKS or PKCS12 or PEM"));
    assert!(get_set_error("enable.ssl.certificate.verification", "false").contains("only true"));
    for name in ["ssl.truststore.location", "sasl.username"] {
        let mut settings = Settings::default();
        settings.set(name, "x").unwrap();
        assert!(settings.validate().unwrap_err().to_string().contains("set security.protocol"));
    }
}

#[test]
fn secrets_are_redacted_in_listings_and_errors() {
    let mut settings = Settings::default();
    settings.set("security.protocol", "SASL_SSL").unwrap();
    settings.set("sasl.jaas.config", "PlainLoginModule required \\\n username=a password='not=a;hunter2';").unwrap();
    for name in
        Settings::list_names().filter(|name| ["password", "secret", ".key"].iter().any(|end| name.ends_with(end)))
    {
        settings.set(name, "hunter2").unwrap();
    }
    let texts = [
        format!("{settings:?} {:?}", settings.in_force()),
        get_set_error("sasl.jaas.config", "PlainLoginModule required password=\"hunter2"),
        get_set_error("sasl.jaas.config", "hunter2"),
        get_set_error("sasl.pasword", "hunter2"),
        get_set_error("bootstrap.servers", "kafka://me:hunter2@host:1"),
        get_set_error("sasl.oauthbearer.token.endpoint.url", "https://me:hunter2@host/token"),
    ];
    assert!(!texts.concat().contains("hunter2"), "{texts:?}");
}

#[test]
fn manual_names_every_property() {
    let manual =
        [include_str!("../../../../../docs/kafka-settings.md"), include_str!("../../../../../docs/security.md")]
            .concat();
    let missing: Vec<_> = Settings::list_names().filter(|name| !manual.contains(&format!("`{name}`"))).collect();
    assert_eq!(missing, [""; 0]);
}
