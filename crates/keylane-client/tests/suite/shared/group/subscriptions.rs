//! Topic lists and patterns, as topics are created and deleted.

use keylane_client::{ErrorKind, Subscription, TopicPartition};
use keylane_test_support::wait_until;

use super::{ASSIGNORS, STRATEGY, run_on_cluster, run_with_each_protocol, wait_for_stable_group};

#[test]
fn leader_assigns_and_watches_topics_of_other_members() {
    for assignor in ASSIGNORS {
        run_on_cluster(async |fixture| {
            let (mine, theirs, settings) =
                (fixture.create_topic("a", 2).await, fixture.create_topic("b", 1).await, [(STRATEGY, assignor)]);
            let leader = fixture.join(&[&mine], &settings).await;
            wait_for_stable_group(&[&leader], 2).await;
            let follower = fixture.join(&[&theirs], &settings).await;
            wait_for_stable_group(&[&leader, &follower], 3).await;
            fixture.client.admin().add_partitions(&theirs, 2).await.unwrap();
            wait_for_stable_group(&[&leader, &follower], 4).await;
            assert!(follower.list_running().iter().all(|partition| *partition.topic == theirs));
        });
    }
}

#[test]
fn pattern_tracks_created_and_deleted_topics_and_applies_exclusions() {
    run_with_each_protocol(async |fixture| {
        let (first, dead_letters) = (fixture.create_topic("in-1", 1).await, fixture.create_topic("in-9", 1).await);
        fixture.create_topic("in-1-not", 1).await;
        let pattern = Subscription::Pattern { pattern: fixture.make_topic_name(r"in-\d"), except: vec![dead_letters] };
        let consumer = fixture.subscribe(pattern, &[]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        let second = fixture.create_topic("in-2", 1).await;
        wait_for_stable_group(&[&consumer], 2).await;
        fixture.client.admin().delete_topic(&first).await.unwrap();
        wait_until("only the second topic is left", async || {
            consumer.list_running() == [TopicPartition::new(&*second, 0)]
        })
        .await;
    });
}

#[test]
fn missing_topic_is_assigned_once_it_exists_and_is_never_created() {
    run_with_each_protocol(async |fixture| {
        let consumer = fixture.join(&[&fixture.make_topic_name("t")], &[]).await;
        wait_until("the member has joined", async || consumer.get_history().rebalance_count > 0).await;
        assert_eq!(
            fixture.client.describe_topic(&fixture.make_topic_name("t")).await.unwrap_err().kind(),
            ErrorKind::UnknownTopic
        );
        fixture.create_topic("t", 2).await;
        wait_for_stable_group(&[&consumer], 2).await;
    });
}

#[test]
fn invalid_pattern_or_empty_subscription_fails_with_the_reason() {
    run_on_cluster(async |fixture| {
        let pattern = Subscription::Pattern { pattern: "a)|(b".into(), except: vec![] };
        for (subscription, expected) in [(pattern, "a)|(b"), (Subscription::Topics(vec![]), "empty")] {
            let consumer = fixture.subscribe(subscription, &[]).await;
            wait_until("the member has failed", async || consumer.get_history().failure.is_some()).await;
            let error = consumer.stop().await.failure.unwrap();
            assert!(error.kind() == ErrorKind::Settings && error.to_string().contains(expected), "{error}");
        }
    });
}
