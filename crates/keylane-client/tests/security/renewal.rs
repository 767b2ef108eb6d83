//! Certificates and tokens that change while the client runs.

use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keylane_client::{Client, ErrorKind, Message, Producer, Result, Token, TokenCallback};

use crate::oauth::make_jwt;
use crate::support::{Listener, create_topic, get_store_path, make_settings};

/// Each producer opens its own connection.
async fn write_on_new_connection(client: &Client, topic: &str) -> Result<i64> {
    Ok(Producer::new(client).send(Message::new(topic).value("v")).await?.await?.offset)
}

#[tokio::test]
async fn new_connections_use_the_current_store_files() {
    for (property, original) in [("ssl.keystore.location", "client-both.pem"), ("ssl.truststore.location", "ca.pem")] {
        let path = get_store_path(&format!("renewed-{original}"));
        std::fs::copy(get_store_path(original), &path).unwrap();
        let properties = [("ssl.keystore.location", &*get_store_path("client-both.pem")), (property, &path)];
        let client = Client::connect(make_settings(Listener::Mutual, &properties)).await.unwrap();
        let topic = create_topic(&client, "renewed").await;

        std::fs::write(&path, "half-written").unwrap();
        assert_eq!(write_on_new_connection(&client, &topic).await, Ok(0), "{property}");
        std::fs::copy(get_store_path("stranger-both.pem"), &path).unwrap();
        // An admin change also opens its own connection, and unlike a write it does not retry a failed handshake.
        let error = client.admin().delete_topic(&topic).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Auth, "{property}: {error}");
        std::fs::copy(get_store_path(original), &path).unwrap();
        assert_eq!(write_on_new_connection(&client, &topic).await, Ok(1), "{property}");
    }
}

#[tokio::test]
async fn pem_file_with_a_byte_order_mark_is_read() {
    let text = format!("\u{feff}{}", std::fs::read_to_string(get_store_path("ca.pem")).unwrap());
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, bytes) in [("utf-8.pem", text.as_bytes()), ("utf-16.pem", &utf16)] {
        std::fs::write(get_store_path(name), bytes).unwrap();
        Client::connect(make_settings(Listener::Tls, &[("ssl.truststore.location", &get_store_path(name))]))
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn valid_token_stays_in_use_while_renewal_fails() {
    let mut settings = make_settings(Listener::Sasl, &[]);
    let call_count = AtomicUsize::new(0);
    settings.security.sasl.token_callback = Some(TokenCallback::new(move || {
        let is_first_call = call_count.fetch_add(1, Ordering::Relaxed) == 0;
        let token = Token { value: make_jwt("alice", 40.0).into(), lifetime: Duration::from_secs(40) };
        async move { if is_first_call { Ok(token) } else { Err("maintenance") } }
    }));
    let client = Client::connect(settings).await.unwrap();
    let renewal_due = tokio::time::sleep(Duration::from_secs(32));
    let topic = create_topic(&client, "token").await;
    renewal_due.await;
    assert_eq!(write_on_new_connection(&client, &topic).await, Ok(0));
}

#[tokio::test]
async fn rejected_reauthentication_reconnects() {
    let mut settings = make_settings(Listener::Sasl, &[]);
    let call_count = AtomicUsize::new(0);
    settings.security.sasl.token_callback = Some(TokenCallback::new(move || {
        // Both are super users.
        let subject = if call_count.fetch_add(1, Ordering::Relaxed) == 0 { "alice" } else { "CN=client" };
        let token = Token { value: make_jwt(subject, 6.0).into(), lifetime: Duration::from_secs(6) };
        async move { Ok::<_, Infallible>(token) }
    }));
    let client = Client::connect(settings).await.unwrap();
    let topic = create_topic(&client, "subject").await;
    tokio::time::sleep(Duration::from_secs(6)).await;
    let connect_count = client.metrics().successful_connects;
    assert!(client.describe_topic(&topic).await.is_ok());
    assert!(client.metrics().successful_connects > connect_count);
}
