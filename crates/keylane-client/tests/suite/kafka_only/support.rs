//! Connects clients to the cluster under test.

use keylane_client::{Client, Settings};
use keylane_test_support::get_kafka_bootstrap;

pub(crate) async fn connect(properties: &[(&str, &str)]) -> Client {
    let mut settings = Settings::new(&get_kafka_bootstrap()).unwrap();
    for (name, value) in properties {
        settings.set(name, value).unwrap();
    }
    Client::connect(settings).await.unwrap()
}
