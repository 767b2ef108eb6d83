//! KIP-848. On a Kafka version that lacks it, each scenario checks the error instead.

use keylane_client::ErrorKind;
use keylane_test_support::{get_kafka_version, wait_until};

use super::other_clients::{OtherConsumer, wait_for_shared_group};
use super::run_on_cluster;
use crate::shared::group::{CONSUMER, GroupFixture, wait_for_stable_group};

pub(crate) fn run_with_kip_848(scenario: impl AsyncFnOnce(&GroupFixture)) {
    let too_old = get_kafka_version().starts_with(['2', '3']);
    run_on_cluster(async |fixture| {
        if !too_old {
            return scenario(fixture).await;
        }
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[CONSUMER]).await;
        wait_until("the member has failed", async || consumer.get_history().failure.is_some()).await;
        let error = consumer.stop().await.failure.unwrap();
        assert!(error.kind() == ErrorKind::Settings && error.to_string().contains("Kafka 4.0 or later"), "{error}");
    });
}

#[test]
fn static_classic_member_keeps_its_partitions_in_a_mixed_group() {
    run_with_kip_848(async |fixture| {
        let topic = fixture.create_topic("t", 8).await;
        let settings = [("group.instance.id", "classic"), ("heartbeat.interval.ms", "5000")];
        let classic = fixture.join(&[&topic], &settings).await.with_progress();
        wait_for_stable_group(&[&classic], 8).await;
        // Three members join within two heartbeats, so at least two of them raise the group epoch between two joins.
        let start = async || fixture.join(&[&topic], &[CONSUMER]).await;
        let (first, second, third) = tokio::join!(start(), start(), start());
        wait_for_stable_group(&[&classic, &first, &second, &third], 8).await;
        classic.stop().await.assert_no_errors();
    });
}

#[test]
fn classic_group_migrates_one_member_at_a_time() {
    run_with_kip_848(async |fixture| {
        let topic = fixture.create_topic("t", 4).await;
        let classic = fixture.join(&[&topic], &[]).await.with_progress();
        wait_for_stable_group(&[&classic], 4).await;
        let modern = fixture.join(&[&topic], &[CONSUMER]).await.with_progress();
        wait_for_stable_group(&[&classic, &modern], 4).await;
        classic.stop().await.assert_no_errors();
        wait_for_stable_group(&[&modern], 4).await;
        modern.stop().await.assert_no_errors();
    });
}

#[test]
fn group_is_shared_with_java() {
    run_with_kip_848(async |fixture| {
        let topic = fixture.create_topic("t", 4).await;
        let consumer = fixture.join(&[&topic], &[CONSUMER]).await;
        let java = OtherConsumer::spawn_java(&fixture.group, &topic, &["--group-protocol", "consumer"]);
        wait_for_shared_group(&[&consumer], &java, 4).await;
        consumer.stop().await.assert_no_errors();
        wait_for_shared_group(&[], &java, 4).await;
    });
}
