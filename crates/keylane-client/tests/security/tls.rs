//! TLS and mutual TLS, with each store format.

use keylane_client::{ErrorKind, Settings};

use crate::support::{Listener, assert_connect_fails, assert_round_trip, get_port, get_store_path, make_settings};

fn read_store_text(name: &str) -> String {
    std::fs::read_to_string(get_store_path(name)).unwrap()
}

fn use_host_name(mut settings: Settings) -> Settings {
    settings.bootstrap_servers[0].host = "localhost".to_owned();
    settings
}

#[tokio::test]
async fn every_kind_of_trust_store_is_read() {
    let location = "ssl.truststore.location";
    assert_round_trip(make_settings(Listener::Tls, &[])).await;
    assert_round_trip(make_settings(Listener::Tls, &[(location, &get_store_path("trust.jks"))])).await;
    for name in ["trust.jks", "trust.p12"] {
        assert_round_trip(make_settings(
            Listener::Tls,
            &[(location, &get_store_path(name)), ("ssl.truststore.password", "store-secret")],
        ))
        .await;
    }
    let one_line = read_store_text("ca.pem").replace('\n', " ");
    assert_round_trip(make_settings(Listener::Tls, &[(location, ""), ("ssl.truststore.certificates", &one_line)]))
        .await;
}

#[tokio::test]
async fn every_kind_of_key_store_is_read() {
    let (location, password) = ("ssl.keystore.location", ("ssl.keystore.password", "store-secret"));
    let key_password = ("ssl.key.password", "key-secret");
    let (key, certificate) = (get_store_path("client-encrypted.key"), get_store_path("client.pem"));
    assert_round_trip(make_settings(Listener::Mutual, &[(location, &get_store_path("client-both.pem"))])).await;
    assert_round_trip(make_settings(Listener::Mutual, &[(location, &get_store_path("client.p12")), password])).await;
    assert_round_trip(make_settings(
        Listener::Mutual,
        &[(location, &get_store_path("client.jks")), password, key_password],
    ))
    .await;
    assert_round_trip(make_settings(
        Listener::Mutual,
        &[("ssl.key.location", &key), ("ssl.certificate.location", &certificate), key_password],
    ))
    .await;
    let (key, chain) = (read_store_text("client.key"), read_store_text("client.pem"));
    assert_round_trip(make_settings(
        Listener::Mutual,
        &[("ssl.keystore.key", &key), ("ssl.keystore.certificate.chain", &chain)],
    ))
    .await;
}

#[tokio::test]
async fn either_version_of_tls_can_be_chosen() {
    for version in ["TLSv1.2", "TLSv1.3"] {
        assert_round_trip(make_settings(
            Listener::Mutual,
            &[("ssl.enabled.protocols", version), ("ssl.keystore.location", &get_store_path("client-both.pem"))],
        ))
        .await;
    }
}

#[tokio::test]
async fn unreadable_store_error_names_the_setting() {
    let wrong = "wrong-secret";
    for (name, store_password, cause) in [
        ("client.p12", wrong, "wrong password; check ssl.keystore.password"),
        ("client.jks", wrong, "wrong password; check ssl.keystore.password"),
        ("client.jks", "store-secret", "check ssl.key.password"),
        ("client-encrypted.key", wrong, "check ssl.key.password"),
        ("client.key", "", "holds no certificate"),
        ("trust.p12", "store-secret", "holds no private key"),
        ("broker.properties", "", "not PEM, PKCS#12 or JKS"),
        ("absent.p12", "", "cannot read the key store"),
    ] {
        let properties = [("ssl.keystore.location", &*get_store_path(name)), ("ssl.keystore.password", store_password)];
        assert_eq!(
            assert_connect_fails(make_settings(Listener::Mutual, &properties), cause).await.kind(),
            ErrorKind::Settings
        );
    }
    let mismatched = [
        ("ssl.key.location", &*get_store_path("stranger.key")),
        ("ssl.certificate.location", &*get_store_path("client.pem")),
    ];
    assert_connect_fails(make_settings(Listener::Mutual, &mismatched), "they must match").await;
}

#[tokio::test]
async fn untrusted_broker_is_rejected_even_without_hostname_verification() {
    let stranger = get_store_path("stranger.pem");
    for truststore in [stranger.as_str(), ""] {
        let properties = [("ssl.truststore.location", truststore), ("ssl.endpoint.identification.algorithm", "")];
        assert_connect_fails(make_settings(Listener::Tls, &properties), "set ssl.truststore.location").await;
    }
}

#[tokio::test]
async fn self_signed_broker_is_trusted_only_if_its_certificate_is_in_the_store() {
    let pinned =
        || make_settings(Listener::SelfSigned, &[("ssl.truststore.location", &get_store_path("stranger.pem"))]);
    assert_round_trip(pinned()).await;
    assert_connect_fails(use_host_name(pinned()), "another host name").await;
    assert_connect_fails(make_settings(Listener::SelfSigned, &[]), "set ssl.truststore.location").await;
}

#[tokio::test]
async fn hostname_is_verified_unless_disabled() {
    assert_eq!(
        assert_connect_fails(use_host_name(make_settings(Listener::Tls, &[])), "another host name").await.kind(),
        ErrorKind::Auth
    );
    assert_round_trip(use_host_name(make_settings(Listener::Tls, &[("ssl.endpoint.identification.algorithm", "")])))
        .await;
}

#[tokio::test]
async fn missing_or_untrusted_client_certificate_is_explained() {
    for version in ["TLSv1.2", "TLSv1.3"] {
        for keystore in [String::new(), get_store_path("stranger-both.pem")] {
            let properties = [("ssl.enabled.protocols", version), ("ssl.keystore.location", &keystore)];
            assert_connect_fails(make_settings(Listener::Mutual, &properties), "client certificate").await;
        }
    }
}

#[tokio::test]
async fn tls_mismatch_with_the_listener_is_explained() {
    let at = |mut settings: Settings, listener| {
        settings.bootstrap_servers[0].port = get_port(listener);
        settings
    };
    assert_connect_fails(at(make_settings(Listener::Tls, &[]), Listener::Plaintext), "plaintext port").await;
    assert_connect_fails(at(make_settings(Listener::Plaintext, &[]), Listener::Tls), "expects TLS").await;
}
