//! Replays of dead letters: their target, the groups that handle them, and the replay history.

use std::sync::Arc;

use keylane::client::{Compression, Header, Message, NewTopic};
use keylane::dlq::{DeadLetters, DuplicateRisk, Filter, ReplayError, ReplayOptions};
use keylane::{Failure, Listener, Raw, dead_letter, each};
use keylane_wire::{BatchBuilder, ProducerInfo};
use parking_lot::Mutex;

use crate::support::replay::{commit_offset, create_dlq, plan_replay, read_keys, run_replay, write_record};
use crate::support::{Cluster, Instance, Journal, LastHeader, apply, make_failing_handler, ms, wait_until};

/// One handler call.
#[derive(Clone, Debug)]
struct Call {
    id: String,
    is_replayed: bool,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

type Calls = Arc<Mutex<Vec<Call>>>;

/// Starts `listener` with a handler that fails the first delivery of the value `bad`.
fn start_recording_listener(kafka: &Cluster, listener: Listener) -> (Instance, Calls) {
    let calls = Calls::default();
    let handler = each(Raw, |calls: Calls, record| async move {
        let headers = record.headers().map(|(name, value)| (name.to_vec(), value.map(Vec::from))).collect();
        calls.lock().push(Call { id: record.id(), is_replayed: record.is_replayed(), headers });
        let is_bad = record.raw_value() == Some(b"bad") && !record.is_replayed();
        if is_bad { Err(Failure::permanent("bad")) } else { Ok(()) }
    });
    (kafka.start_listener(calls.clone(), listener, handler), calls)
}

/// Runs `listener` until it has made `call_count` calls, and checks that it makes no more.
async fn collect_calls(kafka: &Cluster, listener: Listener, call_count: usize) -> Vec<Call> {
    let (app, calls) = start_recording_listener(kafka, listener);
    wait_until("the calls are made", async || calls.lock().len() >= call_count).await;
    tokio::time::sleep(ms(500)).await;
    app.stop_cleanly().await;
    let calls = calls.lock().clone();
    assert_eq!(calls.len(), call_count, "{calls:?}");
    calls
}

fn filter_by_key(key: impl ToString) -> ReplayOptions {
    ReplayOptions { filter: Filter { key: Some(key.to_string()), ..Filter::default() }, ..ReplayOptions::default() }
}

#[apply(scenario!)]
async fn copied_replay_headers_neither_drop_nor_merge_records() {
    let kafka = Cluster::with_partitions(2).await;
    let (dlq, other_topic) =
        (kafka.make_name("dlq"), kafka.create_topic(NewTopic::new(kafka.make_name("out")).partitions(1)).await);
    kafka.send_records([kafka.make_record().partition(0).key("k").value("bad")]).await;
    let original_id = collect_calls(&kafka, kafka.make_listener().dead_letter(&dlq), 1).await.remove(0).id;
    assert_eq!(run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap(), 1);

    let replayed = kafka.read_topic(&kafka.topic).await.remove(1);
    let headers: Vec<_> = replayed.headers().collect();
    let copy = Message::new(&kafka.topic).partition(0).key("k").value("bad").headers(&headers);
    let copy = copy.timestamp_ms(replayed.timestamp_ms());
    let copies = [
        Message { topic: &other_topic, ..copy },
        copy.partition(1),
        copy.timestamp_ms(replayed.timestamp_ms() + 1),
        copy.value("derived"),
    ];
    for message in copies {
        write_record(&kafka, message).await;
    }
    let make_listener = || Listener::topics([&kafka.topic, &other_topic]).dead_letter(&dlq);
    let calls = collect_calls(&kafka, make_listener(), 1 + copies.len()).await;
    let ids: std::collections::BTreeSet<_> = calls.iter().map(|call| &call.id).collect();
    assert_eq!(ids.len(), calls.len());
    assert!(calls.iter().all(|call| call.is_replayed == (call.id == original_id)) && ids.contains(&original_id));

    let calls = collect_calls(&kafka, make_listener().group(kafka.make_name("other")), 1 + copies.len()).await;
    assert!(calls.iter().all(|call| !call.is_replayed));
}

#[apply(scenario!)]
async fn replay_for_another_group_counts_as_filtered_once_across_a_restart() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    kafka.send_records([kafka.make_record().key("held").value("v")]).await;
    let dlq = create_dlq(&kafka, 1, &[b"a", b"b"]).await;
    run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap();
    // The held record keeps the committed offset below the replayed ones, so each run fetches them.
    for (run_index, expected_count) in [2, 0].into_iter().enumerate() {
        kafka.send_records([kafka.make_record().key("other").value("v")]).await;
        let handler = make_failing_handler(|record| record.offset() == 0);
        let app = kafka.start_listener(journal.clone(), kafka.make_listener().group(kafka.make_name("other")), handler);
        journal.wait_for_handled_count(run_index + 1).await;
        assert_eq!(app.stop_cleanly().await.filtered, expected_count);
    }
}

#[apply(scenario!)]
async fn replay_marker_is_valid_under_log_append_time_but_not_on_a_copy() {
    let configure = |topic: NewTopic| topic.partitions(1).config("message.timestamp.type", "LogAppendTime");
    let kafka = Cluster::with_topic(configure).await;
    let dlq = create_dlq(&kafka, 1, &[b"bad"]).await;
    run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap();
    let replayed = kafka.read_topic(&kafka.topic).await.remove(0);
    let headers: Vec<_> = replayed.headers().collect();
    let copy = Message::new(&kafka.topic).key("0").value("bad").headers(&headers);
    write_record(&kafka, copy.timestamp_ms(replayed.timestamp_ms() + 60_000)).await;
    let calls = collect_calls(&kafka, kafka.make_listener().dead_letter(&dlq), 2).await;
    assert!(calls[0].is_replayed && !calls[1].is_replayed);
    collect_calls(&kafka, kafka.make_listener().group(kafka.make_name("other")).dead_letter(&dlq), 1).await;
}

#[apply(scenario!)]
async fn replay_returns_to_the_last_failure_with_the_headers_that_the_record_had() {
    let kafka = Cluster::with_partitions(1).await;
    let (first_dlq, second_dlq) = (kafka.make_name("dlq"), kafka.make_name("dlq-2"));
    kafka.send_records([kafka.make_record().value("bad").raw_header("kafka_original-topic", "upstream")]).await;
    let make_first = || kafka.make_listener().dead_letter(&first_dlq);
    let make_second = || Listener::new(&first_dlq).group(kafka.make_name("repair")).dead_letter(&second_dlq);
    let first_call = collect_calls(&kafka, make_first(), 1).await.remove(0);
    let second_call = collect_calls(&kafka, make_second(), 1).await.remove(0);

    // The first replay appends to `first_dlq`, and the second must not send that copy too.
    for (dlq, listener, failed) in [(&second_dlq, make_second(), second_call), (&first_dlq, make_first(), first_call)] {
        assert_eq!(run_replay(&kafka, dlq, ReplayOptions::default()).await.unwrap(), 1);
        let replayed = collect_calls(&kafka, listener, 1).await.remove(0);
        assert!(replayed.is_replayed && replayed.id == failed.id);
        assert_eq!(replayed.headers[..replayed.headers.len() - 3], failed.headers);
    }
}

#[apply(scenario!)]
async fn replay_reaches_restarted_broadcast_listener_but_not_its_named_group() {
    let kafka = Cluster::with_partitions(1).await;
    let dlq = kafka.make_name("dlq");
    kafka.send_records([kafka.make_record().value("bad")]).await;
    let make_broadcast = || kafka.make_listener().broadcast().set("auto.offset.reset", "earliest").dead_letter(&dlq);
    collect_calls(&kafka, make_broadcast(), 1).await;
    run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap();
    assert!(collect_calls(&kafka, make_broadcast(), 2).await[1].is_replayed);
    collect_calls(&kafka, kafka.make_listener().dead_letter(&dlq), 1).await;
}

#[apply(scenario!)]
async fn replay_can_be_marked_for_a_renamed_group() {
    let kafka = Cluster::with_partitions(1).await;
    let (dlq, new_group) = (create_dlq(&kafka, 1, &[b"bad"]).await, kafka.make_name("renamed"));
    let plan = plan_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap();
    assert!(plan.inactive_groups.contains(&kafka.group));
    let options = ReplayOptions { for_group: Some(new_group.clone()), ..ReplayOptions::default() };
    run_replay(&kafka, &dlq, options).await.unwrap();
    assert!(collect_calls(&kafka, kafka.make_listener().group(new_group), 1).await[0].is_replayed);
}

#[apply(scenario!)]
async fn rejected_record_is_reported_and_retried_while_no_other_is_sent_twice() {
    let kafka = Cluster::with_topic(|topic| topic.partitions(1).config("max.message.bytes", "2000")).await;
    let incompressible: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(4000).collect();
    let dlq = create_dlq(&kafka, 1, &[b"small", &incompressible, &[b' '; 100_000], b"small"]).await;
    for expected_count in [3, 0] {
        let result = run_replay(&kafka, &dlq, ReplayOptions::default()).await;
        let Err(ReplayError::Incomplete(report)) = result else { panic!("{result:?}") };
        assert_eq!(report.sent_count, expected_count);
        assert_eq!(report.rejections.iter().map(|rejection| rejection.offset).collect::<Vec<_>>(), [1]);
        let records = kafka.read_topic(&kafka.topic).await;
        assert_eq!(records.iter().map(|record| record.key().unwrap()).collect::<Vec<_>>(), [b"0", b"2", b"3"]);
    }
    kafka.client.admin().delete_topic(&kafka.topic).await.unwrap();
    kafka.create_topic(NewTopic::new(&kafka.topic).partitions(1)).await;
    for expected_count in [1, 0] {
        assert_eq!(run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap(), expected_count);
    }
}

#[apply(scenario!)]
async fn rejections_that_fill_the_history_cause_no_loss_or_duplicates() {
    let kafka = Cluster::with_topic(|topic| topic.partitions(1).config("max.message.bytes", "1000")).await;
    let incompressible: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(1500).collect();
    let dlq = create_dlq(&kafka, 1, &[&b"small"[..], &incompressible].repeat(40)).await;
    // Another filter's checkpoint leaves space for fewer than 40 ranges.
    let metadata = format!(r#"[{{"before":1000,"filter":{{"key":"{}"}}}}]"#, "k".repeat(3850));
    commit_offset(&kafka, &format!("keylane-replay:{dlq}"), &dlq, 0, &metadata).await;
    let mut errors = Vec::new();
    for _ in 0..2 {
        errors.push(run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap_err().to_string());
    }
    let mut sent_keys = read_keys(&kafka).await;
    kafka.client.admin().delete_topic(&kafka.topic).await.unwrap();
    kafka.create_topic(NewTopic::new(&kafka.topic).partitions(1)).await;
    run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap();
    sent_keys.extend(read_keys(&kafka).await);
    sent_keys.sort();
    assert_eq!(sent_keys, Vec::from_iter(0..80));
    assert!(errors.iter().all(|error| error.contains("history is full")), "{errors:?}");
}

#[apply(scenario!)]
async fn record_that_its_marker_makes_too_large_is_reported_with_a_sufficient_limit() {
    let kafka = Cluster::with_topic(|topic| topic.partitions(1).config("max.message.bytes", "10000")).await;
    let incompressible: Vec<u8> = std::iter::repeat_with(|| fastrand::u8(..)).take(9900).collect();
    let dlq = create_dlq(&kafka, 1, &[&incompressible, &[b' '; 9900]]).await;
    let error = run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap_err().to_string();
    assert_eq!(read_keys(&kafka).await, [1]);
    let (_, advice) = error.split_once("needs a max.message.bytes of ").expect(&error);
    let limit = advice.split(|character: char| !character.is_ascii_digit()).next().unwrap();
    kafka.client.admin().delete_topic(&kafka.topic).await.unwrap();
    kafka.create_topic(NewTopic::new(&kafka.topic).partitions(1).config("max.message.bytes", limit)).await;
    assert_eq!(run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap(), 1);
}

#[apply(scenario!)]
async fn record_that_fits_only_with_gzip_is_replayed() {
    let mut random = fastrand::Rng::with_seed(1);
    let value: String = (0..8000).map(|_| format!("{{\"id\":{},\"state\":\"paid\"}},", random.u16(..))).collect();
    let [gzip_bytes, zstd_bytes] = [Compression::Gzip, Compression::Zstd].map(|compression| {
        let mut builder = BatchBuilder::new();
        builder.append(0, None, Some(value.as_bytes()), &[]);
        builder.finish(ProducerInfo::NONE, compression).unwrap().len()
    });
    let limit = gzip_bytes + 400;
    assert!(limit < zstd_bytes, "{gzip_bytes} {zstd_bytes}");
    let configure = |topic: NewTopic| topic.partitions(1).config("max.message.bytes", limit.to_string());
    let kafka = Cluster::with_topic(configure).await;
    let dlq = create_dlq(&kafka, 1, &[value.as_bytes()]).await;
    assert_eq!(run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap(), 1);
}

#[apply(scenario!)]
async fn replays_with_and_without_the_origin_as_target_share_their_history() {
    let kafka = Cluster::with_partitions(1).await;
    let dlq = create_dlq(&kafka, 1, &[b"a", b"b", b"c"]).await;
    let to_origin = |options| ReplayOptions { target: Some(kafka.topic.clone()), ..options };
    for options in [to_origin(filter_by_key(0)), filter_by_key(1), to_origin(ReplayOptions::default())] {
        assert_eq!(run_replay(&kafka, &dlq, options).await.unwrap(), 1);
    }
    assert_eq!(run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap(), 0);
    assert_eq!(read_keys(&kafka).await, [0, 1, 2]);
}

#[apply(scenario!)]
async fn unreadable_history_is_an_error_and_is_not_overwritten() {
    let kafka = Cluster::with_partitions(1).await;
    let dlq = create_dlq(&kafka, 1, &[b"a"]).await;
    let group = format!("keylane-replay:{dlq}");
    for metadata in ["[{", r#"[{"before":1,"filter":{"tenant":"a"}}]"#, r#"[{"before":1,"filter":{},"after":0}]"#] {
        commit_offset(&kafka, &group, &dlq, 0, metadata).await;
        let error = run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap_err();
        assert!(error.to_string().contains(&format!("replay history of {dlq}-0 in group {group}")), "{error}");
        let commits = kafka.client.admin().offsets(&group).list_committed().await.unwrap();
        assert_eq!(commits.into_values().next().unwrap().metadata, metadata);
    }
    assert!(read_keys(&kafka).await.is_empty());
}

#[apply(scenario!)]
async fn full_history_rejects_another_filter_before_writing() {
    let kafka = Cluster::with_partitions(1).await;
    let dlq = create_dlq(&kafka, 1, &[b"a"]).await;
    let metadata = format!(r#"[{{"before":1,"filter":{{"key":"{}"}}}}]"#, "k".repeat(4050));
    commit_offset(&kafka, &format!("keylane-replay:{dlq}"), &dlq, 0, &metadata).await;
    let result = run_replay(&kafka, &dlq, filter_by_key(0)).await;
    let Err(ReplayError::Duplicates(risks)) = result else { panic!("{result:?}") };
    assert!(matches!(risks[..], [DuplicateRisk::FullHistory { .. }]), "{risks:?}");
    assert!(read_keys(&kafka).await.is_empty());
    for expected_count in [1, 0] {
        let options = ReplayOptions { allow_duplicates: true, ..filter_by_key(0) };
        assert_eq!(run_replay(&kafka, &dlq, options).await.unwrap(), expected_count);
    }
}

#[apply(scenario!)]
async fn replay_is_rejected_while_another_client_would_receive_duplicates() {
    let kafka = Cluster::with_partitions(1).await;
    let dlq = create_dlq(&kafka, 1, &[b"a"]).await;
    let java_group = kafka.make_name("java");
    let listeners = [
        kafka.make_listener().set("client.id", "owner"),
        kafka.make_listener().group(kafka.make_name("keylane")),
        kafka.make_listener().group(&java_group).set("client.id", "consumer-1"),
    ];
    let apps = listeners.map(|listener| start_recording_listener(&kafka, listener).0);
    for app in &apps {
        app.wait_for_partitions(1).await;
    }
    let result = run_replay(&kafka, &dlq, ReplayOptions::default()).await;
    let expected = [DuplicateRisk::OtherGroups { topic: kafka.topic.clone(), groups: vec![java_group] }];
    assert!(matches!(&result, Err(ReplayError::Duplicates(risks)) if *risks == expected), "{result:?}");
    assert!(read_keys(&kafka).await.is_empty());
    let options = ReplayOptions { allow_duplicates: true, ..ReplayOptions::default() };
    assert_eq!(run_replay(&kafka, &dlq, options).await.unwrap(), 1);
    for app in apps {
        app.stop_cleanly().await;
    }
}

#[apply(scenario!)]
async fn replay_is_rejected_if_its_history_may_have_expired() {
    let kafka = Cluster::with_partitions(1).await;
    let dlq =
        kafka.create_topic(NewTopic::new(kafka.make_name("dlq")).partitions(1).config("retention.ms", "-1")).await;
    let headers: [Header<'_>; 1] = [(dead_letter::ORIGINAL_TOPIC.as_bytes(), Some(kafka.topic.as_bytes()))];
    write_record(&kafka, Message::new(&dlq).headers(&headers).timestamp_ms(1000)).await;
    let result = run_replay(&kafka, &dlq, ReplayOptions::default()).await;
    let expected = [DuplicateRisk::ExpiredHistory { letter_count: 1 }];
    assert!(matches!(&result, Err(ReplayError::Duplicates(risks)) if *risks == expected), "{result:?}");
    commit_offset(&kafka, &format!("keylane-replay:{dlq}"), &dlq, 0, "[]").await;
    assert_eq!(run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap(), 1);
}

/// Bytes that the first release wrote, captured from Kafka. They must stay readable.
mod first_release {
    use super::*;

    const ID: &[u8] = b"d3819075335212bdf245eac4c3963dec";
    const FIRST_ORIGIN: [(&str, &[u8]); 7] = [
        ("type", b"Paid"),
        ("kafka_dlt-original-topic", b"orders"),
        ("kafka_dlt-original-partition", b"\0\0\0\0"),
        ("kafka_dlt-original-offset", b"\0\0\0\0\0\0\0\0"),
        ("kafka_dlt-original-timestamp", b"\0\0\x01\xa2\xf4\xf0)\x8c"),
        ("kafka_dlt-original-timestamp-type", b"CreateTime"),
        ("kafka_dlt-original-consumer-group", b"billing"),
    ];
    const FIRST_ERROR: [(&str, &[u8]); 5] = [
        ("kafka_dlt-exception-fqcn", b"keylane::Failure"),
        ("kafka_dlt-exception-cause-fqcn", b"Unprocessable Entity"),
        ("kafka_dlt-exception-message", b"HTTP 422 Unprocessable Entity from http://127.0.0.1:34255/i-ecd57ba9"),
        ("keylane-id", ID),
        ("keylane-attempts", b"1"),
    ];
    const SECOND_FAILURE: [(&str, &[u8]); 11] = [
        ("kafka_dlt-original-topic", b"orders.dlq"),
        ("kafka_dlt-original-partition", b"\0\0\0\0"),
        ("kafka_dlt-original-offset", b"\0\0\0\0\0\0\0\0"),
        ("kafka_dlt-original-timestamp", b"\0\0\x01\xa2\xf4\xf05\x8f"),
        ("kafka_dlt-original-timestamp-type", b"CreateTime"),
        ("kafka_dlt-original-consumer-group", b"repair"),
        ("kafka_dlt-exception-fqcn", b"keylane::Failure"),
        ("kafka_dlt-exception-cause-fqcn", b"Unprocessable Entity"),
        ("kafka_dlt-exception-message", b"HTTP 422 Unprocessable Entity from http://127.0.0.1:34255/i-56ea19cb"),
        ("keylane-id", b"5c449616fd4b4e36fc1b61267ad307dc"),
        ("keylane-attempts", b"1"),
    ];
    const REPLAYED: [(&str, &[u8]); 3] = [("type", b"Paid"), ("keylane-id", ID), ("keylane-replay-group", b"billing")];
    const HISTORY: &str =
        r#"[{"before":1,"filter":{"key":"k","cause":"422","group":"billing","since_ms":1577836800000}}]"#;

    async fn write_fixture(kafka: &Cluster, topic: &str, headers: &[(&str, &[u8])]) {
        let headers: Vec<_> = headers.iter().map(|&(name, value)| (name.as_bytes(), Some(value))).collect();
        write_record(kafka, Message::new(topic).key("k").value("v").headers(&headers)).await;
    }

    #[apply(scenario!)]
    async fn dead_letter_scan_returns_last_origin_error_and_id() {
        let kafka = Cluster::with_partitions(1).await;
        write_fixture(&kafka, &kafka.topic, &[&FIRST_ORIGIN[..], &FIRST_ERROR].concat()).await;
        write_fixture(&kafka, &kafka.topic, &[&FIRST_ORIGIN[..], &SECOND_FAILURE].concat()).await;
        let mut scan = DeadLetters::open(&kafka.client, &kafka.topic).await.unwrap().scan(Filter::default());
        for (topic, group, timestamp, id, own_header_count) in [
            ("orders", "billing", 0x01a2_f4f0_298c, ID, 1),
            ("orders.dlq", "repair", 0x01a2_f4f0_358f, SECOND_FAILURE[9].1, 7),
        ] {
            let letter = scan.next().await.unwrap().unwrap();
            let origin = &letter.origin;
            assert_eq!((origin.topic.as_deref(), origin.group.as_deref()), (Some(topic), Some(group)));
            assert_eq!((origin.partition, origin.offset, origin.timestamp), (Some(0), Some(0), Some(timestamp)));
            assert_eq!((&*letter.reason.cause, letter.reason.attempts), ("Unprocessable Entity", Some(1)));
            assert_eq!((letter.id.unwrap().as_bytes(), letter.headers.len()), (id, own_header_count));
        }
    }

    #[apply(scenario!)]
    async fn replayed_record_keeps_its_id_and_is_skipped_by_other_groups() {
        let kafka = Cluster::with_partitions(1).await;
        write_fixture(&kafka, &kafka.topic, &REPLAYED).await;
        write_fixture(&kafka, &kafka.topic, &[&REPLAYED[..], &[("forwarded-by", b"service")]].concat()).await;
        let calls = collect_calls(&kafka, kafka.make_listener().group("billing"), 2).await;
        assert!(calls[0].id.as_bytes() == ID && calls[1].id.as_bytes() != ID);
        assert!(!collect_calls(&kafka, kafka.make_listener(), 1).await[0].is_replayed);
    }

    #[apply(scenario!)]
    async fn marker_copied_to_a_topic_of_other_groups_neither_drops_nor_merges_records() {
        let kafka = Cluster::with_partitions(1).await;
        let input_topic = kafka.create_topic(NewTopic::new(kafka.make_name("input")).partitions(1)).await;
        let marked_group = kafka.make_name("billing");
        commit_offset(&kafka, &marked_group, &input_topic, 0, "").await;
        for _ in 0..2 {
            write_fixture(&kafka, &kafka.topic, &[REPLAYED[1], (REPLAYED[2].0, marked_group.as_bytes())]).await;
        }
        let calls = collect_calls(&kafka, kafka.make_listener(), 2).await;
        assert!(calls[0].id != calls[1].id && calls.iter().all(|call| !call.is_replayed));
    }

    #[apply(scenario!)]
    async fn history_of_filtered_and_targeted_replays_is_honoured() {
        let kafka = Cluster::with_partitions(1).await;
        let dlq = kafka.create_topic(NewTopic::new(kafka.make_name("dlq")).partitions(1)).await;
        let mut headers = [&FIRST_ORIGIN[..], &FIRST_ERROR].concat();
        headers[1].1 = kafka.topic.as_bytes();
        for _ in 0..3 {
            write_fixture(&kafka, &dlq, &headers).await;
        }
        commit_offset(&kafka, &format!("keylane-replay:{dlq}"), &dlq, 0, HISTORY).await;
        assert_eq!(plan_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap().sent_before, 1);
        commit_offset(&kafka, &format!("keylane-replay:{dlq}:{}", kafka.topic), &dlq, 2, "[]").await;
        assert_eq!(run_replay(&kafka, &dlq, ReplayOptions::default()).await.unwrap(), 1);
        assert_eq!(kafka.read_topic(&kafka.topic).await[0].get_header(dead_letter::ID), Some(ID));
    }
}
