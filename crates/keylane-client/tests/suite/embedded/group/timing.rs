//! Group scenarios with exact timing, which needs a paused clock.

use keylane_broker::{Api, Broker, Fault, GroupState};
use keylane_client::Subscription;
use keylane_client::internal::{GroupEvent, Member};
use keylane_test_support::wait_until;
use tokio::time::{Instant, sleep};

use super::{run_on_broker, seconds};
use crate::shared::group::{STRATEGY, wait_for_stable_group};

#[test]
fn long_drain_needs_no_extra_rebalance_and_leaves_no_stale_member() {
    for (assignor, generations) in [("range", 2), ("cooperative-sticky", 3)] {
        run_on_broker(Broker::new(), async |fixture, broker| {
            let topic = fixture.create_topic("t", 2).await;
            let settings = [
                (STRATEGY, assignor),
                ("request.timeout.ms", "5000"),
                ("session.timeout.ms", "10000"),
                ("max.poll.interval.ms", "60000"),
            ];
            let slow = fixture.join(&[&topic], &settings).await.with_progress().with_drain_duration(seconds(20));
            wait_for_stable_group(&[&slow], 2).await;
            let (started_at, new_member) = (Instant::now(), fixture.join(&[&topic], &settings).await);
            wait_for_stable_group(&[&slow, &new_member], 2).await;
            // Half a second to detect the rebalance, the drain, and less than a second to resume.
            assert!(started_at.elapsed() < seconds(43) / 2, "{:?}", started_at.elapsed());
            sleep(seconds(60)).await;
            let group = broker.group(&fixture.group).unwrap();
            assert_eq!((group.state, group.generation, group.members.len()), (GroupState::Stable, generations, 2));
            slow.get_history().assert_no_errors();
        });
    }
}

#[test]
fn member_keeps_its_lease_and_commits_while_its_join_is_pending() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let topic = fixture.create_topic("t", 3).await;
        let slow = fixture.join(&[&topic], &[(STRATEGY, "cooperative-sticky,range")]).await;
        let waiting = fixture.join(&[&topic], &[("session.timeout.ms", "6000")]).await.with_progress();
        wait_for_stable_group(&[&slow, &waiting], 3).await;
        sleep(seconds(2)).await;
        let slow = slow.with_drain_duration(seconds(30));
        let new_member = fixture.join(&[&topic], &[]).await;
        for _ in 0..25 {
            let commits = waiting.get_history().commits;
            sleep(seconds(1)).await;
            assert_eq!(broker.group(&fixture.group).unwrap().state, GroupState::PreparingRebalance);
            assert!(waiting.member().lease().is_valid(Instant::now()) && waiting.get_history().commits > commits + 50);
        }
        let slow = slow.with_drain_duration(seconds(0));
        wait_for_stable_group(&[&slow, &waiting, &new_member], 3).await;
        waiting.get_history().assert_no_errors();
    });
}

#[test]
fn member_whose_join_is_lost_releases_partitions_before_eviction() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let (topic, timeout) = (fixture.create_topic("t", 2).await, ("max.poll.interval.ms", "10200"));
        let stalled = fixture.join(&[&topic], &[("client.id", "unheard"), timeout]).await.with_progress();
        wait_for_stable_group(&[&stalled], 2).await;
        broker.intercept(|request| {
            (request.client_id == "unheard" && request.api == Api::JoinGroup).then_some(Fault::Stall)
        });
        let new_member = fixture.join(&[&topic], &[timeout]).await;
        sleep(seconds(5)).await;
        assert_eq!(stalled.list_running().len(), 2);
        assert!(!stalled.member().lease().is_valid(Instant::now() + seconds(6)));
        wait_for_stable_group(&[&new_member], 2).await;
        broker.clear_faults();
        wait_for_stable_group(&[&stalled, &new_member], 2).await;
        stalled.get_history().assert_no_errors();
    });
}

#[test]
fn drain_that_reaches_its_deadline_can_still_commit() {
    run_on_broker(Broker::new(), async |fixture, _| {
        let (topic, settings) =
            (fixture.create_topic("t", 2).await, [(STRATEGY, "range"), ("max.poll.interval.ms", "10000")]);
        let slow = fixture.join(&[&topic], &settings).await.with_progress().with_drain_duration(seconds(3600));
        wait_for_stable_group(&[&slow], 2).await;
        let new_member = fixture.join(&[&topic], &settings).await;
        wait_for_stable_group(&[&slow, &new_member], 2).await;
        slow.get_history().assert_no_errors();
    });
}

#[test]
fn leaked_revocation_guard_loses_only_the_revoked_partitions() {
    run_on_broker(Broker::new(), async |fixture, _| {
        let topic = fixture.create_topic("t", 2).await;
        let mut settings = fixture.client.settings().group.clone();
        settings.id = fixture.group.clone();
        settings.max_poll_interval = seconds(10);
        let (member, mut events) = Member::join(&fixture.client, settings, Subscription::Topics(vec![topic.clone()]));
        assert!(matches!(events.recv().await, Some(GroupEvent::Assigned { partitions, .. }) if partitions.len() == 2));
        let new_member = fixture.join(&[&topic], &[]).await;
        let Some(GroupEvent::Revoke { partitions, deadline, guard: _kept }) = events.recv().await else { panic!() };
        assert!(matches!(events.recv().await, Some(GroupEvent::Assigned { partitions, .. }) if partitions.is_empty()));
        assert!(matches!(events.recv().await, Some(GroupEvent::Lost(lost)) if lost == partitions));
        assert!(Instant::now() > deadline && member.lease().is_valid(Instant::now()));
        wait_until("the partition has moved", async || new_member.list_running() == partitions).await;
    });
}

#[test]
fn stopping_member_is_assigned_no_new_partitions() {
    run_on_broker(Broker::new(), async |fixture, _| {
        let topic = fixture.create_topic("t", 6).await;
        let start = async || fixture.join(&[&topic], &[]).await.with_progress();
        let (staying, quick, slow) = (start().await, start().await, start().await);
        wait_for_stable_group(&[&staying, &quick, &slow], 6).await;
        let meanwhile = async {
            quick.stop().await.assert_no_errors();
            sleep(seconds(1)).await;
            assert_eq!(staying.list_running().len(), 4);
        };
        tokio::join!(slow.with_drain_duration(seconds(24)).stop(), meanwhile).0.assert_no_errors();
        sleep(seconds(1)).await;
        assert_eq!(staying.list_running().len(), 6);
    });
}
