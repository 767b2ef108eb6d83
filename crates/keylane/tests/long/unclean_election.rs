//! A replica that lacks acknowledged records becomes the leader, and their offsets are reused.

use crate::brokers::{start_broker, stop_broker, wait_for_all_partitions, wait_for_in_sync_replicas};
use crate::logs;
use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn truncation_is_logged_and_reused_offsets_reach_running_and_restarted_apps() {
    logs::start_capture();
    let kafka = Cluster::with_topic(|topic| {
        let topic = topic.partitions(1).replication_factor(2).config("min.insync.replicas", "1");
        topic.config("unclean.leader.election.enable", "true")
    })
    .await;
    let topics = [kafka.topic.as_str()];
    // The held key causes a progress map that extends past the truncation offset.
    let start_instance = |group: &str, journal: &Journal| {
        // With two brokers down the group may have no coordinator, and the running app must keep its partition.
        let listener = kafka.make_listener().group(kafka.make_name(group)).set("session.timeout.ms", "300000");
        kafka.start_listener(journal.clone(), listener, make_failing_handler(|record| record.key() == Some(b"k0")))
    };
    kafka.send_numbers(100, 10).await;
    wait_for_in_sync_replicas(&kafka.client, &topics, 2).await;
    let partition = kafka.client.describe_topic(&kafka.topic).await.unwrap().partitions.remove(0);
    let leader = partition.leader.unwrap();
    let follower = partition.replicas.into_iter().find(|&replica| replica != leader).unwrap();

    stop_broker(follower, "TERM");
    kafka.send_numbers(100, 10).await;
    let journals = [Journal::default(), Journal::default()];
    let (running, stopped) = (start_instance("running", &journals[0]), start_instance("stopped", &journals[1]));
    tokio::join!(journals[0].wait_for_handled_count(180), journals[1].wait_for_handled_count(180));
    stopped.stop_cleanly().await;

    stop_broker(leader, "KILL");
    start_broker(follower);
    wait_for_all_partitions("the follower leads", &kafka.client, &topics, |partition| {
        partition.leader == Some(follower)
    })
    .await;
    let new_records =
        kafka.send_records((0..300).map(|number| kafka.make_record().key(format!("new{number}")).value("v"))).await;
    assert_eq!(new_records[0], (0, 100));

    let mut running = Some(running);
    for journal in &journals {
        let app = running.take().unwrap_or_else(|| start_instance("stopped", journal));
        let count_earlier_calls = |offset| u32::from(offset < 200 && offset % 10 != 0);
        let is_handled =
            |&id: &RecordId| journal.has_handled(id) && journal.get_call_count(id) > count_earlier_calls(id.1);
        wait_until("the new records are handled", async || new_records.iter().all(is_handled)).await;
        logs::assert_logged(&["WARN", &kafka.topic, "offset 200", "offset 100"]);
        app.stop_cleanly().await;
        assert!(new_records.iter().all(|&id| journal.get_call_count(id) == count_earlier_calls(id.1) + 1));
    }
    start_broker(leader);
    wait_for_in_sync_replicas(&kafka.client, &topics, 2).await;
}
