//! Which Spring Cloud Stream bindings are consumed.

use super::*;

/// Whether the binding `name`, which has a group, becomes a listener. `extra` holds more properties below
/// `spring.cloud.stream`.
fn is_consumed(name: &str, extra: &[&str]) -> bool {
    let own = [format!("bindings.{name}.destination=t"), format!("bindings.{name}.group=g")];
    let lines = own.iter().map(String::as_str).chain(extra.iter().copied());
    let config = load_properties(&lines.map(|line| format!("spring.cloud.stream.{line}\n")).collect::<String>());
    let is_listener = config.listeners().iter().any(|listener| listener.name == name);
    assert_eq!(config.producer(name).is_ok(), !is_listener, "{name}");
    is_listener
}

#[test]
fn declared_output_binding_is_not_consumed() {
    for declaration in [
        "output-bindings=mail",
        "outputBindings=audit; mail",
        "source=mail",
        "function.bindings.send-out-0=mail",
        "bindings.mail.producer.partition-count=3",
        "kafka.bindings.mail.producer.sync=true",
    ] {
        assert!(!is_consumed("mail", &[declaration]), "{declaration}");
    }
    assert!(!is_consumed("sign-in", &["output-bindings=sign-in"]));
    assert!(is_consumed("mail", &["output-bindings=mailer"]));
}

#[test]
fn output_name_is_not_consumed_unless_declared_as_input() {
    for name in ["output", "event-out", "binding-out-mail", "mailOutput", "ordersOut", "outbound_mail", "MAIL_OUT"] {
        assert!(!is_consumed(name, &[]), "{name}");
        assert!(is_consumed(name, &[&format!("input-bindings={name}")]), "{name}");
        assert!(is_consumed(name, &[&format!("function.bindings.read-in-0={name}")]), "{name}");
    }
    for name in ["checkout", "timeouts", "opt-out-in-0", "check-out-in", "binding-in-orders"] {
        assert!(is_consumed(name, &[]), "{name}");
    }
}

#[test]
fn inferred_output_with_a_group_adds_a_warning() {
    let config = load_properties("spring.cloud.stream.bindings.check-out.group=g");
    assert_note(&config, NoteKind::Warning, "spring.cloud.stream.input-bindings");
}
