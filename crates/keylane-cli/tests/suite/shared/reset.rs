//! The effect of `keylane groups --reset-offsets` on unfinished and finished records.

use serde_json::{Value, json};

use super::produce_input::encode_with_marks;
use crate::support::{Endpoint, Reply, TopicFixture, parse_json_lines, wait_until};

const HOUR_MS: i64 = 3_600_000;

/// A stopped group on ten records, of which only offset 1 is unfinished. Offsets 0 to 4 are two hours old.
async fn make_group_with_held_record() -> TopicFixture {
    let fixture = TopicFixture::new(1).await;
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let values: Vec<_> = (0..10).map(|offset| offset.to_string()).collect();
    let age_ms = |offset| if offset < 5 { 2 * HOUR_MS } else { 0 };
    let messages = values.iter().enumerate();
    fixture
        .send(messages.map(|(offset, value)| {
            fixture.make_message().key(value).value(value).timestamp_ms(now_ms - age_ms(offset))
        }))
        .await;
    let endpoint =
        Endpoint::start(|call| Reply::with_status(if call.get_body_text() == "1" { 500 } else { 200 })).await;
    let mut service = fixture.start_service(&endpoint, "--max-attempts 1000 --backoff 1s --backoff-max 1s");
    endpoint.wait_for_success_count(9).await;
    service.stop().await;
    fixture
}

async fn run_reset(fixture: &TopicFixture, flags: &str) -> Value {
    let arguments = format!("groups --reset-offsets --group {} --json {flags}", fixture.name);
    parse_json_lines(&fixture.kafka.run(&arguments).await.expect_success()).remove(0)
}

#[tokio::test]
async fn plan_counts_dropped_and_repeated_records() {
    let fixture = make_group_with_held_record().await;
    for (mode, expected) in [
        ("--to-earliest", [0, 0, 9]),
        ("--to-current", [1, 0, 8]),
        ("--to-offset 7", [7, 1, 3]),
        ("--to-latest", [10, 1, 0]),
        ("--by-duration 1h", [1, 0, 5]),
        ("--by-duration 1h --force", [5, 1, 5]),
    ] {
        let row = run_reset(&fixture, &format!("--all-topics {mode}")).await;
        assert_eq!(json!([row["new_offset"], row["dropped"], row["repeated"]]), json!(expected), "{mode}");
    }
}

#[tokio::test]
async fn reset_by_time_delivers_older_unfinished_records_but_no_older_finished_ones() {
    let fixture = make_group_with_held_record().await;
    run_reset(&fixture, "--all-topics --by-duration 1h --execute").await;
    let endpoint = Endpoint::start(|_| Reply::with_status(200)).await;
    let mut service = fixture.start_service(&endpoint, "");
    wait_until("the lag is 0", async || fixture.fetch_lag().await == 0).await;
    service.stop().await;
    let mut handled = endpoint.list_handled_bodies();
    handled.sort();
    assert_eq!(handled, ["1", "5", "6", "7", "8", "9"]);
}

#[tokio::test]
async fn offsets_file_with_byte_order_mark_gives_the_same_plan() {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..3, 1).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    for content in encode_with_marks(&format!("{},0,2\r\n", fixture.name)) {
        std::fs::write(&file, content).unwrap();
        assert_eq!(run_reset(&fixture, &format!("--from-file {}", file.path().display())).await["new_offset"], 2);
    }
}
