//! File encodings, size limits and malformed files.

use super::samples::{BOOT, CLIENT, STREAM};
use super::*;
use crate::config::source::MAX_FILE_BYTES;

#[test]
fn byte_order_marks_and_crlf_do_not_change_settings() {
    for (name, text) in [("app.yml", BOOT), ("app.yml", STREAM), ("app.properties", CLIENT)] {
        let settings = |bytes: &[u8]| {
            Config { notes: Vec::new(), ..load_files(make_loader(&[]), &[(name, bytes)]).unwrap() }.to_string()
        };
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(settings(windows.as_bytes()), settings(text.as_bytes()));
        assert_eq!(settings(&utf16), settings(text.as_bytes()));
    }
}

#[test]
fn invalid_utf8_is_allowed_in_comments_and_rejected_in_values() {
    assert_eq!(get_group(&load_files(make_loader(&[]), &[("app.yml", b"# caf\xe9\ngroup: g")]).unwrap()), "g");
    let error = load_files(make_loader(&[]), &[("app.yml", b"group: caf\xe9")]).unwrap_err();
    assert!(error.to_string().ends_with("app.yml:1: group: the value is not UTF-8: save the file as UTF-8"));
}

#[test]
fn backslash_in_a_comment_is_not_an_escape() {
    assert_eq!(get_group(&load_properties("# from C:\\users\\me\ngroup.id=g\\")), "g");
    assert_rejected("app.properties", "\nssl.truststore.location=C:\\users", "app.properties:2: \\u must");
}

#[test]
fn anchors_and_merge_keys_share_settings() {
    let config = load_yaml(
        "x-a: &a {concurrency: 2, group: a}\nx-b: &b {concurrency: 3, members: 4}\nlisteners:\n  one:\n    group: own\n    <<: [*a, *b]",
    );
    let listener = &config.listeners()[0];
    assert_eq!((get_group(&config), listener.options.concurrency, listener.options.members), ("own", 2, 4));
}

#[test]
fn malformed_files_are_rejected_with_their_line_number() {
    assert_rejected("app.yml", "group: g\n  topic: [", "app.yml:2: not valid YAML");
    assert_rejected("app.yml", "group: a\ngroup: b", "app.yml:2: group: appears twice");
    assert_rejected("app.txt", "group.id=g", "must be named *.properties");
    assert_rejected("app.yml", "# nothing\n", "holds no settings");
    assert!(Config::load("no/such/file.yml").unwrap_err().to_string().starts_with("no/such/file.yml: cannot be read"));
}

#[test]
fn files_over_the_size_depth_or_expansion_limits_are_rejected() {
    assert_rejected("app.yml", &"#".repeat(MAX_FILE_BYTES as usize + 1), "limit of 1 MiB");
    assert_rejected("app.yml", &format!("a: {}{}", "[".repeat(100), "]".repeat(100)), "levels deep");
    let aliases: String = (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    assert_rejected("app.yml", &format!("a0: &a0 x\n{aliases}"), "too many keys");
    assert_rejected("app.yml", "group: ${topic}\ntopic: ${group}", "app.yml:1: group: its placeholders form a cycle");
}

#[test]
fn unknown_client_property_warns_unless_it_is_a_security_property() {
    assert_note(&load_properties("sesion.timeout.ms=1"), NoteKind::Warning, "session.timeout.ms");
    assert_rejected("app.properties", "ssl.truststore.locaton=/x", "app.properties:1: ssl.truststore.locaton");
}

#[test]
fn quotes_are_stripped_only_if_the_quoted_value_is_invalid() {
    let config = load_properties("session.timeout.ms=\"7000\"\nbootstrap.servers='a:1'\nclient.id=\"x\"");
    assert_eq!((config.kafka.group.session_timeout, get_bootstrap_servers(&config).as_str()), (7 * SECOND, "a:1"));
    assert_eq!(config.kafka.client_id, "\"x\"");
    assert_eq!(load_properties("spring.kafka.listener.concurrency=\"3\"").listeners()[0].options.members, 3);
    assert_rejected("app.properties", "acks=\"some\"", "app.properties:1: acks: expected");
}
