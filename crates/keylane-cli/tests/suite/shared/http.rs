//! The requests that `keylane run` sends, and its handling of the responses.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use keylane_client::{Header, OffsetSpec, TopicPartition};
use rustls::pki_types::PrivateKeyDer;
use tempfile::NamedTempFile;

use crate::support::{Call, Endpoint, Reply, Service, TopicFixture};

async fn run_until_zero_lag(fixture: &TopicFixture, endpoint: &Endpoint, flags: &str) -> Vec<Call> {
    let mut service = fixture.start_service(endpoint, flags);
    fixture.wait_for_zero_lag().await;
    service.stop().await;
    endpoint.lock_calls().clone()
}

fn is_first_attempt(call: &Call) -> bool {
    call.get_header("kafka-attempt") == Some("1")
}

fn write_temp_file(text: &str) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(text.as_bytes()).unwrap();
    file
}

#[tokio::test]
async fn request_contains_the_value_key_headers_and_metadata() {
    let fixture = TopicFixture::new(1).await;
    let timestamp_ms = jiff::Timestamp::now().as_millisecond() - 60_000;
    let headers: [Header; 4] =
        [(b"trace", Some(b"a b")), (b"trace", Some(b"\r\n\xff")), (b"odd name", Some(b"x")), (b"null", None)];
    fixture
        .send([fixture.make_message().key("é/+").value(b"\x00\xff").headers(&headers).timestamp_ms(timestamp_ms)])
        .await;
    let endpoint = Endpoint::start(|_| Reply::with_status(204)).await;
    let calls =
        run_until_zero_lag(&fixture, &endpoint, "--content-type image/png --http-header Authorization:token").await;
    let [call] = calls.as_slice() else { panic!("{calls:?}") };
    assert_eq!((call.target.as_str(), &call.body[..]), ("POST / HTTP/1.1", &b"\x00\xff"[..]));
    for (name, value) in [
        ("content-length", "2"),
        ("content-type", "image/png"),
        ("authorization", "token"),
        ("kafka-topic", &fixture.name),
        ("kafka-partition", "0"),
        ("kafka-offset", "0"),
        ("kafka-timestamp", &timestamp_ms.to_string()),
        ("kafka-attempt", "1"),
        ("kafka-key", "%C3%A9%2F%2B"),
        ("kafka-header-odd%20name", "x"),
        ("kafka-header-null", ""),
    ] {
        assert_eq!(call.get_header(name), Some(value), "{name}");
    }
    assert_eq!(call.headers.get_all("kafka-header-trace").iter().collect::<Vec<_>>(), ["a%20b", "%0D%0A%FF"]);
}

#[tokio::test]
async fn null_differs_from_empty() {
    let fixture = TopicFixture::new(1).await;
    fixture.send([fixture.make_message(), fixture.make_message().key("").value("")]).await;
    let calls =
        run_until_zero_lag(&fixture, &Endpoint::start(|_| Reply::with_status(200)).await, "--order partition").await;
    let received: Vec<_> = calls
        .iter()
        .map(|call| ["kafka-key", "kafka-tombstone", "content-length"].map(|name| call.get_header(name)))
        .collect();
    assert_eq!(received, [[None, Some("true"), Some("0")], [Some(""), None, Some("0")]]);
}

#[tokio::test]
async fn only_400_413_and_422_are_permanent_and_redirects_are_not_followed() {
    let fixture = TopicFixture::new(1).await;
    let statuses = ["202", "400", "413", "422", "301", "307", "401", "404", "415", "429", "500"];
    fixture.send(statuses.map(|status| fixture.make_message().key(status).value(status))).await;
    let endpoint = Endpoint::start(|call| {
        Reply::with_status(if is_first_attempt(call) { call.get_body_text().parse().unwrap() } else { 200 })
            .with_header("location", "/elsewhere")
    })
    .await;
    let dead_letter_topic = fixture.kafka.make_name("dead");
    let calls =
        run_until_zero_lag(&fixture, &endpoint, &format!("--backoff 10ms --dead-letter {dead_letter_topic}")).await;
    let retried: BTreeSet<&str> =
        calls.iter().filter(|call| !is_first_attempt(call)).map(Call::get_body_text).collect();
    assert_eq!(Vec::from_iter(retried), statuses[4..]);
    assert!(calls.iter().all(|call| call.target.starts_with("POST / ")));
    assert_eq!(
        fixture
            .client
            .list_offsets(&[TopicPartition::new(dead_letter_topic, 0)], OffsetSpec::Latest)
            .require_all()
            .await
            .unwrap(),
        [3]
    );

    let identities: BTreeSet<_> =
        calls.iter().map(|call| (call.get_body_text(), call.get_header("idempotency-key").unwrap())).collect();
    let keys: BTreeSet<_> = identities.iter().map(|(_, key)| key).collect();
    assert_eq!(
        (identities.len(), keys.len()),
        (statuses.len(), statuses.len()),
        "one key per record, on every attempt"
    );
}

#[tokio::test]
async fn retry_after_is_honoured_in_seconds_and_as_a_date() {
    let fixture = TopicFixture::new(1).await;
    fixture.send(["seconds", "date"].map(|form| fixture.make_message().key(form).value(form))).await;
    let endpoint = Endpoint::start(|call| {
        let date = httpdate::fmt_http_date(std::time::SystemTime::now() + Duration::from_secs(3));
        Reply::with_status(if is_first_attempt(call) { 429 } else { 200 })
            .with_header("retry-after", if call.get_body_text() == "date" { &date } else { "2" })
    })
    .await;
    let calls = run_until_zero_lag(&fixture, &endpoint, "--backoff 1ms").await;
    assert_eq!(calls.len(), 4);
    assert!(
        calls
            .iter()
            .filter(|call| !is_first_attempt(call))
            .all(|call| call.started_at >= calls[0].started_at + Duration::from_secs(2))
    );
}

#[tokio::test]
async fn request_that_exceeds_the_handler_timeout_is_retried() {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..1, 1).await;
    let endpoint =
        Endpoint::start(
            |call| if is_first_attempt(call) { Reply::with_infinite_delay() } else { Reply::with_status(200) },
        )
        .await;
    let calls = run_until_zero_lag(&fixture, &endpoint, "--handler-timeout 1s --backoff 1ms").await;
    assert_eq!(calls.iter().map(Call::has_succeeded).collect::<Vec<_>>(), [false, true]);
}

#[tokio::test]
async fn connections_are_reused_and_the_rate_limit_applies() {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..100, 100).await;
    let calls =
        run_until_zero_lag(&fixture, &Endpoint::start(|_| Reply::with_status(200)).await, "--concurrency 2 --rate 50")
            .await;
    assert!(calls.iter().map(|call| call.peer).collect::<BTreeSet<_>>().len() < 20);
    assert!(calls[99].started_at - calls[0].started_at > Duration::from_secs(1));
}

#[tokio::test]
async fn https_works_once_the_certificate_is_trusted() {
    let server_identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let other_identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(server_identity.signing_key.serialize_der().into());
    #[allow(deprecated, reason = "the server takes the only provider that is built in, which is ring")]
    let tls = rustls::ServerConfig::builder()
        .with_no_client_auth()
        .with_single_cert(vec![server_identity.cert.der().clone()], key)
        .unwrap();
    let endpoint = Endpoint::start_with_tls(Some(Arc::new(tls).into()), |_| Reply::with_status(200)).await;
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..1, 1).await;

    let untrusted_ca = write_temp_file(&other_identity.cert.pem());
    let mut service = fixture.start_service(&endpoint, &format!("--http-ca {}", untrusted_ca.path().display()));
    service.wait_for_log("certificate").await;
    service.stop().await;
    assert!(endpoint.lock_calls().is_empty());

    // With the byte-order mark that Windows editors write.
    let trusted_ca = write_temp_file(&format!("\u{feff}{}", server_identity.cert.pem()));
    assert_eq!(
        run_until_zero_lag(&fixture, &endpoint, &format!("--http-ca {}", trusted_ca.path().display())).await.len(),
        1
    );
}

#[tokio::test]
async fn settings_file_routes_by_header_and_runs_several_listeners() {
    let fixture = TopicFixture::new(1).await;
    let types: [[Header; 1]; 3] = [&b"Placed"[..], b"\"Paid\"", b"Other"].map(|kind| [(&b"type"[..], Some(kind))]);
    fixture
        .send(
            types
                .iter()
                .zip(["a", "b", "c"])
                .map(|(headers, value)| fixture.make_message().value(value).headers(headers)),
        )
        .await;
    let endpoint = Endpoint::start(|_| Reply::with_status(200)).await;
    let file = write_temp_file(
        "topic: ${TOPIC}
listeners:
  shop:
    group: ${TOPIC}
    routes:
      Placed: ${URL}/placed
      Paid: ${URL}/paid
    unmatched: skip
  audit:
    group: ${TOPIC}-audit
    http: ${URL}/audit",
    );
    let mut command = fixture.kafka.make_command(&format!("run --config {}", file.path().display()));
    let mut service = Service::start(command.envs([("TOPIC", &fixture.name), ("URL", &endpoint.url)]));
    endpoint.wait_for_success_count(5).await;
    fixture.wait_for_zero_lag().await;
    service.stop().await;
    let mut received: Vec<String> = endpoint
        .lock_calls()
        .iter()
        .map(|call| format!("{} {}", call.target.split(' ').nth(1).unwrap(), call.get_body_text()))
        .collect();
    received.sort();
    assert_eq!(received, ["/audit a", "/audit b", "/audit c", "/paid b", "/placed a"]);
}
