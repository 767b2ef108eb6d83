//! JoinGroup and SyncGroup on a connection that is dropped silently, or to a coordinator that is slow.

use keylane_broker::{Api, Broker, Fault};
use keylane_test_support::LogCapture;
use tokio::time::{Instant, sleep};
use tracing::Level;

use super::{run_on_broker, seconds};
use crate::shared::group::{STRATEGY, wait_for_stable_group};

#[test]
fn dropped_join_or_sync_is_logged_and_repeated_without_another_rebalance() {
    for api in [Api::JoinGroup, Api::SyncGroup] {
        for fault in [Fault::Stall, Fault::StallReply] {
            for client_id in ["leader", "follower"] {
                let logs = LogCapture::start(Level::WARN);
                run_on_broker(Broker::new(), async |fixture, broker| {
                    let topic = fixture.create_topic("t", 2).await;
                    let leader = fixture.join(&[&topic], &[("client.id", "leader"), (STRATEGY, "range")]).await;
                    wait_for_stable_group(&[&leader], 2).await;
                    // A new member's first JoinGroup only obtains its member id.
                    let mut remaining_count = if (api, client_id) == (Api::JoinGroup, "follower") { 2 } else { 1 };
                    broker.intercept(move |request| {
                        let is_match = request.api == api && request.client_id == client_id;
                        remaining_count -= i32::from(is_match);
                        (is_match && remaining_count == 0).then_some(fault)
                    });
                    let started_at = Instant::now();
                    let follower = fixture.join(&[&topic], &[("client.id", "follower"), (STRATEGY, "range")]).await;
                    wait_for_stable_group(&[&leader, &follower], 2).await;
                    assert!(started_at.elapsed() < seconds(9), "{api:?} {fault:?} {client_id}");
                    sleep(seconds(15)).await;
                    assert_eq!(broker.group(&fixture.group).unwrap().generation, 2, "{api:?} {fault:?} {client_id}");
                    leader.get_history().assert_no_errors();
                    let expected = format!("{} did not respond to {api:?}", broker.bootstrap());
                    assert!(logs.get_text().contains(&expected), "{}", logs.get_text());
                });
            }
        }
    }
}

#[test]
fn member_joins_through_a_coordinator_that_is_always_slow() {
    run_on_broker(Broker::new(), async |fixture, broker| {
        let topic = fixture.create_topic("t", 2).await;
        broker.fail_next(Api::JoinGroup, usize::MAX, Fault::DelayReply(seconds(10)));
        broker.fail_next(Api::SyncGroup, usize::MAX, Fault::DelayReply(seconds(10)));
        let member = fixture.join(&[&topic], &[]).await;
        wait_for_stable_group(&[&member], 2).await;
        assert_eq!(broker.group(&fixture.group).unwrap().generation, 1);
    });
}

#[test]
fn static_member_is_not_fenced_by_its_own_delayed_join() {
    for fault in [Fault::Delay(seconds(20)), Fault::Stall, Fault::StallReply] {
        let logs = LogCapture::start(Level::WARN);
        run_on_broker(Broker::new(), async |fixture, broker| {
            let topic = fixture.create_topic("t", 2).await;
            broker.fail_next(Api::JoinGroup, 1, fault);
            let member = fixture.join(&[&topic], &[("group.instance.id", "a")]).await;
            sleep(seconds(8)).await;
            assert!(logs.get_text().contains(&broker.bootstrap()), "{}", logs.get_text());
            sleep(seconds(27)).await;
            assert_eq!(member.list_running().len(), 2, "{fault:?}");
            member.stop().await.assert_no_errors();
        });
    }
}
