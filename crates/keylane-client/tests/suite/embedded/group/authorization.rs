//! Once a member has joined, a missing ACL is an outage.

use keylane_broker::{Api, Broker, Fault};
use keylane_client::{Commit, ErrorKind, Offsets, Position, TopicPartition};
use keylane_test_support::wait_until;
use tokio::time::{Instant, sleep};

use super::{run_on_broker, run_on_broker_with_each_protocol, seconds};
use crate::shared::group::wait_for_stable_group;

const TOPIC_AUTHORIZATION_FAILED: i16 = 29;
const GROUP_AUTHORIZATION_FAILED: i16 = 30;

fn deny_group(broker: &Broker) {
    use Api::*;
    let apis = [FindCoordinator, JoinGroup, SyncGroup, Heartbeat, ConsumerGroupHeartbeat, OffsetCommit, OffsetFetch];
    broker.intercept(move |request| apis.contains(&request.api).then_some(Fault::Error(GROUP_AUTHORIZATION_FAILED)));
}

#[test]
fn short_group_acl_outage_loses_no_partitions_or_commits() {
    run_on_broker_with_each_protocol(3, async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 2).await], &[]).await.with_progress();
        wait_for_stable_group(&[&consumer], 2).await;
        deny_group(broker);
        sleep(seconds(20)).await;
        broker.clear_faults();
        let commit_count = consumer.get_history().commits;
        sleep(seconds(3)).await;
        assert!(consumer.get_history().commits > commit_count);
        consumer.stop().await.assert_no_errors();
    });
}

#[test]
fn member_rejoins_after_a_group_acl_outage_longer_than_its_session() {
    run_on_broker_with_each_protocol(1, async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 2).await], &[]).await;
        wait_for_stable_group(&[&consumer], 2).await;
        deny_group(broker);
        sleep(seconds(300)).await;
        assert_eq!((consumer.get_history().lost.len(), consumer.get_history().failure), (2, None));
        broker.clear_faults();
        wait_for_stable_group(&[&consumer], 2).await;
    });
}

#[test]
fn topic_acl_outage_neither_revokes_partitions_nor_fails_commits() {
    run_on_broker_with_each_protocol(1, async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 2).await], &[]).await.with_progress();
        wait_for_stable_group(&[&consumer], 2).await;
        broker.fail_next(Api::Metadata, usize::MAX, Fault::Error(TOPIC_AUTHORIZATION_FAILED));
        broker.fail_next(Api::OffsetCommit, usize::MAX, Fault::Error(TOPIC_AUTHORIZATION_FAILED));
        sleep(seconds(20)).await;
        broker.clear_faults();
        sleep(seconds(5)).await;
        assert_eq!(consumer.get_history().revoked, []);
        consumer.stop().await.assert_no_errors();
    });
}

#[test]
fn missing_group_acl_fails_a_member_at_startup() {
    run_on_broker_with_each_protocol(3, async |fixture, broker| {
        let topic = fixture.create_topic("t", 1).await;
        deny_group(broker);
        let (started_at, consumer) = (Instant::now(), fixture.join(&[&topic], &[]).await);
        wait_until("the member has failed", async || consumer.get_history().failure.is_some()).await;
        assert!(consumer.get_history().failure.unwrap().kind() == ErrorKind::Auth && started_at.elapsed() < seconds(1));
    });
}

#[test]
fn denied_commit_fails_immediately_unless_an_earlier_one_succeeded() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let commit = Commit::new(TopicPartition::new(fixture.create_topic("t", 1).await, 0), Position::at(1), "");
        let offsets = Offsets::new(&fixture.client, &fixture.group);
        broker.fail_next(Api::OffsetCommit, 1, Fault::Error(TOPIC_AUTHORIZATION_FAILED));
        assert_eq!(offsets.commit(vec![commit.clone()]).await.remove(0).unwrap_err().kind(), ErrorKind::Auth);
        assert_eq!(offsets.commit(vec![commit.clone()]).await, [Ok(())]);
        broker.fail_next(Api::OffsetCommit, 3, Fault::Error(TOPIC_AUTHORIZATION_FAILED));
        assert_eq!(offsets.commit(vec![commit]).await, [Ok(())]);
    });
}
