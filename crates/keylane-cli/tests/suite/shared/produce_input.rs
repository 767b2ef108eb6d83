//! How `keylane produce` handles encodings, rejected lines and old timestamps.

use serde_json::json;

use crate::support::{Cluster, parse_json_lines};

const HOUR_MS: i64 = 3_600_000;

/// Returns `text` in each encoding that Windows tools write with a byte-order mark.
pub(super) fn encode_with_marks(text: &str) -> [Vec<u8>; 3] {
    let marked = format!("\u{feff}{text}");
    [
        marked.clone().into_bytes(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ]
}

#[tokio::test]
async fn input_with_a_byte_order_mark_gives_the_same_records() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("orders", "--partitions 1").await;
    let json = "{\"key\":\"ann\",\"value\":\"é\"}\r\n{\"key\":\"bob\",\"value\":\"上😀\"}\r\n";
    for (flags, text) in [("--property parse.key=true", "ann\té\r\nbob\t上😀"), ("--json", json)] {
        for input in encode_with_marks(text) {
            kafka.produce(&topic, flags, input).await.expect_success();
        }
    }
    for input in encode_with_marks("") {
        kafka.produce(&topic, "", input).await.expect_success();
    }
    assert_eq!(kafka.consume(&topic, "--property print.key=true").await, "ann\té\nbob\t上😀\n".repeat(6));
}

#[tokio::test]
async fn concatenated_files_with_byte_order_marks_give_the_same_records() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("orders", "--partitions 1").await;
    let json = "{\"key\":\"a\",\"value\":\"\u{feff}\u{fffd}\"}\r\n";
    for (flags, text) in [("--property parse.key=true", "a\t\u{feff}\u{fffd}\r\n"), ("--json", json)] {
        for (file, empty_file) in encode_with_marks(text).into_iter().zip(encode_with_marks("")) {
            let input = [&file[..], &empty_file, &file, &empty_file].concat();
            kafka.produce(&topic, flags, input).await.expect_success();
        }
    }
    assert_eq!(kafka.consume(&topic, "--property print.key=true").await, "a\t\u{feff}\u{fffd}\n".repeat(12));

    let topic = kafka.create_topic("unmarked", "--partitions 1").await;
    kafka.produce(&topic, "", "a\n\u{feff}b\n").await.expect_success();
    assert_eq!(kafka.consume(&topic, "").await, "a\n\u{feff}b\n");
}

#[tokio::test]
async fn utf32_is_rejected_before_any_write() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("orders", "--partitions 1").await;
    for encode in [u32::to_le_bytes, u32::to_be_bytes] {
        let input: Vec<_> = "\u{feff}a\r\nb\r\n".chars().map(u32::from).flat_map(encode).collect();
        kafka.produce(&topic, "", input).await.assert_error(1, &["UTF-32", "UTF-8"]);
    }
    assert_eq!(kafka.consume(&topic, "").await, "");
}

#[tokio::test]
async fn malformed_utf16_is_rejected_with_its_line_number() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("orders", "--partitions 1").await;
    let inputs: [&[u8]; 6] = [
        b"\xff\xfea\0\n\0b",
        b"\xff\xfea\0\n\0\x00\xd8b\0\n\0",
        b"\xff\xfea\0\n\0\x00\xdc\n\0",
        b"\xfe\xff\0a\0\n\xd8\x00",
        b"\xff\xfea\0\n\0b:2\r\n",
        b"\xff\xfea\0\n\0b:22\r\n",
    ];
    for input in inputs {
        kafka.produce(&topic, "", input).await.assert_error(1, &["line 2:", "UTF-16"]);
    }
    assert_eq!(kafka.consume(&topic, "").await, "a\n".repeat(inputs.len()));
}

#[tokio::test]
async fn blank_line_is_skipped_where_it_cannot_be_a_record() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("orders", "--partitions 1").await;
    kafka.produce(&topic, "--property parse.key=true", "a\t1\r\n\r\n\t\r\nb\t2\r\n  \r\n\r\n").await.expect_success();
    assert_eq!(kafka.consume(&topic, "--property print.key=true").await, "a\t1\n\t\nb\t2\n");
}

#[tokio::test]
async fn bytes_that_are_not_utf8_stay_raw() {
    let kafka = Cluster::start().await;
    let topic = kafka.create_topic("orders", "--partitions 1").await;
    for input in [&b"caf\xe9\n"[..], b"\xef\xbb\xbfcaf\xe9\n"] {
        kafka.produce(&topic, "", input).await.expect_success();
    }
    let values: Vec<_> =
        parse_json_lines(&kafka.consume(&topic, "--json").await).iter().map(|record| record["value"].clone()).collect();
    assert_eq!(values, vec![json!({"base64": "Y2Fm6Q=="}); 2]);
}

#[tokio::test]
async fn rejected_line_is_reported_with_the_range_of_written_lines() {
    let kafka = Cluster::start().await;
    for (prefix, flags, written_line_count) in [("batched", "", 100), ("synchronous", "--sync", 40)] {
        let topic = kafka.create_topic(prefix, "--partitions 1 --config max.message.bytes=1000").await;
        let make_line = |number: usize| if number == 40 { "x".repeat(2000) + "\n" } else { format!("{number}\n") };
        let output = kafka.produce(&topic, flags, (1..=100).map(make_line).collect::<String>()).await;
        let summary = format!("lines 1-{written_line_count} were written, except 40; no later line was sent");
        output.assert_error(1, &["line 40:", "max.message.bytes", &summary]);
        let expected: String = (1..=written_line_count).filter(|number| *number != 40).map(make_line).collect();
        assert_eq!(kafka.consume(&topic, "").await, expected);
    }
}

#[tokio::test]
async fn timestamp_near_retention_expiry_is_replaced_unless_keep_timestamps_is_given() {
    let kafka = Cluster::start().await;
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let (recent_ms, old_ms) = (now_ms - HOUR_MS, now_ms - 11 * HOUR_MS);
    let input = [recent_ms, old_ms].map(|timestamp| format!("{}\n", json!({"value": "v", "timestamp": timestamp})));
    let twelve_hours = format!("retention.ms={}", 12 * HOUR_MS);
    for (prefix, config, flag, is_replaced) in [
        ("expiring", twelve_hours.as_str(), "", true),
        ("kept", &twelve_hours, "--keep-timestamps", false),
        ("unlimited", "retention.ms=-1", "", false),
    ] {
        let topic = kafka.create_topic(prefix, &format!("--partitions 1 --config {config}")).await;
        let output = kafka.produce(&topic, &format!("--json {flag}"), input.concat()).await;
        assert_eq!((output.code, output.stderr.contains("--keep-timestamps")), (Some(0), is_replaced), "{output:?}");
        let records = parse_json_lines(&kafka.consume(&topic, "--json").await);
        assert_eq!(records[0]["timestamp"], recent_ms, "{prefix}");
        let second_ms = records[1]["timestamp"].as_i64().unwrap();
        assert!(if is_replaced { second_ms >= now_ms } else { second_ms == old_ms }, "{prefix}: {second_ms}");
    }
}
