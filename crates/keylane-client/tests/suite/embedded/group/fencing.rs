//! A partition never has two owners: replaced coordinators, fencing errors, session timeouts and instance ids.

use keylane_broker::{Api, Broker, Fault};
use keylane_client::{ErrorKind, GroupProtocol};
use keylane_test_support::wait_until;
use tokio::time::{Instant, sleep};

use super::{run_on_broker, run_on_broker_with_each_protocol, seconds};
use crate::shared::group::{CONSUMER, wait_for_stable_group};

const ILLEGAL_GENERATION: i16 = 22;
const UNKNOWN_MEMBER_ID: i16 = 25;
const GROUP_AUTHORIZATION_FAILED: i16 = 30;
const GROUP_ID_NOT_FOUND: i16 = 69;
const FENCED_INSTANCE_ID: i16 = 82;
const FENCED_MEMBER_EPOCH: i16 = 110;
const STALE_MEMBER_EPOCH: i16 = 113;

#[test]
fn members_leave_an_isolated_coordinator_before_they_are_evicted() {
    for node_count in [2, 4] {
        run_on_broker_with_each_protocol(node_count, async |fixture, broker| {
            let topic = fixture.create_topic("t", 2).await;
            let (busy, idle) = (fixture.join(&[&topic], &[]).await.with_progress(), fixture.join(&[&topic], &[]).await);
            wait_for_stable_group(&[&busy, &idle], 2).await;
            sleep(seconds(5)).await;
            let isolated = broker.coordinator(&fixture.group);
            broker.isolate(isolated);
            sleep(seconds(1) / 10).await;
            let commit_count = busy.get_history().commits;
            sleep(seconds(4)).await;
            assert!(busy.get_history().commits > commit_count, "no commit reached the new coordinator");

            sleep(seconds(50)).await;
            assert_eq!(broker.group(&fixture.group).unwrap().members.len(), 2);
            broker.restore_metadata(isolated);
            sleep(seconds(10)).await;
            busy.stop().await.assert_no_errors();
            idle.stop().await.assert_no_errors();
        });
    }
}

#[test]
fn member_does_not_return_to_an_isolated_coordinator_when_it_reconnects() {
    run_on_broker_with_each_protocol(3, async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        broker.isolate(broker.coordinator(&fixture.group));
        // By then the isolated node has expired the session, and would reject a heartbeat.
        sleep(seconds(50)).await;
        for offset in 0..20 {
            broker.fail_next(Api::OffsetCommit, 1, Fault::Disconnect);
            assert_eq!(
                consumer.member().commit(vec![consumer.make_commit(&consumer.list_running()[0], offset)]).await,
                [Ok(())]
            );
            sleep(seconds(2)).await;
        }
        consumer.stop().await.assert_no_errors();
    });
}

#[test]
fn lease_expires_before_eviction_with_an_isolated_coordinator() {
    run_on_broker_with_each_protocol(3, async |fixture, broker| {
        let topic = fixture.create_topic("t", 2).await;
        let (stuck, other) =
            (fixture.join(&[&topic], &[("client.id", "stuck")]).await, fixture.join(&[&topic], &[]).await);
        wait_for_stable_group(&[&stuck, &other], 2).await;
        let isolated = broker.coordinator(&fixture.group);
        broker.isolate(isolated);
        let eviction = Instant::now() + seconds(45);
        broker.intercept(move |request| {
            let is_heartbeat = matches!(request.api, Api::Heartbeat | Api::ConsumerGroupHeartbeat);
            (request.client_id == "stuck" && is_heartbeat && request.node != isolated).then_some(Fault::Stall)
        });
        sleep(seconds(10)).await;
        assert!(!stuck.member().lease().is_valid(eviction));
        wait_for_stable_group(&[&other], 2).await;
    });
}

#[test]
fn member_that_reaches_only_an_isolated_coordinator_stops_before_its_eviction() {
    run_on_broker_with_each_protocol(3, async |fixture, broker| {
        let topic = fixture.create_topic("t", 2).await;
        let stuck = fixture.join(&[&topic], &[("client.id", "stuck")]).await.with_progress();
        let other = fixture.join(&[&topic], &[]).await;
        wait_for_stable_group(&[&stuck, &other], 2).await;
        let isolated = broker.coordinator(&fixture.group);
        broker.isolate(isolated);
        let eviction = Instant::now() + seconds(45);
        broker.intercept(move |request| {
            (request.client_id == "stuck" && request.node != isolated).then_some(Fault::Stall)
        });
        sleep(seconds(10)).await;
        assert!(!stuck.member().lease().is_valid(eviction));
        wait_for_stable_group(&[&other], 2).await;
        broker.clear_faults();
        wait_for_stable_group(&[&stuck, &other], 2).await;
    });
}

#[test]
fn member_that_reaches_only_a_healthy_coordinator_keeps_its_partitions() {
    run_on_broker_with_each_protocol(3, async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        let coordinator = broker.coordinator(&fixture.group);
        broker.intercept(move |request| (request.node != coordinator).then_some(Fault::Stall));
        sleep(seconds(100)).await;
        assert_eq!(
            consumer.member().commit(vec![consumer.make_commit(&consumer.list_running()[0], 1)]).await,
            [Ok(())]
        );
        consumer.stop().await.assert_no_errors();
    });
}

#[test]
fn fencing_error_of_a_commit_ends_the_lease_although_heartbeats_succeed() {
    for code in [UNKNOWN_MEMBER_ID, ILLEGAL_GENERATION, FENCED_MEMBER_EPOCH, FENCED_INSTANCE_ID, GROUP_ID_NOT_FOUND] {
        run_on_broker_with_each_protocol(1, async |fixture, broker| {
            let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[]).await;
            wait_for_stable_group(&[&consumer], 1).await;
            let owned = consumer.list_running();
            sleep(seconds(1)).await;
            broker.fail_next(Api::OffsetCommit, 1, Fault::Error(code));
            let result = consumer.member().commit(vec![consumer.make_commit(&owned[0], 7)]).await.remove(0);
            sleep(seconds(1) / 100).await;
            assert_eq!(consumer.get_history().lost, owned, "error code {code}");
            assert_eq!(result.unwrap_err().kind(), ErrorKind::NotOwner);
            if code == FENCED_INSTANCE_ID {
                assert_eq!(consumer.get_history().failure.unwrap().code(), Some(code));
            } else {
                wait_for_stable_group(&[&consumer], 1).await;
            }
        });
    }
}

#[test]
fn stale_member_epoch_of_a_commit_is_retried_without_loss() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[CONSUMER]).await.with_progress();
        wait_for_stable_group(&[&consumer], 1).await;
        broker.fail_next(Api::OffsetCommit, 3, Fault::Error(STALE_MEMBER_EPOCH));
        sleep(seconds(5)).await;
        consumer.stop().await.assert_no_errors();
    });
}

#[test]
fn consumer_protocol_lease_never_exceeds_the_brokers_session_timeout() {
    for (broker_timeout, can_read_configs) in [(10, true), (45, true), (10, false), (45, false)] {
        run_on_broker(
            Broker::builder().consumer_session_timeout(seconds(broker_timeout)).build(),
            async |fixture, broker| {
                fixture.protocol.set(GroupProtocol::Consumer);
                if !can_read_configs {
                    broker.fail_next(Api::DescribeConfigs, usize::MAX, Fault::Error(GROUP_AUTHORIZATION_FAILED));
                }
                let topic = fixture.create_topic("t", 2).await;
                let disconnected =
                    fixture.join(&[&topic], &[("client.id", "cut"), ("session.timeout.ms", "120000")]).await;
                let other = fixture.join(&[&topic], &[]).await;
                wait_for_stable_group(&[&disconnected, &other], 2).await;
                sleep(seconds(1)).await;
                broker.intercept(|request| (request.client_id == "cut").then_some(Fault::Stall));
                let lease = disconnected.member().lease();
                assert!(!lease.is_valid(Instant::now() + seconds(broker_timeout)));
                assert_eq!(lease.is_valid(Instant::now() + seconds(broker_timeout - 1)), can_read_configs);
                wait_for_stable_group(&[&other], 2).await;
            },
        );
    }
}

#[test]
fn member_with_an_unknown_session_timeout_pauses_during_an_outage() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        broker.fail_next(Api::DescribeConfigs, usize::MAX, Fault::Error(GROUP_AUTHORIZATION_FAILED));
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[CONSUMER]).await.with_progress();
        wait_for_stable_group(&[&consumer], 1).await;
        broker.take_down(1);
        sleep(seconds(20)).await;
        assert!(!consumer.member().lease().is_valid(Instant::now()));
        broker.bring_up(1);
        sleep(seconds(3)).await;
        assert!(consumer.member().lease().is_valid(Instant::now()));
        consumer.stop().await.assert_no_errors();
    });
}

#[test]
fn static_member_waits_for_its_crashed_predecessors_session_to_expire() {
    run_on_broker(Broker::new(), async |fixture, _| {
        let topic = fixture.create_topic("t", 1).await;
        let settings = [CONSUMER, ("group.instance.id", "one"), ("session.timeout.ms", "10000")];
        wait_for_stable_group(&[&fixture.join(&[&topic], &settings).await], 1).await;
        let successor = fixture.join(&[&topic], &settings).await;
        wait_until("the successor runs or fails", async || {
            successor.get_history().rebalance_count > 0 || successor.get_history().failure.is_some()
        })
        .await;
        successor.get_history().assert_no_errors();
    });
}

#[test]
fn static_member_starts_only_after_an_unreachable_predecessor_pauses() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let topic = fixture.create_topic("t", 1).await;
        let first = fixture.join(&[&topic], &[("group.instance.id", "twin"), ("client.id", "first")]).await;
        wait_for_stable_group(&[&first], 1).await;
        broker.intercept(|request| (request.client_id == "first").then_some(Fault::Stall));
        let started_at = Instant::now();
        let second = fixture.join(&[&topic], &[("group.instance.id", "twin")]).await;
        wait_for_stable_group(&[&second], 1).await;
        assert!(!first.member().lease().is_valid(Instant::now()) && started_at.elapsed() < seconds(3));
    });
}
