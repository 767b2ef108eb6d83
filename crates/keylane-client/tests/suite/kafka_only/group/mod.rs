//! Groups on real Kafka: the shared scenarios, KIP-848, and sharing a group with other clients.

mod consumer_protocol;
mod network_partition;
mod other_clients;

use std::sync::Arc;

pub(crate) use consumer_protocol::run_with_kip_848;
use keylane_test_support::{get_kafka_bootstrap, make_unique_name};

use crate::shared::group::GroupFixture;

pub(crate) fn run_on_cluster(scenario: impl AsyncFnOnce(&GroupFixture)) {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        scenario(
            &GroupFixture::new(&get_kafka_bootstrap(), Arc::new(keylane_client::Tcp), make_unique_name("group")).await,
        )
        .await;
    });
}
