//! The broker accepts unsigned tokens, and checks their subject and expiry.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD};
use keylane_client::{Client, ErrorKind, Settings, Token, TokenCallback};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::support::{
    Listener, assert_connect_fails, assert_keeps_connections, assert_round_trip, get_store_path, make_settings,
};

pub(crate) fn make_jwt(subject: &str, lifetime_seconds: f64) -> String {
    let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + lifetime_seconds;
    let parts = [r#"{"alg":"none"}"#.to_owned(), format!(r#"{{"sub":"{subject}","exp":{expiry:.3}}}"#)];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part) + ".").concat()
}

fn make_callback_settings(lifetime_seconds: f64) -> (Settings, Arc<AtomicUsize>) {
    let mut settings = make_settings(Listener::Sasl, &[("sasl.oauthbearer.extensions", "cluster=one")]);
    let calls = Arc::new(AtomicUsize::new(0));
    let counted = calls.clone();
    settings.security.sasl.token_callback = Some(TokenCallback::new(move || {
        counted.fetch_add(1, Ordering::Relaxed);
        let lifetime = Duration::from_secs_f64(lifetime_seconds.abs());
        async move { Ok::<_, Infallible>(Token { value: make_jwt("alice", lifetime_seconds).into(), lifetime }) }
    }));
    (settings, calls)
}

/// Starts an HTTPS token endpoint on loopback for one client, its three secrets and one scope. Its error responses
/// quote a secret.
async fn start_provider() -> String {
    let (certificate, key) = (
        CertificateDer::from_pem_file(get_store_path("broker.pem")),
        PrivateKeyDer::from_pem_file(get_store_path("broker.key")),
    );
    #[allow(deprecated, reason = "the client's own provider")]
    let builder = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()));
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    let config = builder.with_no_client_auth().with_single_cert(vec![certificate.unwrap()], key.unwrap());
    let acceptor = TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("https://{}/token", listener.local_addr().unwrap());
    tokio::spawn(async move {
        loop {
            let Ok(stream) = acceptor.accept(listener.accept().await.unwrap().0).await else { continue };
            let (mut stream, mut request) = (BufReader::new(stream), Vec::new());
            while !request.ends_with(b"\r\n\r\ngrant_type=client_credentials&scope=kafka") {
                assert_ne!(stream.read_until(b'a', &mut request).await.unwrap(), 0);
            }
            let request = String::from_utf8(request).unwrap();
            let is_known = ["billing:right-secret", "billing:plain+-secret", "billing:encoded%2B-secret"]
                .iter()
                .any(|credentials| request.contains(&BASE64_STANDARD.encode(credentials)));
            let (status, body) = match is_known {
                true => ("200 OK", format!(r#"{{"access_token":"{}","expires_in":600}}"#, make_jwt("alice", 600.0))),
                false => {
                    ("401 Unauthorized", r#"{"error":"invalid_client","error_description":"wrong-secret"}"#.to_owned())
                }
            };
            let response = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            stream.write_all(response.as_bytes()).await.unwrap();
            stream.shutdown().await.unwrap();
        }
    });
    url
}

fn make_oidc_settings(url: &str, secret: &str, authority: &str) -> Settings {
    let package = "org.apache.kafka.common.security.oauthbearer";
    let jaas =
        format!("{package}.OAuthBearerLoginModule required clientId='billing' clientSecret='{secret}' scope='kafka';");
    let properties = [
        ("sasl.mechanism", "OAUTHBEARER"),
        ("sasl.jaas.config", &jaas),
        ("sasl.login.callback.handler.class", &format!("{package}.OAuthBearerLoginCallbackHandler")),
        ("sasl.oauthbearer.token.endpoint.url", url),
        ("https.ca.location", &get_store_path(authority)),
    ];
    make_settings(Listener::SaslTls, &properties)
}

#[tokio::test]
async fn one_token_from_the_callback_serves_every_connection() {
    let (settings, calls) = make_callback_settings(600.0);
    assert_round_trip(settings).await;
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

#[tokio::test]
async fn expired_token_error_states_the_cause() {
    assert_eq!(assert_connect_fails(make_callback_settings(-600.0).0, "invalid_token").await.kind(), ErrorKind::Auth);
}

#[tokio::test]
async fn client_credentials_are_exchanged_for_a_token() {
    assert_round_trip(make_oidc_settings(&start_provider().await, "right-secret", "ca.pem")).await;
}

#[tokio::test]
async fn client_secret_works_whether_or_not_the_provider_decodes_it() {
    let url = start_provider().await;
    for (secret, urlencode) in [("plain+-secret", "false"), ("encoded+-secret", "true")] {
        Client::connect(make_oidc_settings(&url, secret, "ca.pem")).await.unwrap();
        for value in ["true", "false"] {
            let mut settings = make_oidc_settings(&url, secret, "ca.pem");
            settings.set("sasl.oauthbearer.header.urlencode", value).unwrap();
            assert_eq!(Client::connect(settings).await.is_ok(), value == urlencode, "{secret} with {value}");
        }
    }
}

#[tokio::test]
async fn wrong_client_secret_or_untrusted_provider_error_states_the_cause() {
    let url = start_provider().await;
    assert_eq!(
        assert_connect_fails(make_oidc_settings(&url, "wrong-secret", "ca.pem"), "invalid_client").await.kind(),
        ErrorKind::Auth
    );
    assert_connect_fails(make_oidc_settings(&url, "right-secret", "stranger.pem"), "https.ca.location").await;
}

#[tokio::test]
async fn token_is_replaced_before_it_expires() {
    let (settings, calls) = make_callback_settings(6.0);
    assert_keeps_connections(settings, Duration::from_secs(10)).await;
    assert!(calls.load(Ordering::Relaxed) >= 2);
}
