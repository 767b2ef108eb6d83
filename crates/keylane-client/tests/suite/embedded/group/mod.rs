//! Groups on the embedded broker, under a paused clock: the shared scenarios, and those that need a fault.

mod authorization;
mod commits;
mod faults;
mod fencing;
mod logs;
mod new_topics;
mod stalls;
mod timing;

use crate::shared::group::GroupFixture;
use keylane_broker::Broker;
use keylane_client::GroupProtocol;

fn run_on_broker(broker: Broker, scenario: impl AsyncFnOnce(&GroupFixture, &Broker)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let fixture = GroupFixture::new(
            &broker.bootstrap(),
            std::sync::Arc::new(crate::embedded::support::PipeTransport(broker.clone())),
            "g".into(),
        )
        .await;
        scenario(&fixture, &broker).await;
    });
}

pub(crate) fn run_on_cluster(scenario: impl AsyncFnOnce(&GroupFixture)) {
    run_on_broker(Broker::builder().nodes(3).build(), async |fixture, _| scenario(fixture).await);
}

pub(crate) fn run_with_kip_848(scenario: impl AsyncFnOnce(&GroupFixture)) {
    run_on_cluster(scenario);
}

/// Runs `scenario` on a new broker with classic members, then on another with KIP-848 members.
fn run_on_broker_with_each_protocol(node_count: i32, scenario: impl AsyncFn(&GroupFixture, &Broker)) {
    for protocol in [GroupProtocol::Classic, GroupProtocol::Consumer] {
        println!("{protocol:?} protocol, {node_count} nodes");
        run_on_broker(Broker::builder().nodes(node_count).build(), async |fixture, broker| {
            fixture.protocol.set(protocol);
            scenario(fixture, broker).await;
        });
    }
}

fn seconds(count: u64) -> std::time::Duration {
    std::time::Duration::from_secs(count)
}
