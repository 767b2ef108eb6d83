//! Routes, filters, decoders and wrappers.

use std::sync::Arc;

use keylane::{
    Call, Decoder, Failure, Field, Handler, Json, Keyed, Nullable, Record, Text, Unmatched, batch, by_header,
    dead_letter, each,
};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::support::replay::commit_offset;
use crate::support::*;

type Log = Arc<Mutex<Vec<String>>>;

fn make_logging_handler<T: std::fmt::Debug + Send + 'static>(
    name: &'static str,
    decoder: impl Decoder<T>,
) -> Handler<Log> {
    each(decoder, move |log: Log, record: Record<T>| async move {
        sleep(ms(10 - record.offset().min(10) as u64)).await;
        log.lock().push(format!("{name} {:?}", record.value));
        Ok(())
    })
}

async fn run_until_zero_lag(kafka: &Cluster, app: keylane::App<Log>) -> keylane::Report {
    let app = kafka.start_app(app);
    kafka.wait_for_zero_lag().await;
    app.stop_cleanly().await
}

#[apply(scenario!)]
async fn routes_are_chosen_before_decoding_and_share_one_order() {
    let (kafka, log) = (Cluster::with_partitions(1).await, Log::default());
    let records = [("Placed", "1"), ("\"Paid\"", "cash"), ("Other", "?"), ("Lost", "!"), ("Placed", "2")];
    kafka
        .send_records(records.map(|(kind, value)| kafka.make_record().key("k").header("type", kind).value(value)))
        .await;
    let handler = by_header("type")
        .on("Placed", make_logging_handler::<u8>("placed", Json))
        .on("Paid", make_logging_handler("paid", Text))
        .when(|record| record.raw_value() == Some(b"?"), make_logging_handler("odd", Text))
        .always(make_logging_handler("all", Text).filter(|record| record.offset() == 1))
        .otherwise(Unmatched::Fail);
    run_until_zero_lag(
        &kafka,
        kafka.make_app(log.clone()).listen(kafka.make_listener().dead_letter(kafka.make_name("dlq")), handler),
    )
    .await;
    assert_eq!(*log.lock(), ["placed 1", "all \"cash\"", "paid \"cash\"", "odd \"?\"", "placed 2"]);
    let dead_letters = kafka.read_topic(&kafka.make_name("dlq")).await;
    assert_eq!(
        dead_letters[0].get_header(dead_letter::EXCEPTION_MESSAGE),
        Some(&b"no route matches the header type = Lost"[..])
    );
}

#[apply(scenario!)]
async fn keys_can_be_decoded_and_tombstones_differ_from_empty_values() {
    let (kafka, log) = (Cluster::with_partitions(1).await, Log::default());
    kafka.send_records([kafka.make_record().key("7").value(""), kafka.make_record().key("7")]).await;
    run_until_zero_lag(
        &kafka,
        kafka
            .make_app(log.clone())
            .listen(kafka.make_listener(), make_logging_handler::<(u8, _)>("got", Keyed(Json, Nullable(Text)))),
    )
    .await;
    assert_eq!(*log.lock(), ["got (7, Some(\"\"))", "got (7, None)"]);
}

#[apply(scenario!)]
async fn decoder_outage_consumes_no_attempt() {
    struct UnavailableRegistryDecoder(Mutex<u32>);
    impl Decoder<u32> for UnavailableRegistryDecoder {
        async fn decode(&self, field: Field<'_>) -> Result<u32, Failure> {
            sleep(ms(1)).await;
            let mut lookup_count = self.0.lock();
            *lookup_count += 1;
            if *lookup_count <= 4 { Err(Failure::outage("the registry is down")) } else { Ok(field.record().attempt()) }
        }
    }
    let (kafka, log) = (Cluster::with_partitions(1).await, Log::default());
    kafka.send_numbers(1, 1).await;
    let listener = kafka.make_listener().retry(make_fast_retry()).dead_letter(kafka.make_name("dlq"));
    run_until_zero_lag(
        &kafka,
        kafka
            .make_app(log.clone())
            .listen(listener, make_logging_handler("attempt", UnavailableRegistryDecoder(Mutex::new(0)))),
    )
    .await;
    assert_eq!(*log.lock(), ["attempt 1"]);
}

#[apply(scenario!)]
async fn wrappers_run_around_every_kind_of_handler_with_the_first_outermost() {
    let (kafka, log) = (Cluster::with_partitions(1).await, Log::default());
    kafka.send_numbers(2, 1).await;
    let make_wrapper = |name: &'static str| {
        move |log: Log, call: Call| async move {
            log.lock().push(format!("{name} {}", call.records().len()));
            call.run().await
        }
    };
    let app = || kafka.make_app(log.clone()).wrap(make_wrapper("outer")).wrap(make_wrapper("inner"));
    run_until_zero_lag(&kafka, app().listen(kafka.make_listener(), make_logging_handler::<u8>("each", Json))).await;
    kafka.send_numbers(2, 1).await;
    let handler = batch(Text, |_, _| async { Ok::<(), Failure>(()) }).max_records(2).max_wait(ms(60_000));
    run_until_zero_lag(&kafka, app().listen(kafka.make_listener(), handler)).await;
    assert_eq!(*log.lock(), ["outer 1", "inner 1", "each 0", "outer 1", "inner 1", "each 1", "outer 2", "inner 2"]);
}

#[apply(scenario!)]
async fn replayed_record_keeps_its_id_and_is_filtered_in_other_groups() {
    let (kafka, log, id) = (Cluster::with_partitions(1).await, Log::default(), "0123456789abcdef0123456789abcdef");
    // The group that failed a record has committed offsets in its topic.
    let other_group = kafka.make_name("other");
    commit_offset(&kafka, &other_group, &kafka.topic, 0, "").await;
    let forwarded = kafka.make_record().raw_header(dead_letter::ID, id);
    let make_replayed_record = |group: &str| forwarded.clone().raw_header(dead_letter::REPLAY_GROUP, group);
    kafka
        .send_records([make_replayed_record(&other_group), make_replayed_record(&kafka.group), forwarded.clone()])
        .await;
    let handler = each(keylane::Raw, |log: Log, record| async move {
        log.lock().push(record.id());
        Ok(())
    });
    run_until_zero_lag(&kafka, kafka.make_app(log.clone()).listen(kafka.make_listener(), handler)).await;
    assert!(matches!(&log.lock()[..], [first, second] if first == id && second != id && second.len() == 32));
}
