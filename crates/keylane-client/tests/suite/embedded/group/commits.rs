//! The retries of one partition's commit delay no other partition.

use keylane_broker::{Api, Broker, Fault};
use tokio::time::{sleep, timeout};

use super::{run_on_broker, seconds};
use crate::shared::group::wait_for_stable_group;

const REQUEST_TIMED_OUT: i16 = 7;
const FAIL_PARTITION_0: Fault = Fault::PartitionError { partition: 0, code: REQUEST_TIMED_OUT };

#[test]
fn retried_commit_delays_neither_commits_nor_starts_of_other_partitions() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let topic = fixture.create_topic("t", 2).await;
        let consumer = fixture.join(&[&topic], &[]).await;
        wait_for_stable_group(&[&consumer], 2).await;
        let partitions = consumer.list_running();
        broker.fail_next(Api::OffsetCommit, usize::MAX, FAIL_PARTITION_0);
        let retried = consumer.member().commit(vec![consumer.make_commit(&partitions[0], 1)]);
        for offset in 1..10 {
            let commit = consumer.member().commit(vec![consumer.make_commit(&partitions[1], offset)]);
            assert_eq!(timeout(seconds(1) / 100, commit).await, Ok(vec![Ok(())]));
            sleep(seconds(1)).await;
        }
        let lookup = consumer.member().find_start_positions(&partitions[1..]).require_all();
        assert_eq!(timeout(seconds(1), lookup).await.unwrap().unwrap()[0].position.offset, 9);

        let newer = consumer.member().commit(vec![consumer.make_commit(&partitions[0], 2)]);
        broker.clear_faults();
        assert_eq!((retried.await, newer.await), (vec![Ok(())], vec![Ok(())]));
        assert_eq!(broker.committed(&fixture.group, &topic, 0).unwrap().offset, 2);
    });
}

#[test]
fn commit_fails_at_its_own_deadline_while_newer_ones_replace_it() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let topic = fixture.create_topic("t", 1).await;
        let consumer = fixture.join(&[&topic], &[]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        broker.fail_next(Api::OffsetCommit, usize::MAX, FAIL_PARTITION_0);
        let commit = || consumer.member().commit(vec![consumer.make_commit(&consumer.list_running()[0], 1)]);
        let oldest = commit();
        for _ in 0..61 {
            sleep(seconds(1)).await;
            drop(commit());
        }
        let error = timeout(seconds(1), oldest).await.unwrap().remove(0).unwrap_err();
        assert_eq!(error.code(), Some(REQUEST_TIMED_OUT));
        assert_eq!((error.topic(), error.partition(), error.broker_id()), (Some(&*topic), Some(0), Some(1)));
    });
}

#[test]
fn commit_is_retried_when_only_the_coordinator_lacks_its_topic() {
    const UNKNOWN_TOPIC_OR_PARTITION: i16 = 3;
    run_on_broker(Broker::new(), async |fixture, broker| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        broker.fail_next(Api::OffsetCommit, 3, Fault::Error(UNKNOWN_TOPIC_OR_PARTITION));
        assert_eq!(
            consumer.member().commit(vec![consumer.make_commit(&consumer.list_running()[0], 7)]).await,
            [Ok(())]
        );
    });
}
