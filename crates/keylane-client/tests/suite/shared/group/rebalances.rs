//! Rebalances, restarts and static membership.

use std::time::Duration;

use keylane_client::ErrorKind;
use keylane_test_support::wait_until;

use super::{ASSIGNORS, STRATEGY, run_on_cluster, run_rolling_restart, run_with_each_protocol, wait_for_stable_group};

const SHORT_SESSION: (&str, &str) = ("session.timeout.ms", "6000");

#[test]
fn rolling_restart_causes_no_loss_or_duplicates_with_each_assignor() {
    for assignor in ASSIGNORS {
        run_on_cluster(async |fixture| run_rolling_restart(fixture, &[(STRATEGY, assignor)]).await);
    }
}

#[test]
fn retained_partitions_keep_committing_during_rebalances() {
    run_with_each_protocol(async |fixture| {
        let topic = fixture.create_topic("t", 10).await;
        let first = fixture.join(&[&topic], &[]).await.with_progress();
        for _ in 0..2 {
            wait_for_stable_group(&[&first], 10).await;
            let revoked_before = first.get_history().revoked.len();
            let mut others = Vec::new();
            for _ in 0..4 {
                others.push(fixture.join(&[&topic], &[]).await.with_progress());
            }
            wait_for_stable_group(&others.iter().chain([&first]).collect::<Vec<_>>(), 10).await;
            assert!(
                first.list_running().iter().all(|kept| !first.get_history().revoked[revoked_before..].contains(kept))
            );
            for other in others {
                other.stop().await.assert_no_errors();
            }
        }
        wait_for_stable_group(&[&first], 10).await;
        let history = first.stop().await;
        history.assert_no_errors();
        assert!(history.commits > 20);
    });
}

#[test]
fn stopping_member_keeps_its_partitions_until_its_final_commit() {
    for assignor in ["range", "cooperative-sticky"] {
        run_on_cluster(async |fixture| {
            let (topic, settings) = (fixture.create_topic("t", 4).await, [(STRATEGY, assignor)]);
            let old =
                fixture.join(&[&topic], &settings).await.with_progress().with_drain_duration(Duration::from_secs(3));
            wait_for_stable_group(&[&old], 4).await;
            let (history, new) = tokio::join!(old.stop(), async { fixture.join(&[&topic], &settings).await });
            history.assert_no_errors();
            wait_for_stable_group(&[&new], 4).await;
            assert!(new.get_history().starts.values().all(|&offset| offset > 0));
        });
    }
}

#[test]
fn standby_member_replaces_a_crashed_one_after_the_session_timeout() {
    run_with_each_protocol(async |fixture| {
        let topic = fixture.create_topic("t", 1).await;
        let crashing = fixture.join(&[&topic], &[SHORT_SESSION]).await;
        wait_for_stable_group(&[&crashing], 1).await;
        let standby = fixture.join(&[&topic], &[]).await;
        wait_until("the standby has joined", async || standby.get_history().rebalance_count > 0).await;
        assert_eq!(standby.list_running(), []);
        drop(crashing);
        wait_for_stable_group(&[&standby], 1).await;
    });
}

#[test]
fn static_leader_restarts_without_a_rebalance_and_detects_new_partitions() {
    run_on_cluster(async |fixture| {
        let topic = fixture.create_topic("t", 2).await;
        let start = async |instance| fixture.join(&[&topic], &[("group.instance.id", instance)]).await;
        let leader = start("one").await;
        wait_for_stable_group(&[&leader], 2).await;
        let follower = start("two").await;
        wait_for_stable_group(&[&leader, &follower], 2).await;
        let (owned, rebalance_count) = (leader.list_running(), follower.get_history().rebalance_count);

        leader.stop().await.assert_no_errors();
        let leader = start("one").await;
        wait_for_stable_group(&[&leader, &follower], 2).await;
        tokio::time::sleep(Duration::from_millis(1500)).await;
        assert_eq!((leader.list_running(), follower.get_history().rebalance_count), (owned, rebalance_count));

        fixture.client.admin().add_partitions(&topic, 3).await.unwrap();
        wait_for_stable_group(&[&leader, &follower], 3).await;
    });
}

#[test]
fn restarted_static_member_detects_new_partitions_and_subscriptions() {
    run_with_each_protocol(async |fixture| {
        let (first, second) = (fixture.create_topic("a", 1).await, fixture.create_topic("b", 1).await);
        let settings = [("group.instance.id", "one")];
        let consumer = fixture.join(&[&first], &settings).await;
        wait_for_stable_group(&[&consumer], 1).await;
        consumer.stop().await;

        fixture.client.admin().add_partitions(&first, 2).await.unwrap();
        let consumer = fixture.join(&[&first], &settings).await;
        wait_for_stable_group(&[&consumer], 2).await;
        consumer.stop().await;

        wait_for_stable_group(&[&fixture.join(&[&first, &second], &settings).await], 3).await;
    });
}

#[test]
fn fenced_static_member_fails_and_does_not_rejoin() {
    run_on_cluster(async |fixture| {
        let (topic, settings) = (fixture.create_topic("t", 1).await, [("group.instance.id", "twin")]);
        let first = fixture.join(&[&topic], &settings).await;
        wait_for_stable_group(&[&first], 1).await;
        let second = fixture.join(&[&topic], &settings).await;
        wait_until("the first has failed", async || first.get_history().failure.is_some()).await;
        let message = first.get_history().failure.unwrap().to_string();
        assert!(message.contains("group.instance.id=twin"), "{message}");
        assert_eq!(first.get_history().lost.len(), 1);

        wait_for_stable_group(&[&second], 1).await;
        tokio::time::sleep(Duration::from_millis(1500)).await;
        second.stop().await.assert_no_errors();
    });
}

#[test]
fn member_without_a_common_assignor_fails_and_one_with_range_joins() {
    run_on_cluster(async |fixture| {
        let topic = fixture.create_topic("t", 2).await;
        let existing = fixture.join(&[&topic], &[(STRATEGY, "range")]).await;
        wait_for_stable_group(&[&existing], 2).await;
        let rejected = fixture.join(&[&topic], &[]).await;
        wait_until("the new member has failed", async || rejected.get_history().failure.is_some()).await;
        let error = rejected.get_history().failure.unwrap();
        assert!(error.kind() == ErrorKind::Settings && error.to_string().contains(STRATEGY), "{error}");

        let both = fixture.join(&[&topic], &[(STRATEGY, "cooperative-sticky,range")]).await.with_progress();
        wait_for_stable_group(&[&existing, &both], 2).await;
        existing.stop().await.assert_no_errors();
        let cooperative = fixture.join(&[&topic], &[]).await.with_progress();
        wait_for_stable_group(&[&both, &cooperative], 2).await;
    });
}

#[test]
fn invalid_session_timeout_error_names_the_setting() {
    run_on_cluster(async |fixture| {
        let consumer =
            fixture.join(&[&fixture.create_topic("t", 1).await], &[("session.timeout.ms", "36000000")]).await;
        wait_until("the member has failed", async || consumer.get_history().failure.is_some()).await;
        assert!(consumer.get_history().failure.unwrap().to_string().contains("session.timeout.ms=36000000"));
    });
}

#[test]
fn join_longer_than_the_request_timeout_leaves_no_stale_member() {
    run_on_cluster(async |fixture| {
        let topic = fixture.create_topic("t", 2).await;
        let settings = [(STRATEGY, "range"), ("request.timeout.ms", "8000"), ("max.poll.interval.ms", "60000")];
        let slow =
            fixture.join(&[&topic], &settings).await.with_progress().with_drain_duration(Duration::from_secs(10));
        wait_for_stable_group(&[&slow], 2).await;
        let new_member = fixture.join(&[&topic], &settings).await;
        wait_for_stable_group(&[&slow, &new_member], 2).await;
        let group = fixture.client.admin().describe_group(&fixture.group).await.unwrap().unwrap();
        assert_eq!((group.members.len(), new_member.get_history().rebalance_count), (2, 1));
        slow.get_history().assert_no_errors();
    });
}
