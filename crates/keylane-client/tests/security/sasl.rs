//! SASL PLAIN and SCRAM.

use std::time::Duration;

use keylane_client::{ErrorKind, Settings};

use crate::support::{Listener, assert_connect_fails, assert_keeps_connections, assert_round_trip, make_settings};

const MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

fn make_alice_settings(listener: Listener, mechanism: &str, password: &str) -> Settings {
    make_settings(listener, &[("sasl.mechanism", mechanism), ("sasl.username", "alice"), ("sasl.password", password)])
}

#[tokio::test]
async fn each_password_mechanism_logs_in() {
    for mechanism in MECHANISMS {
        assert_round_trip(make_alice_settings(Listener::SaslTls, mechanism, "alice-secret")).await;
    }
}

#[tokio::test]
async fn credentials_can_come_from_jaas() {
    let jaas =
        "org.apache.kafka.common.security.scram.ScramLoginModule required username=\"alice\" password='alice-secret';";
    assert_round_trip(make_settings(
        Listener::SaslTls,
        &[("sasl.mechanism", "SCRAM-SHA-512"), ("sasl.jaas.config", jaas)],
    ))
    .await;
}

#[tokio::test]
async fn wrong_password_error_states_the_cause_and_omits_the_password() {
    for mechanism in MECHANISMS {
        let error = assert_connect_fails(
            make_alice_settings(Listener::SaslTls, mechanism, "wrong-secret"),
            "check the username and password",
        )
        .await;
        assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Auth, false));
    }
}

#[tokio::test]
async fn unsupported_mechanism_error_lists_the_supported_ones() {
    assert_connect_fails(make_alice_settings(Listener::Sasl, "PLAIN", "alice-secret"), "SCRAM-SHA-256").await;
}

#[tokio::test]
async fn sasl_mismatch_with_the_listener_is_explained() {
    let mut unneeded_login = make_alice_settings(Listener::Plaintext, "PLAIN", "alice-secret");
    unneeded_login.set("security.protocol", "SASL_PLAINTEXT").unwrap();
    assert_connect_fails(unneeded_login, "takes no SASL login").await;
    assert_connect_fails(make_settings(Listener::Sasl, &[("security.protocol", "PLAINTEXT")]), "may want a SASL login")
        .await;
}

#[tokio::test]
async fn unused_or_incomplete_credentials_are_rejected() {
    let mut mixed = make_alice_settings(Listener::SaslTls, "PLAIN", "alice-secret");
    mixed.set("sasl.oauthbearer.scope", "kafka").unwrap();
    assert_connect_fails(mixed, "do not apply to this PLAIN login").await;
    assert_connect_fails(make_alice_settings(Listener::SaslTls, "PLAIN", ""), "needs a username and a password").await;
    assert_connect_fails(make_alice_settings(Listener::SaslTls, "", "alice-secret"), "set sasl.mechanism").await;
}

#[tokio::test]
async fn sasl_session_is_renewed_without_reconnecting() {
    assert_keeps_connections(
        make_alice_settings(Listener::Sasl, "SCRAM-SHA-256", "alice-secret"),
        Duration::from_secs(10),
    )
    .await;
}
