//! Scenarios that are specific to KIP-848.

use std::time::Duration;

use keylane_client::{GroupProtocol, Subscription};
use keylane_test_support::wait_until;
use tokio::time::Instant;

use super::{CONSUMER, run_rolling_restart, run_with_kip_848, wait_for_stable_group};

#[test]
fn rolling_restart_causes_no_loss_or_duplicates() {
    run_with_kip_848(async |fixture| run_rolling_restart(fixture, &[CONSUMER]).await);
}

#[test]
fn new_topics_and_partitions_are_assigned_and_deleted_ones_revoked() {
    run_with_kip_848(async |fixture| {
        let first = fixture.create_topic("in-1", 1).await;
        let consumer = fixture
            .subscribe(Subscription::Pattern { pattern: fixture.make_topic_name("in-.*"), except: vec![] }, &[CONSUMER])
            .await;
        wait_for_stable_group(&[&consumer], 1).await;
        fixture.create_topic("in-2", 2).await;
        wait_for_stable_group(&[&consumer], 3).await;
        fixture.client.admin().add_partitions(&first, 3).await.unwrap();
        wait_for_stable_group(&[&consumer], 5).await;
        fixture.client.admin().delete_topic(&first).await.unwrap();
        wait_for_stable_group(&[&consumer], 2).await;
        assert_eq!(consumer.get_history().lost, []);
    });
}

#[test]
fn static_member_keeps_its_assignment_and_a_duplicate_instance_id_fails() {
    run_with_kip_848(async |fixture| {
        let topic = fixture.create_topic("t", 4).await;
        let start = async |instance| fixture.join(&[&topic], &[CONSUMER, ("group.instance.id", instance)]).await;
        let (one, two) = (start("one").await.with_progress(), start("two").await);
        wait_for_stable_group(&[&one, &two], 4).await;
        let owned = one.list_running();
        one.stop().await.assert_no_errors();
        tokio::time::sleep(Duration::from_millis(1500)).await;
        assert_eq!(two.list_running().len(), 2);
        let one = start("one").await;
        wait_until("the partitions are back", async || one.list_running() == owned).await;

        let duplicate = start("one").await;
        wait_until("the duplicate has failed", async || duplicate.get_history().failure.is_some()).await;
        assert!(duplicate.get_history().failure.unwrap().to_string().contains("group.instance.id=one"));
        one.stop().await.assert_no_errors();
    });
}

#[test]
fn unsupported_remote_assignor_error_names_the_setting() {
    run_with_kip_848(async |fixture| {
        let consumer = fixture
            .join(&[&fixture.create_topic("t", 1).await], &[CONSUMER, ("group.remote.assignor", "none-such")])
            .await;
        wait_until("the member has failed", async || consumer.get_history().failure.is_some()).await;
        assert!(consumer.get_history().failure.unwrap().to_string().contains("group.remote.assignor"));
    });
}

#[test]
fn group_is_listed_and_described_with_its_members_and_partitions() {
    run_with_kip_848(async |fixture| {
        let consumer = fixture.join(&[&fixture.create_topic("t", 2).await], &[CONSUMER]).await;
        wait_for_stable_group(&[&consumer], 2).await;
        let group = fixture.client.admin().describe_group(&fixture.group).await.unwrap().unwrap();
        assert_eq!((group.protocol, &*group.state, &*group.assignor), (GroupProtocol::Consumer, "Stable", "uniform"));
        assert_eq!(group.members[0].partitions, consumer.list_running());
        let listed = fixture.client.admin().list_groups().await.unwrap();
        assert!(listed.iter().any(|group| group.id == fixture.group && group.protocol == GroupProtocol::Consumer));
    });
}

#[test]
fn lease_lasts_for_the_session_timeout_of_the_broker() {
    run_with_kip_848(async |fixture| {
        let consumer =
            fixture.join(&[&fixture.create_topic("t", 1).await], &[CONSUMER, ("session.timeout.ms", "120000")]).await;
        let is_valid_after =
            |seconds| consumer.member().lease().is_valid(Instant::now() + Duration::from_secs(seconds));
        wait_until("the member has read the timeout", async || is_valid_after(40)).await;
        assert!(!is_valid_after(45));
    });
}
