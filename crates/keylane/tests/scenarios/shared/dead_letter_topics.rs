//! How dead-letter topics are named, validated and created.

use keylane::client::{Compression, NewTopic, ProducerSettings};
use keylane::{Listener, Outgoing, Producer, Retry, dead_letter};

use crate::support::{Cluster, Journal, LastHeader, apply, make_failing_handler, ms, wait_until};

async fn wait_for_record_count(kafka: &Cluster, topic: &str, record_count: usize) {
    wait_until("the dead letters are written", async || {
        kafka.client.describe_topic(topic).await.is_ok() && kafka.read_topic(topic).await.len() == record_count
    })
    .await;
}

async fn get_config(kafka: &Cluster, topic: &str, name: &str) -> String {
    kafka.client.admin().describe_topic_configs(topic).await.unwrap().remove(name).unwrap().value.unwrap()
}

#[apply(scenario!)]
async fn compacted_dead_letter_topic_is_rejected_before_any_record_runs() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    let dlq =
        kafka.create_topic(NewTopic::new(kafka.make_name("dlq")).config("cleanup.policy", "compact,delete")).await;
    kafka.send_numbers(1, 1).await;
    for (listener, template) in [
        (kafka.make_listener(), dlq.as_str()),
        (Listener::pattern(&kafka.topic), dlq.as_str()),
        (Listener::pattern(&kafka.topic), "{topic}-dlq"),
    ] {
        let app =
            kafka.make_app(journal.clone()).listen(listener.dead_letter(template), make_failing_handler(|_| true));
        let error = kafka.start_app(app).wait_for_exit().await.unwrap_err();
        assert!(error.is_settings() && error.to_string().contains(&format!("{dlq} is compacted")), "{error}");
    }
    assert_eq!(journal.get_call_count((0, 0)), 0);
}

#[apply(scenario!)]
async fn topic_placeholder_expands_to_source_topic_and_pattern_excludes_the_result() {
    for uses_pattern in [false, true] {
        let kafka = Cluster::with_partitions(1).await;
        let sources =
            [kafka.topic.clone(), kafka.create_topic(NewTopic::new(kafka.make_name("payments")).partitions(3)).await];
        kafka.send_records(sources.iter().map(|source| Outgoing::to(source).value("v"))).await;
        let listener =
            if uses_pattern { Listener::pattern(format!("{}.*", kafka.topic)) } else { Listener::topics(&sources) };
        let listener =
            listener.retry(Retry::attempts(1)).set("metadata.max.age.ms", "100").dead_letter("{topic}.{group}-dlt");
        let app = kafka.start_listener(Journal::default(), listener, make_failing_handler(|_| true));
        for (source, partition_count) in sources.iter().zip([1, 3]) {
            let dlq = format!("{source}.{}-dlt", kafka.group);
            wait_for_record_count(&kafka, &dlq, 1).await;
            assert_eq!(
                kafka.read_topic(&dlq).await[0].get_header(dead_letter::ORIGINAL_TOPIC),
                Some(source.as_bytes())
            );
            assert_eq!(kafka.client.describe_topic(&dlq).await.unwrap().partitions.len(), partition_count);
        }
        tokio::time::sleep(ms(2000)).await;
        assert_eq!(app.stop_cleanly().await.dead_lettered, 2);
    }
}

#[apply(scenario!)]
async fn default_dead_letter_topic_is_created_only_when_a_record_needs_it() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    let dlq = format!("{0}.{0}-a-b.dlq", kafka.topic);
    kafka.send_numbers(1, 1).await;
    let listener = Listener::pattern(format!("{}.*", kafka.topic))
        .group(kafka.make_name("a:b"))
        .set("metadata.max.age.ms", "100")
        .retry(Retry::attempts(1));
    let app = kafka.start_listener(journal.clone(), listener, make_failing_handler(|_| true));
    wait_until("the record has failed", async || journal.get_call_count((0, 0)) == 1).await;
    assert!(kafka.client.describe_topic(&dlq).await.is_err());

    let control = app.control.listeners().into_iter().next().unwrap().clone();
    wait_until("the record is held", async || control.dead_letter(&kafka.get_partition(0), 0).is_ok()).await;
    wait_for_record_count(&kafka, &dlq, 1).await;
    tokio::time::sleep(ms(2000)).await;
    app.stop_cleanly().await;
    assert_eq!(journal.get_call_count((0, 0)), 1);
}

#[apply(scenario!)]
async fn compressed_record_above_the_size_limit_fits_a_created_and_an_existing_topic() {
    let kafka = Cluster::with_partitions(1).await;
    let settings = ProducerSettings::default().with_max_request_bytes(8 << 20).with_compression(Compression::Zstd);
    let value = "compressible ".repeat(200_000);
    Producer::with_settings(&kafka.client, settings).send(kafka.make_record().value(value.clone())).await.unwrap();
    for dlq in [kafka.make_name("created"), kafka.create_topic(NewTopic::new(kafka.make_name("existing"))).await] {
        let listener = kafka.make_listener().group(&dlq).retry(Retry::attempts(1)).dead_letter(&dlq);
        let app = kafka.start_listener(Journal::default(), listener, make_failing_handler(|_| true));
        wait_for_record_count(&kafka, &dlq, 1).await;
        app.stop_cleanly().await;
        assert!(kafka.read_topic(&dlq).await[0].value() == Some(value.as_bytes()));
    }
}

#[apply(scenario!)]
async fn dead_letter_that_its_topic_rejects_goes_to_the_overflow_topic() {
    let (kafka, journal) = (Cluster::with_partitions(1).await, Journal::default());
    let dlq = kafka.create_topic(NewTopic::new(kafka.make_name("dlq")).config("max.message.bytes", "100")).await;
    kafka.send_numbers(2, 1).await;
    let listener = kafka.make_listener().retry(Retry::attempts(1)).dead_letter(&dlq);
    let app = kafka.start_listener(journal.clone(), listener, make_failing_handler(|record| record.offset() == 0));
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await;
    journal.assert_handled_once(&[(0, 1)]);
    assert_eq!(kafka.read_topic(&format!("{dlq}.overflow")).await[0].value(), Some(&b"0"[..]));
}

#[apply(scenario!)]
async fn created_topic_never_expires_dead_letters() {
    let kafka = Cluster::with_topic(|topic| topic.partitions(1).config("retention.ms", "86400000")).await;
    let dlq = kafka.make_name("dlq");
    let app = kafka.start_listener(
        Journal::default(),
        kafka.make_listener().dead_letter(&dlq),
        make_failing_handler(|_| true),
    );
    wait_for_record_count(&kafka, &dlq, 0).await;
    app.stop_cleanly().await;
    assert_eq!(get_config(&kafka, &dlq, "retention.ms").await, "-1");
    assert_eq!(get_config(&kafka, &dlq, "retention.bytes").await, "-1");
}

#[apply(scenario!)]
async fn creation_does_not_depend_on_another_source_topic() {
    let kafka = Cluster::with_partitions(1).await;
    let (deleted_topic, dlq) =
        (kafka.create_topic(NewTopic::new(kafka.make_name("deleted"))).await, kafka.make_name("dlq"));
    let listener = Listener::topics([&deleted_topic, &kafka.topic]).retry(Retry::attempts(1)).dead_letter(&dlq);
    let app = kafka.start_listener(Journal::default(), listener, make_failing_handler(|_| true));
    wait_for_record_count(&kafka, &dlq, 0).await;
    for topic in [&deleted_topic, &dlq] {
        kafka.client.admin().delete_topic(topic).await.unwrap();
    }
    kafka.send_numbers(1, 1).await;
    wait_for_record_count(&kafka, &dlq, 1).await;
    app.stop().await;
}
