//! `run --status`, `--spans` and `--log-format`, and `keylane status`.

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{
    CommandOutput, Endpoint, Reply, Service, TopicFixture, make_command, parse_json_lines, wait_until,
};

const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// Waits until the service has logged the port of its status server, and returns it.
async fn wait_for_status_port(service: &Service) -> String {
    service.wait_for_log("metrics on http://").await;
    let log = service.read_log();
    let (_, address) = log.split_once("metrics on http://").unwrap();
    address.split([':', '/']).nth(1).unwrap().to_owned()
}

#[tokio::test]
async fn status_reports_the_blocking_record_and_escapes_control_characters() {
    let fixture = TopicFixture::new(1).await;
    let records = [("fine", "1"), ("bad\u{1b}[2J", "poison"), ("bad\u{1b}[2J", "2"), ("fine", "3")];
    fixture.send(records.map(|(key, value)| fixture.make_message().key(key).value(value))).await;
    let endpoint =
        Endpoint::start(|call| Reply::with_status(if call.get_body_text() == "poison" { 500 } else { 200 })).await;
    let mut service = fixture.start_service(&endpoint, "--status 0 --max-attempts 1");
    let port = wait_for_status_port(&service).await;
    assert!(service.read_log().contains(&format!("http://127.0.0.1:{port}/")), "a bare port is on loopback");

    let run_status = async |flags: &str| {
        CommandOutput::capture(&mut make_command(&format!("status {port} {flags}"))).await.expect_success()
    };
    let expected = format!(r"{}-0 3 2 1 bad\u{{1b}}[2J 1 1 held, in", fixture.name);
    let normalize_whitespace = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    wait_until("the table shows the held record", async || {
        normalize_whitespace(run_status("").await).contains(&expected)
    })
    .await;
    let text = run_status("").await;
    assert!(text.contains("has no attempts left") && text.contains("HTTP 500") && !text.contains('\u{1b}'), "{text}");
    assert!(text.starts_with(&format!("{} (group", fixture.name)), "the listener is named after its topic: {text}");
    assert_eq!(
        parse_json_lines(&run_status("--json").await)[0]["listeners"][0]["partitions"][0]["stuck"][0]["offset"],
        1
    );

    service.stop().await;
    CommandOutput::capture(&mut make_command(&format!("status {port}")))
        .await
        .assert_error(1, &["no response", "--status"]);
}

#[tokio::test]
async fn metrics_count_dropped_log_lines() {
    let (fixture, endpoint) = (TopicFixture::new(1).await, Endpoint::start(|_| Reply::with_status(200)).await);
    let service = fixture.start_service(&endpoint, "--status 0");
    let mut stream = TcpStream::connect(format!("127.0.0.1:{}", wait_for_status_port(&service).await)).await.unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    let sample = response.lines().find(|line| line.starts_with("keylane_dropped_log_lines_total"));
    assert!(sample.is_some_and(|sample| sample.ends_with(" 0")), "{response}");
}

#[tokio::test]
async fn non_loopback_status_requires_the_token_on_server_and_client() {
    let (fixture, endpoint) = (TopicFixture::new(1).await, Endpoint::start(|_| Reply::with_status(200)).await);
    let tokenless_service = fixture.start_service(&endpoint, "--status 0.0.0.0:0");
    let mut status_command = make_command(&format!("status {}", wait_for_status_port(&tokenless_service).await));
    CommandOutput::capture(&mut status_command).await.assert_error(1, &["403", "KEYLANE_STATUS_TOKEN"]);

    let token_service = Service::start(
        fixture.make_run_command(&endpoint, "--status 0.0.0.0:0").env("KEYLANE_STATUS_TOKEN", "sesame\n"),
    );
    let mut status_command = make_command(&format!("status {}", wait_for_status_port(&token_service).await));
    CommandOutput::capture(&mut status_command).await.assert_error(1, &["needs the app's token"]);
    CommandOutput::capture(status_command.env("KEYLANE_STATUS_TOKEN", "sesame")).await.expect_success();
    assert!(!token_service.read_log().contains("sesame"));
}

#[tokio::test]
async fn invalid_or_bound_status_address_is_rejected_before_consuming() {
    let (fixture, endpoint) = (TopicFixture::new(1).await, Endpoint::start(|_| Reply::with_status(200)).await);
    for address in ["70000", ":8080", "localhost"] {
        CommandOutput::capture(&mut fixture.make_run_command(&endpoint, &format!("--status {address}")))
            .await
            .assert_error(2, &[address, "port"]);
    }
    let bound_address = fixture.kafka.get_address();
    CommandOutput::capture(&mut fixture.make_run_command(&endpoint, &format!("--status {bound_address}")))
        .await
        .assert_error(1, &["cannot listen", &bound_address]);
}

#[tokio::test]
async fn traceparent_reaches_the_endpoint_only_with_spans_enabled() {
    for (flags, expected) in [("--spans", Some(TRACEPARENT)), ("", None)] {
        let (fixture, endpoint) = (TopicFixture::new(1).await, Endpoint::start(|_| Reply::with_status(200)).await);
        let headers = [(&b"traceparent"[..], Some(TRACEPARENT.as_bytes()))];
        fixture.send([keylane_client::Message { headers: &headers, ..fixture.make_message().value("1") }]).await;
        let _service = fixture.start_service(&endpoint, flags);
        endpoint.wait_for_call_count(1).await;
        assert_eq!(endpoint.lock_calls()[0].get_header("traceparent"), expected);
    }
}

#[tokio::test]
async fn json_log_has_one_object_per_line_including_the_final_error() {
    let (fixture, endpoint) = (TopicFixture::new(1).await, Endpoint::start(|_| Reply::with_status(400)).await);
    fixture.send_numbers(0..1, 1).await;
    let output =
        CommandOutput::capture(&mut fixture.make_run_command(&endpoint, "--log-format json --on-exhausted stop")).await;
    let lines = parse_json_lines(&output.stderr);
    let is_about_the_record =
        |line: &Value| line["topic"] == fixture.name && line["partition"] == 0 && line["offset"] == 0;
    assert!(lines.iter().any(|line| is_about_the_record(line) && line["level"] == "ERROR"), "{}", output.stderr);
    assert!(lines.last().unwrap()["message"].as_str().unwrap().starts_with("stopped because"));
    assert!(
        lines.last().unwrap()["message"].as_str().unwrap().contains("(handled 0, "),
        "the last line must contain the report"
    );
    assert_eq!(output.code, Some(1));
}
