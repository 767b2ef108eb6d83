//! The log lines of a group member.

use keylane_broker::Broker;
use keylane_test_support::{LogCapture, wait_until};
use tracing::Level;

use super::run_on_broker;
use crate::shared::group::{GroupFixture, wait_for_stable_group};

/// Runs `scenario`, and asserts that its log contains `phrases` in this order.
#[track_caller]
fn assert_logs(phrases: &[&str], scenario: impl AsyncFnOnce(&GroupFixture, &Broker)) {
    let logs = LogCapture::start(Level::DEBUG);
    run_on_broker(Broker::new(), scenario);
    let text = logs.get_text();
    let mut rest = &*text;
    for phrase in phrases {
        (_, rest) = rest.split_once(phrase).unwrap_or_else(|| panic!("expected {phrase:?} in:\n{text}"));
    }
}

#[test]
fn member_without_partitions_logs_the_reason() {
    assert_logs(
        &["no partitions: none of the topics", "no partitions: other members have all 1"],
        async |fixture, _| {
            let first = fixture.join(&[&fixture.make_topic_name("t")], &[]).await;
            wait_until("the first has joined", async || first.get_history().rebalance_count > 0).await;
            let topic = fixture.create_topic("t", 1).await;
            wait_for_stable_group(&[&first], 1).await;
            let standby = fixture.join(&[&topic], &[]).await;
            wait_until("the standby has joined", async || standby.get_history().rebalance_count > 0).await;
        },
    );
}

#[test]
fn each_step_of_a_stop_is_logged_in_order() {
    let steps = ["taking no new partitions", "gave up the partitions", "left the group", "stopped heartbeats"];
    assert_logs(&steps, async |fixture, _| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 1).await], &[]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        consumer.stop().await;
    });
}

#[test]
fn each_start_without_a_commit_is_logged_with_its_offset_and_reason() {
    let starts = [
        "g-t-0 starts at offset 3 by auto.offset.reset=latest",
        "g-t-1 starts at its beginning, offset 0",
        "g-t-0 starts again at its beginning, offset 0: its committed offset has expired",
    ];
    assert_logs(&starts, async |fixture, broker| {
        let topic = fixture.create_topic("t", 1).await;
        fixture.produce(&topic, 0, 3).await;
        let consumer = fixture.join(&[&topic], &[("auto.offset.reset", "latest")]).await;
        wait_for_stable_group(&[&consumer], 1).await;
        broker.create_partitions(&topic, 2);
        wait_for_stable_group(&[&consumer], 2).await;
        broker.expire_offsets(&fixture.group);
        consumer.member().find_start_positions(&consumer.list_running()).require_all().await.unwrap();
    });
}
