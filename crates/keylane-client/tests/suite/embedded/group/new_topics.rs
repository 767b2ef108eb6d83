//! Topics that are created or recreated while a member runs.

use keylane_client::{ErrorKind, Subscription};
use tokio::time::sleep;

use super::{run_on_broker_with_each_protocol, seconds};
use crate::shared::group::wait_for_stable_group;

#[test]
fn latest_reads_a_topic_that_is_created_after_the_join_from_its_start() {
    for is_pattern in [false, true] {
        run_on_broker_with_each_protocol(1, async |fixture, broker| {
            let subscription = if is_pattern {
                Subscription::Pattern { pattern: fixture.make_topic_name(".*"), except: Vec::new() }
            } else {
                Subscription::Topics(vec![fixture.make_topic_name("old"), fixture.make_topic_name("new")])
            };
            let old_topic = fixture.create_topic("old", 1).await;
            fixture.produce(&old_topic, 0, 5).await;
            let consumer = fixture.subscribe(subscription, &[("auto.offset.reset", "latest")]).await;
            wait_for_stable_group(&[&consumer], 1).await;
            let new_topic = fixture.create_topic("new", 1).await;
            fixture.produce(&new_topic, 0, 5).await;
            wait_for_stable_group(&[&consumer], 2).await;
            let get_offset = |topic| broker.committed(&fixture.group, topic, 0).unwrap().offset;
            assert_eq!((get_offset(&old_topic), get_offset(&new_topic)), (5, 0));
        });
    }
}

#[test]
fn commit_never_applies_to_a_recreated_topic() {
    run_on_broker_with_each_protocol(3, async |fixture, broker| {
        let topic = fixture.create_topic("t", 1).await;
        let consumer = fixture.join(&[&topic], &[]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        sleep(seconds(1)).await;
        let commit = consumer.make_commit(&consumer.list_running()[0], 7);
        broker.delete_topic(&topic);
        broker.create_topic(&topic, 1);
        let error = consumer.member().commit(vec![commit]).await.remove(0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::UnknownTopic, "{error}");
        assert_ne!(broker.committed(&fixture.group, &topic, 0).map(|commit| commit.offset), Some(7));
    });
}

#[test]
fn idle_subscriptions_stay_in_the_metadata() {
    run_on_broker_with_each_protocol(1, async |fixture, _| {
        let (first_topic, second_topic) = (fixture.create_topic("a", 1).await, fixture.create_topic("b", 1).await);
        let leader = fixture.join(&[&first_topic], &[]).await;
        wait_for_stable_group(&[&leader], 1).await;
        let follower = fixture.join(&[&second_topic], &[]).await;
        wait_for_stable_group(&[&leader, &follower], 2).await;
        sleep(seconds(30)).await;
        let rebalance_count = leader.get_history().rebalance_count;
        sleep(seconds(400)).await;
        assert_eq!(leader.get_history().rebalance_count, rebalance_count);
    });
}
