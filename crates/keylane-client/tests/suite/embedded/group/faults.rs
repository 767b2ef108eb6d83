//! Group membership and offsets with failing requests, connections and coordinators.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use keylane_broker::{Api, Broker, Fault};
use keylane_client::{Commit, ErrorKind, OffsetReset, Offsets, Position, TopicPartition};
use keylane_test_support::wait_until;
use tokio::time::{Instant, sleep};

use super::{run_on_broker, run_on_broker_with_each_protocol, seconds};
use crate::shared::group::{ASSIGNORS, CONSUMER, STRATEGY, run_rolling_restart, wait_for_stable_group};

const COORDINATOR_LOAD_IN_PROGRESS: i16 = 14;
const NOT_COORDINATOR: i16 = 16;
const GROUP_AUTHORIZATION_FAILED: i16 = 30;
const UNSTABLE_OFFSET_COMMIT: i16 = 88;
const LATEST: (&str, &str) = ("auto.offset.reset", "latest");

#[test]
fn failed_offset_lookup_is_not_treated_as_a_missing_commit() {
    for fault in [Fault::LoseReply, Fault::Error(COORDINATOR_LOAD_IN_PROGRESS), Fault::Error(NOT_COORDINATOR)] {
        run_on_broker(Broker::new(), async |fixture, broker| {
            let topic = fixture.create_topic("t", 1).await;
            fixture.produce(&topic, 0, 200).await;
            broker.commit(&fixture.group, &topic, 0, 100, "");
            // Three failures before each success, so that both the history lookup and the start lookup get them.
            let mut seen = 0;
            broker.intercept(move |request| {
                seen += usize::from(request.api == Api::OffsetFetch);
                (request.api == Api::OffsetFetch && !seen.is_multiple_of(4)).then_some(fault)
            });
            let consumer = fixture.join(&[&topic], &[LATEST]).await;
            wait_for_stable_group(&[&consumer], 1).await;
            assert_eq!(consumer.get_history().starts.into_values().collect::<Vec<_>>(), [100]);
        });
    }
}

#[test]
fn offset_lookup_that_never_succeeds_is_an_error() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let partition = [TopicPartition::new(fixture.create_topic("t", 1).await, 0)];
        broker.fail_next(Api::OffsetFetch, usize::MAX, Fault::Error(COORDINATOR_LOAD_IN_PROGRESS));
        let result = Offsets::new(&fixture.client, &fixture.group)
            .find_start_positions(&partition, OffsetReset::Latest)
            .require_all()
            .await;
        assert!(result.unwrap_err().to_string().contains("COORDINATOR_LOAD_IN_PROGRESS"));
    });
}

#[test]
fn unstable_commit_is_ignored_after_the_api_timeout() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let topic = fixture.create_topic("t", 1).await;
        broker.commit(&fixture.group, &topic, 0, 100, "");
        let deadline = Instant::now() + fixture.client.settings().api_timeout;
        broker.intercept(move |request| {
            (request.api == Api::OffsetFetch && Instant::now() < deadline)
                .then_some(Fault::Error(UNSTABLE_OFFSET_COMMIT))
        });
        let partitions = [TopicPartition::new(topic, 0)];
        let stored =
            Offsets::new(&fixture.client, &fixture.group).fetch_committed(&partitions).require_all().await.unwrap();
        assert_eq!(stored[0].as_ref().unwrap().position.offset, 100);
    });
}

#[test]
fn start_lookup_waits_for_the_members_pending_commit() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        sleep(seconds(1)).await;
        broker.fail_next(Api::OffsetCommit, 1, Fault::Delay(seconds(2)));
        drop(consumer.member().commit(vec![consumer.make_commit(&consumer.list_running()[0], 7)]));
        assert_eq!(
            consumer.member().find_start_positions(&consumer.list_running()).require_all().await.unwrap()[0]
                .position
                .offset,
            7
        );
    });
}

#[test]
fn two_members_that_start_together_with_latest_both_skip_the_backlog() {
    run_on_broker(Broker::builder().initial_rebalance_delay(seconds(3)).build(), async |fixture, broker| {
        let topic = fixture.create_topic("t", 2).await;
        fixture.produce(&topic, 0, 5).await;
        fixture.produce(&topic, 1, 5).await;
        broker.intercept(|request| {
            (request.client_id == "slow" && request.api == Api::SyncGroup).then_some(Fault::DelayReply(seconds(2)))
        });
        let quick = fixture.join(&[&topic], &[LATEST]).await;
        let slow = fixture.join(&[&topic], &[LATEST, ("client.id", "slow")]).await;
        wait_until("the quick member has committed its start", async || quick.get_history().commits == 1).await;
        assert_eq!(slow.list_running(), []);
        wait_for_stable_group(&[&quick, &slow], 2).await;
        assert_eq!(slow.get_history().starts.into_values().collect::<Vec<_>>(), [5]);
    });
}

#[test]
fn expired_offsets_do_not_make_a_running_member_skip_records() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let topic = fixture.create_topic("t", 1).await;
        fixture.produce(&topic, 0, 5).await;
        let consumer = fixture.join(&[&topic], &[LATEST]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        broker.expire_offsets(&fixture.group);
        assert_eq!(
            consumer.member().find_start_positions(&consumer.list_running()).require_all().await.unwrap()[0]
                .position
                .offset,
            0
        );
    });
}

#[test]
fn disconnected_member_stops_before_reassignment_and_then_rejoins() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let topic = fixture.create_topic("t", 2).await;
        let disconnected = fixture.join(&[&topic], &[("client.id", "cut"), ("session.timeout.ms", "10000")]).await;
        let other = fixture.join(&[&topic], &[]).await;
        wait_for_stable_group(&[&disconnected, &other], 2).await;
        let (owned, lease) = (disconnected.list_running(), disconnected.member().lease());
        let stale = disconnected.make_commit(&owned[0], 99);

        broker.intercept(|request| (request.client_id == "cut").then_some(Fault::Stall));
        assert!(lease.is_valid(Instant::now() + seconds(9)) && !lease.is_valid(Instant::now() + seconds(10)));
        wait_for_stable_group(&[&other], 2).await;
        assert_eq!(disconnected.get_history().lost, owned);

        broker.clear_faults();
        wait_for_stable_group(&[&disconnected, &other], 2).await;
        assert!(lease.is_valid(Instant::now()));
        assert_eq!(disconnected.member().commit(vec![stale]).await.remove(0).unwrap_err().kind(), ErrorKind::NotOwner);
    });
}

#[test]
fn lease_counts_from_when_a_heartbeat_was_sent() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[("session.timeout.ms", "10000")]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        broker.fail_next(Api::Heartbeat, usize::MAX, Fault::DelayReply(seconds(4)));
        sleep(seconds(5)).await;
        for _ in 0..30 {
            sleep(seconds(1)).await;
            let lease = consumer.member().lease();
            assert!(lease.is_valid(Instant::now()) && !lease.is_valid(Instant::now() + seconds(6)));
        }
    });
}

#[test]
fn half_open_connections_lose_no_partitions() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let (topic, newest) = (fixture.create_topic("t", 2).await, Arc::new(AtomicU64::new(0)));
        let seen = newest.clone();
        broker.intercept(move |request| {
            seen.fetch_max(request.connection, Relaxed);
            None
        });
        let settings = [("session.timeout.ms", "10000"), ("request.timeout.ms", "3000")];
        let consumer = fixture.join(&[&topic], &settings).await.with_progress();
        wait_for_stable_group(&[&consumer], 2).await;
        let dead = newest.load(Relaxed);
        broker.intercept(move |request| (request.connection <= dead).then_some(Fault::Stall));
        let other = fixture.join(&[&topic], &[]).await;
        wait_for_stable_group(&[&consumer, &other], 2).await;
        consumer.stop().await.assert_no_errors();
    });
}

#[test]
fn coordinator_move_or_crash_loses_no_partitions_or_commits() {
    run_on_broker_with_each_protocol(3, async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 2).await], &[]).await.with_progress();
        wait_for_stable_group(&[&consumer], 2).await;
        broker.move_coordinator(&fixture.group, broker.coordinator(&fixture.group) % 3 + 1);
        sleep(seconds(2)).await;
        broker.take_down(broker.coordinator(&fixture.group));
        let commits = consumer.get_history().commits;
        sleep(seconds(2)).await;
        assert!(consumer.get_history().commits > commits + 100);
        let history = consumer.stop().await;
        history.assert_no_errors();
        assert_eq!(history.rebalance_count, 1);
    });
}

#[test]
fn member_survives_a_long_outage_and_leave_times_out_during_one() {
    run_on_broker_with_each_protocol(1, async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 2).await], &[]).await;
        wait_for_stable_group(&[&consumer], 2).await;
        broker.take_down(1);
        sleep(seconds(600)).await;
        assert_eq!(consumer.get_history().lost.len(), 2);
        broker.bring_up(1);
        wait_for_stable_group(&[&consumer], 2).await;

        broker.take_down(1);
        let started_at = Instant::now();
        assert_eq!(consumer.member().leave().await.unwrap_err().kind(), ErrorKind::TimedOut);
        assert!(started_at.elapsed() <= seconds(6));
    });
}

#[test]
fn rolling_restarts_cause_no_loss_or_duplicates_under_random_faults() {
    use Api::*;
    let apis = [JoinGroup, SyncGroup, Heartbeat, ConsumerGroupHeartbeat, OffsetCommit, OffsetFetch, LeaveGroup];
    let strategies = ASSIGNORS.into_iter().chain(["cooperative-sticky"; 2]).map(|assignor| (STRATEGY, assignor));
    for (seed, setting) in (0..32).zip(strategies.chain([CONSUMER; 2]).cycle()) {
        run_on_broker(Broker::new(), async |fixture, broker| {
            println!("seed {seed}, {setting:?}");
            let mut random = fastrand::Rng::with_seed(seed);
            broker.intercept(move |request| {
                let pause = seconds(1) / random.u32(1..20);
                let faults = [
                    Fault::Disconnect,
                    Fault::LoseReply,
                    Fault::Delay(pause),
                    Fault::DelayReply(pause),
                    Fault::Error(NOT_COORDINATOR),
                ];
                faults.get(random.usize(..30)).copied().filter(|_| apis.contains(&request.api))
            });
            run_rolling_restart(fixture, &[setting]).await;
        });
    }
}

#[test]
fn commit_larger_than_one_request_is_split() {
    run_on_broker(Broker::builder().max_request_bytes(1 << 20).build(), async |fixture, broker| {
        let (topic, requests) = (fixture.create_topic("t", 400).await, Arc::new(AtomicUsize::new(0)));
        let counted = requests.clone();
        broker.intercept(move |request| {
            counted.fetch_add(usize::from(request.api == Api::OffsetCommit), Relaxed);
            None
        });
        let commit = |number| Commit::new(TopicPartition::new(&*topic, number), Position::at(1), "x".repeat(4096));
        let offsets = Offsets::new(&fixture.client, &fixture.group);
        assert_eq!(offsets.commit((0..400).map(commit).collect()).await, vec![Ok(()); 400]);
        let stored: BTreeSet<_> = offsets.list_committed().await.unwrap().into_keys().collect();
        assert_eq!((stored.len(), requests.load(Relaxed)), (400, 7));
    });
}

#[test]
fn authorization_error_at_the_first_join_is_fatal() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        broker.fail_next(Api::JoinGroup, 1, Fault::Error(GROUP_AUTHORIZATION_FAILED));
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[]).await;
        wait_until("the member has failed", async || consumer.get_history().failure.is_some()).await;
        assert_eq!(consumer.stop().await.failure.unwrap().kind(), ErrorKind::Auth);
    });
}

#[test]
fn consumer_protocol_error_on_an_old_broker_names_the_setting() {
    run_on_broker(Broker::builder().emulate_kafka_2_7().build(), async |fixture, _| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[("group.protocol", "consumer")]).await;
        wait_until("the member has failed", async || consumer.get_history().failure.is_some()).await;
        assert!(consumer.stop().await.failure.unwrap().to_string().contains("use group.protocol=classic"));
    });
}
