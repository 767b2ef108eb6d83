//! Start positions and commits.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use keylane_client::{Commit, ErrorKind, Message, OffsetReset, Offsets, Position, Producer, TopicPartition};
use keylane_test_support::wait_until;

use super::{GroupFixture, run_on_cluster, run_with_each_protocol, wait_for_stable_group};

const LATEST: (&str, &str) = ("auto.offset.reset", "latest");

/// Two partitions of five records each.
async fn create_backlog(fixture: &GroupFixture) -> (String, [TopicPartition; 2]) {
    let topic = fixture.create_topic("t", 2).await;
    fixture.produce(&topic, 0, 5).await;
    fixture.produce(&topic, 1, 5).await;
    let partitions = [0, 1].map(|number| TopicPartition::new(&*topic, number));
    (topic, partitions)
}

/// The offsets at which a new consumer would start.
async fn find_start_offsets(
    fixture: &GroupFixture,
    partitions: &[TopicPartition],
    reset: OffsetReset,
) -> keylane_client::Result<Vec<i64>> {
    let starts =
        Offsets::new(&fixture.client, &fixture.group).find_start_positions(partitions, reset).require_all().await?;
    Ok(starts.iter().map(|start| start.position.offset).collect())
}

#[test]
fn reset_policy_applies_only_without_any_commit_on_the_topic() {
    run_on_cluster(async |fixture| {
        let (_, partitions) = create_backlog(fixture).await;
        assert_eq!(find_start_offsets(fixture, &partitions, OffsetReset::Earliest).await.unwrap(), [0, 0]);
        assert_eq!(find_start_offsets(fixture, &partitions, OffsetReset::Latest).await.unwrap(), [5, 5]);
        assert_eq!(
            find_start_offsets(fixture, &partitions, OffsetReset::None).await.unwrap_err().kind(),
            ErrorKind::NoOffset
        );

        let commit = Commit::new(partitions[0].clone(), Position::at(3), "");
        assert_eq!(Offsets::new(&fixture.client, &fixture.group).commit(vec![commit]).await, [Ok(())]);
        assert_eq!(find_start_offsets(fixture, &partitions, OffsetReset::Latest).await.unwrap(), [3, 0]);
        assert_eq!(find_start_offsets(fixture, &partitions[1..], OffsetReset::Latest).await.unwrap(), [0]);
        assert_eq!(find_start_offsets(fixture, &partitions[..1], OffsetReset::None).await.unwrap(), [3]);
        assert_eq!(
            find_start_offsets(fixture, &partitions, OffsetReset::None).await.unwrap_err().kind(),
            ErrorKind::NoOffset
        );
    });
}

#[test]
fn by_duration_starts_at_the_first_record_within_the_duration() {
    run_on_cluster(async |fixture| {
        let (topic, minute) = (fixture.create_topic("t", 1).await, Duration::from_secs(60));
        for age in [90, 30] {
            let time = (SystemTime::now() - minute * age).duration_since(UNIX_EPOCH).unwrap();
            let message = Message { timestamp_ms: Some(time.as_millis() as i64), ..Message::new(&topic) };
            Producer::new(&fixture.client).send(message).await.unwrap().await.unwrap();
        }
        let partition = [TopicPartition::new(&*topic, 0)];
        for (age, offset) in [(120, 0), (60, 1), (10, 2)] {
            assert_eq!(
                find_start_offsets(fixture, &partition, OffsetReset::ByDuration(minute * age)).await.unwrap(),
                [offset]
            );
        }
    });
}

#[test]
fn latest_reads_added_partitions_and_recreated_topics_from_the_start() {
    run_with_each_protocol(async |fixture| {
        let (topic, _) = create_backlog(fixture).await;
        let consumer = fixture.join(&[&topic], &[LATEST]).await;
        wait_for_stable_group(&[&consumer], 2).await;
        fixture.client.admin().add_partitions(&topic, 3).await.unwrap();
        fixture.produce(&topic, 2, 5).await;
        wait_for_stable_group(&[&consumer], 3).await;
        assert_eq!(consumer.get_history().starts.into_values().collect::<Vec<_>>(), [5, 5, 0]);

        fixture.client.admin().delete_topic(&topic).await.unwrap();
        wait_until("the partitions are gone", async || fixture.group_history.lock().has_no_owners()).await;
        fixture.group_history.lock().clear_released_offsets();
        create_backlog(fixture).await;
        wait_for_stable_group(&[&consumer], 2).await;
        assert_eq!(consumer.get_history().starts.into_values().collect::<Vec<_>>(), [0, 0, 0]);
    });
}

#[test]
fn commit_returns_a_result_per_partition() {
    run_with_each_protocol(async |fixture| {
        let (kept, deleted) = (fixture.create_topic("a", 2).await, fixture.create_topic("b", 1).await);
        // It never finishes draining, so it still owns the deleted topic's partition when it commits.
        let consumer = fixture.join(&[&kept, &deleted], &[]).await.with_drain_duration(Duration::from_secs(200));
        wait_for_stable_group(&[&consumer], 3).await;
        let mut commits: Vec<_> =
            consumer.list_running().iter().map(|partition| consumer.make_commit(partition, 7)).collect();
        commits[1].metadata = "x".repeat(4097);
        fixture.client.admin().delete_topic(&deleted).await.unwrap();
        wait_for_stable_group(&[&consumer], 2).await;

        let results = consumer.member().commit(commits.clone()).await;
        let kinds: Vec<_> = results.into_iter().map(|result| result.err().map(|error| error.kind())).collect();
        assert_eq!(kinds, [None, Some(ErrorKind::MetadataTooLarge), Some(ErrorKind::UnknownTopic)]);
        assert_eq!(consumer.member().commit(vec![consumer.make_commit(&commits[1].partition, 8)]).await, [Ok(())]);
        let stored = consumer.member().offsets().list_committed().await.unwrap();
        assert_eq!([0, 1].map(|index| stored[&commits[index].partition].position.offset), [7, 8]);
    });
}

#[test]
fn commit_from_an_ended_assignment_or_a_non_member_is_rejected() {
    run_on_cluster(async |fixture| {
        let (topic, settings) = (fixture.create_topic("t", 1).await, [(super::STRATEGY, "sticky")]);
        let consumer = fixture.join(&[&topic], &settings).await;
        wait_for_stable_group(&[&consumer], 1).await;
        let stale = consumer.make_commit(&consumer.list_running()[0], 10);
        let _spare = fixture.join(&[&topic], &settings).await;
        wait_until("the partition has come back", async || {
            !consumer.get_history().revoked.is_empty() && !consumer.list_running().is_empty()
        })
        .await;

        for offsets in [consumer.member().offsets(), &Offsets::new(&fixture.client, &fixture.group)] {
            assert_eq!(offsets.commit(vec![stale.clone()]).await.remove(0).unwrap_err().kind(), ErrorKind::NotOwner);
            assert_eq!(offsets.list_committed().await.unwrap()[&stale.partition].position.offset, 0);
        }
    });
}

#[test]
fn commits_are_stored_in_call_order_with_epoch_and_metadata() {
    run_on_cluster(async |fixture| {
        let partition = TopicPartition::new(fixture.create_topic("t", 1).await, 0);
        let offsets = Offsets::new(&fixture.client, &fixture.group);
        let mut pending = Vec::new();
        for offset in (0..50).rev() {
            pending.push(offsets.commit(vec![Commit::new(partition.clone(), Position::new(offset, 4), "note")]));
            tokio::task::yield_now().await;
        }
        for result in pending.into_iter().rev() {
            assert_eq!(result.await, [Ok(())]);
        }
        let stored = offsets.list_committed().await.unwrap().remove(&partition).unwrap();
        assert_eq!((stored.position, &*stored.metadata), (Position::new(0, 4), "note"));
    });
}
