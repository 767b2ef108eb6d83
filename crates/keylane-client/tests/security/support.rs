//! The secured broker's listeners and stores, and assertions for a successful and a failed connection.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use keylane_client::{
    BoxFuture, Client, Error, Message, NewTopic, OffsetSpec, Producer, Settings, Stream, Tcp, Transport,
};
use keylane_test_support::make_unique_name;

#[derive(Clone, Copy)]
pub(crate) enum Listener {
    Plaintext,
    Tls,
    Mutual,
    /// SCRAM-SHA-256 with sessions of 4 s, and OAUTHBEARER.
    Sasl,
    SaslTls,
    SelfSigned,
}

fn get_env_var(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} must be set; scripts/test-security does that"))
}

pub(crate) fn get_port(listener: Listener) -> u16 {
    get_env_var("KEYLANE_TEST_SECURE_PORT").parse::<u16>().unwrap() + listener as u16
}

pub(crate) fn get_store_path(name: &str) -> String {
    format!("{}/{name}", get_env_var("KEYLANE_TEST_STORES"))
}

/// Settings with the listener's protocol and the test authority, then `properties`.
pub(crate) fn make_settings(listener: Listener, properties: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::new(&format!("127.0.0.1:{}", get_port(listener))).unwrap();
    let protocol = ["PLAINTEXT", "SSL", "SSL", "SASL_PLAINTEXT", "SASL_SSL", "SSL"][listener as usize];
    settings.set("security.protocol", protocol).unwrap();
    settings.set("socket.connection.setup.timeout.ms", "60000").unwrap();
    if settings.security.protocol.uses_tls() {
        settings.set("ssl.truststore.location", &get_store_path("ca.pem")).unwrap();
    }
    for (name, value) in properties {
        settings.set(name, value).unwrap();
    }
    settings
}

pub(crate) async fn create_topic(client: &Client, prefix: &str) -> String {
    let name = make_unique_name(prefix);
    client.admin().create_topic(&NewTopic::new(&name).partitions(1)).await.unwrap();
    name
}

/// Connects, writes a record that spans many TLS records, and finds it in the log.
pub(crate) async fn assert_round_trip(settings: Settings) {
    let client = Client::connect(settings).await.unwrap();
    let topic = create_topic(&client, "secure").await;
    Producer::new(&client).send(Message::new(&topic).value(&vec![7; 300_000])).await.unwrap().await.unwrap();
    let partitions = client.describe_topic(&topic).await.unwrap().topic_partitions();
    assert_eq!(client.list_offsets(&partitions, OffsetSpec::Latest).require_all().await.unwrap(), [1]);
}

/// Asserts that connecting fails with an error that contains `cause` and no secret. Every secret here ends in
/// `-secret`.
pub(crate) async fn assert_connect_fails(settings: Settings, cause: &str) -> Error {
    let settings_text = format!("{settings:?} {:?}", settings.in_force());
    let error = Client::connect(settings).await.unwrap_err();
    assert!(error.to_string().contains(cause), "{error}");
    assert!(!format!("{settings_text} {error:?}").contains("-secret"), "{settings_text} {error:?}");
    error
}

/// Writes for `duration`, and asserts that no new connection was opened meanwhile.
pub(crate) async fn assert_keeps_connections(settings: Settings, duration: Duration) {
    struct CountingTcp(AtomicUsize);

    impl Transport for CountingTcp {
        fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
            self.0.fetch_add(1, Ordering::Relaxed);
            Tcp.connect(host, port)
        }
    }

    let transport = Arc::new(CountingTcp(AtomicUsize::new(0)));
    let client = Client::connect_with(settings, transport.clone(), 1).await.unwrap();
    let (topic, producer) = (create_topic(&client, "renewed").await, Producer::new(&client));
    let write = async || producer.send(Message::new(&topic).value("v")).await.unwrap().await.unwrap().offset;
    write().await;
    let connections = transport.0.load(Ordering::Relaxed);
    for offset in 1..=20 {
        tokio::time::sleep(duration / 20).await;
        assert_eq!(write().await, offset);
    }
    assert_eq!(transport.0.load(Ordering::Relaxed), connections);
}
