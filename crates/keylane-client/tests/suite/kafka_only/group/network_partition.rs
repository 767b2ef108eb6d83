//! A member whose connections drop all traffic for longer than its session timeout.

use std::io;
use std::sync::Arc;

use keylane_client::{BoxFuture, Stream, Tcp, Transport};
use keylane_test_support::{get_kafka_bootstrap, wait_until};
use tokio::sync::watch;
use tokio::time::Instant;

use super::{run_on_cluster, run_with_kip_848};
use crate::shared::group::{CONSUMER, GroupFixture, wait_for_stable_group};

/// TCP that drops all traffic while the flag is set.
struct PartitionedTcp(watch::Receiver<bool>);

impl Transport for PartitionedTcp {
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let (socket, mut silent) = (Tcp.connect(host, port), self.0.clone());
        Box::pin(async move {
            let (mut socket, (near, mut far)) = (socket.await?, tokio::io::duplex(1 << 16));
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = silent.wait_for(|&silent| silent) => {}
                    _ = tokio::io::copy_bidirectional(&mut far, &mut socket) => return,
                }
                // Both ends stay open until the flag is cleared.
                let _ = silent.wait_for(|&silent| !silent).await;
            });
            Ok(Box::new(near) as Box<dyn Stream>)
        })
    }
}

async fn assert_loses_partitions_and_rejoins(fixture: &GroupFixture, protocol: (&str, &str)) {
    let topic = fixture.create_topic("t", 2).await;
    let (silence, silent) = watch::channel(false);
    let remote =
        GroupFixture::new(&get_kafka_bootstrap(), Arc::new(PartitionedTcp(silent)), fixture.group.clone()).await;
    let consumer = remote.join(&[&topic], &[protocol, ("session.timeout.ms", "6000")]).await;
    wait_for_stable_group(&[&consumer], 2).await;

    silence.send_replace(true);
    wait_until("the partitions are lost", async || consumer.get_history().lost.len() == 2).await;
    assert!(!consumer.member().lease().is_valid(Instant::now()));
    silence.send_replace(false);
    wait_for_stable_group(&[&consumer], 2).await;
    assert_eq!(consumer.member().commit(vec![consumer.make_commit(&consumer.list_running()[0], 1)]).await, [Ok(())]);
}

#[test]
fn classic_member_loses_its_partitions_and_rejoins() {
    run_on_cluster(async |fixture| assert_loses_partitions_and_rejoins(fixture, ("group.protocol", "classic")).await);
}

#[test]
fn kip_848_member_loses_its_partitions_and_rejoins() {
    run_with_kip_848(async |fixture| assert_loses_partitions_and_rejoins(fixture, CONSUMER).await);
}
