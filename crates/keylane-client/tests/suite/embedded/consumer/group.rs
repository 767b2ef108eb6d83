//! The consumer as a member of a group: commits, rebalances and poll timeouts.

use super::*;

const MANUAL: (&str, &str) = ("enable.auto.commit", "false");
const AUTOMATIC: (&str, &str) = ("enable.auto.commit", "true");

async fn subscribe_to_orders(broker: &Broker, settings: &[(&str, &str)]) -> Consumer {
    let client = connect(broker, &[&[("group.id", "readers"), ("max.poll.records", "3")], settings].concat()).await;
    Consumer::subscribe(&client, Subscription::Topics(vec!["orders".into()])).unwrap()
}

/// Subscribes as the only member, and waits for the assignment of the only partition.
async fn subscribe_as_only_member(broker: &Broker, settings: &[(&str, &str)]) -> Consumer {
    let mut consumer = subscribe_to_orders(broker, settings).await;
    assert_eq!(poll_change(&mut consumer).await, Change::Assigned(vec![orders(0)]));
    consumer
}

fn get_committed_offset(broker: &Broker) -> Option<i64> {
    broker.committed("readers", "orders", 0).map(|commit| commit.offset)
}

fn count_members(broker: &Broker) -> usize {
    broker.group("readers").unwrap().members.len()
}

#[tokio::test(start_paused = true)]
async fn successor_starts_at_the_last_commit_with_subscribe_or_assign() {
    let broker = create_broker(1, 20);
    let mut first = subscribe_as_only_member(&broker, &[MANUAL]).await;
    assert_eq!((poll_offsets(&mut first).await, get_committed_offset(&broker)), (list_offsets(0, 0..3), None));
    first.commit().await.unwrap();
    poll_offsets(&mut first).await;
    first.close().await.unwrap();
    assert_eq!((get_committed_offset(&broker), count_members(&broker)), (Some(3), 0));

    let mut second =
        Consumer::assign(&connect(&broker, &[("group.id", "readers"), MANUAL]).await, &[orders(0)]).await.unwrap();
    let record = second.poll(MINUTE).await.unwrap().nth(1).unwrap();
    second.commit_offsets([(orders(0), record.next_position())]).await.unwrap();
    assert_eq!(poll_offsets(&mut subscribe_as_only_member(&broker, &[MANUAL]).await).await, list_offsets(0, 5..8));
}

#[tokio::test(start_paused = true)]
async fn retried_async_commit_does_not_overwrite_a_later_one() {
    let broker = create_broker(1, 20);
    let mut consumer = subscribe_as_only_member(&broker, &[MANUAL]).await;
    broker.fail_next(Api::OffsetCommit, 2, Fault::Disconnect);
    poll_offsets(&mut consumer).await;
    let earlier = consumer.commit_async();
    sleep(SECOND / 100).await;
    poll_offsets(&mut consumer).await;
    consumer.commit_async();
    consumer.close().await.unwrap();
    assert_eq!((earlier.await, get_committed_offset(&broker)), (Ok(()), Some(6)));
}

#[tokio::test(start_paused = true)]
async fn automatic_commits_cover_only_what_earlier_polls_returned() {
    let broker = create_broker(1, 8);
    let mut consumer = subscribe_as_only_member(&broker, &[AUTOMATIC, ("auto.commit.interval.ms", "5000")]).await;
    poll_offsets(&mut consumer).await;
    sleep(MINUTE).await;
    assert_eq!(get_committed_offset(&broker), Some(0), "the start is pinned, but nothing is committed between polls");
    poll_offsets(&mut consumer).await;
    poll_offsets(&mut consumer).await;
    sleep(SECOND).await;
    assert_eq!(get_committed_offset(&broker), Some(3));
    assert_eq!(
        (poll_offsets(&mut consumer).await, get_committed_offset(&broker)),
        (vec![], Some(8)),
        "a waiting poll commits too"
    );
    broker.append("orders", 0, encode_batch(8..9));
    poll_offsets(&mut consumer).await;
    consumer.close().await.unwrap();
    assert_eq!(get_committed_offset(&broker), Some(9));
}

#[tokio::test(start_paused = true)]
async fn rebalance_causes_no_loss_or_duplicates_in_either_commit_mode() {
    async fn consume_until_idle(mut consumer: Consumer, commits: (&str, &str)) -> Vec<(i32, i64)> {
        let mut seen = Vec::new();
        loop {
            let records = consumer.poll(MINUTE).await.unwrap();
            match records.change() {
                Some(Change::Revoking(_)) if commits == MANUAL => drop(consumer.commit_async()),
                None if records.is_empty() => return seen,
                _ => seen.extend(records.map(|record| (record.partition().partition, record.offset()))),
            }
            sleep(SECOND).await;
        }
    }
    for (commits, assignor) in [(AUTOMATIC, "range"), (AUTOMATIC, "cooperative-sticky"), (MANUAL, "range")] {
        let broker = create_broker(2, 60);
        let settings = [commits, ("partition.assignment.strategy", assignor), ("auto.commit.interval.ms", "999000")];
        let late = async {
            sleep(7 * SECOND).await;
            consume_until_idle(subscribe_to_orders(&broker, &settings).await, commits).await
        };
        let (first, second) =
            tokio::join!(consume_until_idle(subscribe_to_orders(&broker, &settings).await, commits), late);
        assert!(!first.is_empty() && !second.is_empty());
        let mut seen = [first, second].concat();
        seen.sort_unstable();
        assert_eq!(seen, [list_offsets(0, 0..60), list_offsets(1, 0..60)].concat(), "{commits:?}, {assignor}");
    }
}

#[tokio::test(start_paused = true)]
async fn consumer_leaves_after_max_poll_interval_and_rejoins_at_the_next_poll() {
    let broker = create_broker(1, 3);
    let mut consumer = subscribe_as_only_member(&broker, &[MANUAL, ("max.poll.interval.ms", "10000")]).await;
    poll_offsets(&mut consumer).await;
    assert_eq!(
        (poll_offsets(&mut consumer).await, count_members(&broker)),
        (vec![], 1),
        "waiting inside a poll does not count"
    );
    sleep(9 * SECOND).await;
    assert_eq!(count_members(&broker), 1);
    sleep(2 * SECOND).await;
    assert_eq!(count_members(&broker), 0);

    let error = consumer.commit().await.unwrap_err();
    assert!(error.to_string().contains("max.poll.interval.ms"), "{error}");
    assert_eq!(poll_change(&mut consumer).await, Change::Lost(vec![orders(0)]));
    assert_eq!(poll_change(&mut consumer).await, Change::Assigned(vec![orders(0)]));
    assert_eq!(poll_offsets(&mut consumer).await, list_offsets(0, 0..3));
}

#[tokio::test(start_paused = true)]
async fn no_records_are_returned_after_the_session_expires() {
    let broker = create_broker(1, 20);
    let mut consumer = subscribe_as_only_member(&broker, &[MANUAL, ("session.timeout.ms", "6000")]).await;
    poll_offsets(&mut consumer).await;
    broker.intercept(|request| (request.api != Api::Fetch).then_some(Fault::Stall));
    sleep(7 * SECOND).await;
    assert_eq!(poll_change(&mut consumer).await, Change::Lost(vec![orders(0)]));
    assert_eq!((poll_offsets(&mut consumer).await, consumer.assignment()), (vec![], vec![]));
}

#[tokio::test(start_paused = true)]
async fn permanent_group_error_ends_the_stream_and_fails_every_poll() {
    let broker = create_broker(1, 3);
    broker.intercept(|request| (request.api == Api::JoinGroup).then_some(Fault::Error(30)));
    let mut consumer = subscribe_to_orders(&broker, &[]).await;
    assert_eq!(consumer.next().await.unwrap().unwrap_err().kind(), ErrorKind::Auth);
    assert!(consumer.next().await.is_none());
    assert_eq!(consumer.poll(MINUTE).await.unwrap_err().kind(), ErrorKind::Auth);
}
