//! The headers in which each framework describes a failure.
//!
//! A record that fails again gets a second set, and a service may have copied a set from another record. Every framework
//! appends its headers, so the last set describes the failure that put the record in this topic.

use keylane_client::Header;

use super::origin::{Origin, Reason};
use crate::dead_letter;
use crate::replay_marker::parse_id;

const NO_CAUSE: &str = "unknown";
const MAX_CAUSE_CHARS: usize = 120;
/// Prefixes of type-erased Rust error types, whose names say nothing about the cause.
const ERASED_ERROR_TYPES: [&str; 6] = ["&str", "alloc::", "anyhow::", "eyre::", "color_eyre::", "miette::"];

/// Four bytes can be an `i32` or four digits, so the header format determines the encoding, never the length.
#[derive(Clone, Copy)]
enum NumberEncoding {
    BigEndian,
    Decimal,
}

struct HeaderFormat {
    /// The prefix of the headers `topic`, `partition`, `offset` and `timestamp`.
    origin_prefix: &'static str,
    /// The prefix of the headers `message`, `stacktrace` and those in `classes`.
    error_prefix: &'static str,
    /// The headers that can name the error's class, the most specific first.
    classes: &'static [&'static str],
    encoding: NumberEncoding,
    /// Whether it writes [`dead_letter::ORIGINAL_GROUP`].
    has_group: bool,
    /// Whether repeated origin headers are hops through retry topics, so that the first is the listener's own topic.
    has_retry_hops: bool,
}

const HEADER_FORMATS: [HeaderFormat; 4] = [
    // Spring Kafka's @RetryableTopic.
    HeaderFormat { has_retry_hops: true, ..HeaderFormat::spring("kafka_original-", "kafka_exception-") },
    // Spring Kafka, and keylane.
    HeaderFormat::spring("kafka_dlt-original-", "kafka_dlt-exception-"),
    // Spring Cloud Stream.
    HeaderFormat { has_group: false, ..HeaderFormat::spring("x-original-", "x-exception-") },
    // Kafka Connect.
    HeaderFormat {
        origin_prefix: "__connect.errors.",
        error_prefix: "__connect.errors.exception.",
        classes: &["class.name"],
        encoding: NumberEncoding::Decimal,
        has_group: false,
        has_retry_hops: false,
    },
];

/// Spring uses separate header names for a key that failed to deserialize.
const KEY_ERROR_PREFIXES: [&str; 2] = ["kafka_key-exception-", "kafka_dlt-key-exception-"];
const SPRING_RETRY_PREFIX: &str = "retry_topic-";

impl HeaderFormat {
    const fn spring(origin_prefix: &'static str, error_prefix: &'static str) -> Self {
        Self {
            origin_prefix,
            error_prefix,
            classes: &["cause-fqcn", "fqcn"],
            encoding: NumberEncoding::BigEndian,
            has_group: true,
            has_retry_hops: false,
        }
    }
}

struct Headers<'a>(&'a [Header<'a>]);

impl<'a> Headers<'a> {
    fn get_values(&self, prefix: &str, suffix: &str) -> impl DoubleEndedIterator<Item = &'a [u8]> {
        let is_named = move |name: &[u8]| name.strip_prefix(prefix.as_bytes()) == Some(suffix.as_bytes());
        self.0.iter().filter(move |(name, _)| is_named(name)).filter_map(|&(_, value)| value)
    }

    fn get_last_text(&self, prefix: &str, suffix: &str) -> Option<String> {
        self.get_values(prefix, suffix).next_back().map(to_text)
    }
}

fn to_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn parse_number(bytes: &[u8], encoding: NumberEncoding) -> Option<i64> {
    match encoding {
        NumberEncoding::Decimal => str::from_utf8(bytes).ok()?.parse().ok(),
        NumberEncoding::BigEndian => {
            bytes.try_into().map(i64::from_be_bytes).or(bytes.try_into().map(i32::from_be_bytes).map(i64::from)).ok()
        }
    }
}

/// Whether a header is one that a framework adds to a dead letter or a replayed record.
fn describes_failure(name: &[u8]) -> bool {
    let format_prefixes =
        HEADER_FORMATS.iter().flat_map(|header_format| [header_format.origin_prefix, header_format.error_prefix]);
    let others = [
        SPRING_RETRY_PREFIX,
        dead_letter::ID,
        dead_letter::ATTEMPTS,
        dead_letter::REPLAY_GROUP,
        dead_letter::REPLAY_CHECK,
    ];
    let mut prefixes = format_prefixes.chain(KEY_ERROR_PREFIXES).chain(others);
    prefixes.any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// The decoded headers of a dead letter.
pub(super) struct DecodedHeaders<'a> {
    pub(super) origin: Origin,
    pub(super) reason: Reason,
    pub(super) id: Option<String>,
    /// The headers that the record had before it failed.
    pub(super) own_headers: Vec<Header<'a>>,
}

pub(super) fn decode_headers<'a>(headers: &[Header<'a>]) -> DecodedHeaders<'a> {
    let find_format = |name: &[u8]| {
        HEADER_FORMATS
            .iter()
            .find(|header_format| name.strip_prefix(header_format.origin_prefix.as_bytes()) == Some(b"topic"))
    };
    let last_set = headers.iter().enumerate().rev().find_map(|(index, (name, _))| Some((index, find_format(name)?)));
    // keylane's set starts with the topic, and all headers before it are the record's own. Other frameworks also
    // replace and remove headers, so their sets cannot be separated.
    let keylane_start = last_set.map(|(index, _)| index).filter(|&index| is_keylane_set(&Headers(&headers[index..])));
    let (earlier_headers, failure_headers) = headers.split_at(keylane_start.unwrap_or(0));
    let other_headers = failure_headers.iter().filter(|(name, _)| !describes_failure(name));
    let own_headers = earlier_headers.iter().chain(other_headers).copied().collect();

    let (headers, header_format) = (Headers(failure_headers), last_set.map(|(_, header_format)| header_format));
    let mut reason = decode_reason(&headers, header_format.unwrap_or(&HEADER_FORMATS[1]));
    // In another framework's dead letter, keylane's headers were copied from a different record.
    let get_keylane_header = |name| keylane_start.and_then(|_| headers.get_values(name, "").next_back());
    if let Some(attempts) = get_keylane_header(dead_letter::ATTEMPTS) {
        reason.attempts = parse_number(attempts, NumberEncoding::Decimal);
    }
    DecodedHeaders {
        origin: header_format.map(|header_format| decode_origin(&headers, header_format)).unwrap_or_default(),
        reason,
        id: get_keylane_header(dead_letter::ID).and_then(parse_id).map(str::to_owned),
        own_headers,
    }
}

fn is_keylane_set(headers: &Headers<'_>) -> bool {
    headers.get_values(dead_letter::EXCEPTION, "").next_back() == Some(dead_letter::EXCEPTION_CLASS.as_bytes())
}

fn decode_origin(headers: &Headers<'_>, header_format: &HeaderFormat) -> Origin {
    let get_field = |name| {
        let mut values = headers.get_values(header_format.origin_prefix, name);
        if header_format.has_retry_hops { values.next() } else { values.next_back() }
    };
    let get_number = |name| parse_number(get_field(name)?, header_format.encoding);
    let group = if header_format.has_group {
        headers.get_last_text(dead_letter::ORIGINAL_GROUP, "")
    } else {
        // A sink connector's group is named after it.
        get_field("connector.name").map(|name| format!("connect-{}", to_text(name)))
    };
    Origin {
        topic: get_field("topic").map(to_text),
        partition: get_number("partition").and_then(|partition| partition.try_into().ok()),
        offset: get_number("offset"),
        timestamp: get_number("timestamp"),
        group,
    }
}

fn decode_reason(headers: &Headers<'_>, header_format: &HeaderFormat) -> Reason {
    let get_field = |name| {
        [header_format.error_prefix]
            .iter()
            .chain(&KEY_ERROR_PREFIXES)
            .find_map(|prefix| headers.get_last_text(prefix, name))
    };
    let (message, trace) = (get_field("message"), get_field("stacktrace"));
    let class = header_format.classes.iter().find_map(|name| get_field(name));
    let cause = match class.filter(|class| !ERASED_ERROR_TYPES.iter().any(|name| class.starts_with(name))) {
        Some(class) if is_spring(&class) => trace.as_deref().and_then(find_user_exception).map_or(class, str::to_owned),
        Some(class) => class,
        None => normalize_message(message.as_deref().unwrap_or_default()),
    };
    let cause = if cause.is_empty() { NO_CAUSE.to_owned() } else { cause };
    let attempts = headers.get_values(SPRING_RETRY_PREFIX, "attempts").next_back();
    Reason {
        cause,
        message,
        trace,
        attempts: attempts.and_then(|bytes| parse_number(bytes, NumberEncoding::BigEndian)),
    }
}

fn is_spring(class: &str) -> bool {
    class.starts_with("org.springframework.")
}

/// The first exception in a Java stack trace that is not one of Spring's wrappers.
fn find_user_exception(trace: &str) -> Option<&str> {
    let causes = trace.lines().filter_map(|line| line.strip_prefix("Caused by: "));
    causes.filter_map(|cause| cause.split(':').next()).map(str::trim).find(|class| !is_spring(class))
}

/// Returns the first line of `message`, with `#` for what varies between records: quoted text, and words with digits.
fn normalize_message(message: &str) -> String {
    let line = message.lines().next().unwrap_or_default();
    let unquoted: Vec<_> =
        line.split('"').enumerate().map(|(index, part)| if index % 2 == 0 { part } else { "#" }).collect();
    let unquoted = unquoted.concat();
    let words = unquoted.split_whitespace().map(|word| if word.contains(char::is_numeric) { "#" } else { word });
    words.collect::<Vec<_>>().join(" ").chars().take(MAX_CAUSE_CHARS).collect()
}

/// Panics unless `values` decode to a cause. The `u8` of each pair selects a header name of one of the formats.
#[cfg(any(test, fuzzing))]
#[allow(unreachable_pub, reason = "only a fuzzing build exports it")]
pub fn check_any_headers(values: &[(u8, Vec<u8>)]) {
    let prefixes =
        HEADER_FORMATS.iter().flat_map(|header_format| [header_format.origin_prefix, header_format.error_prefix]);
    let fields =
        ["topic", "partition", "offset", "timestamp", "fqcn", "cause-fqcn", "class.name", "message", "stacktrace"];
    let names: Vec<_> = prefixes.flat_map(|prefix| fields.map(|field| format!("{prefix}{field}"))).collect();
    let name = |number: &u8| names[usize::from(*number) % names.len()].as_bytes();
    let headers: Vec<_> = values.iter().map(|(number, value)| (name(number), Some(&value[..]))).collect();
    assert!(!decode_headers(&headers).reason.cause.is_empty(), "{headers:?}");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode_failure(headers: &[(&str, &[u8])]) -> (Origin, Reason) {
        assert!(headers.iter().all(|(name, _)| describes_failure(name.as_bytes())));
        let headers: Vec<_> = headers.iter().map(|&(name, value)| (name.as_bytes(), Some(value))).collect();
        let DecodedHeaders { origin, reason, id, own_headers } = decode_headers(&headers);
        assert_eq!((id, own_headers), (None, Vec::new()));
        (origin, reason)
    }

    #[test]
    fn repeated_spring_headers_give_the_last_origin_and_error() {
        let (origin, reason) = decode_failure(&[
            ("kafka_dlt-original-topic", b"orders"),
            ("kafka_dlt-original-partition", &7i32.to_be_bytes()),
            ("kafka_dlt-original-offset", &(1i64 << 40).to_be_bytes()),
            ("kafka_dlt-original-consumer-group", b"billing"),
            ("kafka_dlt-exception-cause-fqcn", b"java.io.IOException"),
            ("kafka_dlt-original-topic", b"orders-dlt"),
            ("kafka_dlt-original-partition", &0i32.to_be_bytes()),
            ("kafka_dlt-original-offset", &(1i64 << 41).to_be_bytes()),
            ("kafka_dlt-original-consumer-group", b"repair"),
            ("kafka_dlt-exception-fqcn", b"org.springframework.kafka.listener.ListenerExecutionFailedException"),
            ("kafka_dlt-exception-cause-fqcn", b"java.sql.SQLException"),
        ]);
        assert_eq!(
            (origin.topic.as_deref(), origin.partition, origin.offset),
            (Some("orders-dlt"), Some(0), Some(1 << 41))
        );
        assert_eq!((origin.group.as_deref(), &*reason.cause), (Some("repair"), "java.sql.SQLException"));
    }

    #[test]
    fn keylane_headers_copied_by_another_framework_are_ignored() {
        let (origin, reason) = decode_failure(&[
            (dead_letter::ORIGINAL_TOPIC, b"orders"),
            (dead_letter::ORIGINAL_GROUP, b"stock"),
            (dead_letter::EXCEPTION, b"keylane::Failure"),
            (dead_letter::ID, b"0123456789abcdef0123456789abcdef"),
            (dead_letter::ATTEMPTS, b"3"),
            ("x-original-topic", b"invoices"),
        ]);
        assert_eq!((origin.topic.as_deref(), origin.group, reason.attempts), (Some("invoices"), None, None));
    }

    #[test]
    fn retryable_topic_headers_give_attempts_and_key_errors() {
        let (origin, reason) = decode_failure(&[
            ("kafka_original-topic", b"orders"),
            ("kafka_dlt-original-consumer-group", b"billing"),
            ("kafka_key-exception-fqcn", b"BadKey"),
            ("retry_topic-attempts", &3i32.to_be_bytes()),
        ]);
        assert_eq!((origin.group.as_deref(), &*reason.cause, reason.attempts), (Some("billing"), "BadKey", Some(3)));
    }

    #[test]
    fn cloud_stream_cause_skips_spring_wrapper_exceptions() {
        let trace =
            "org.springframework.A: x\n\tat a.b\nCaused by: org.springframework.B: y\nCaused by: shop.OutOfStock: 7\n";
        let (origin, reason) = decode_failure(&[
            ("x-original-topic", b"orders"),
            ("x-exception-fqcn", b"org.springframework.A"),
            ("x-exception-stacktrace", trace.as_bytes()),
        ]);
        assert_eq!((origin.topic.as_deref(), origin.group, &*reason.cause), (Some("orders"), None, "shop.OutOfStock"));
    }

    #[test]
    fn connect_numbers_are_parsed_as_decimal() {
        let (origin, reason) = decode_failure(&[
            ("__connect.errors.topic", b"orders"),
            ("__connect.errors.partition", b"1024"),
            ("__connect.errors.connector.name", b"sink"),
            ("__connect.errors.class.name", b"JsonConverter"),
            ("__connect.errors.exception.class.name", b"DataException"),
        ]);
        assert_eq!(
            (origin.partition, origin.group.as_deref(), &*reason.cause),
            (Some(1024), Some("connect-sink"), "DataException")
        );
    }

    #[test]
    fn malformed_or_missing_headers_decode_as_none() {
        let (origin, reason) = decode_failure(&[
            ("kafka_dlt-original-topic", b"\xff"),
            ("kafka_dlt-original-partition", &i64::MAX.to_be_bytes()),
            ("kafka_dlt-original-offset", b"123"),
        ]);
        assert_eq!((origin.partition, origin.offset, &*reason.cause), (None, None, NO_CAUSE));
        assert_eq!(decode_failure(&[]).0, Origin::default());
    }

    #[test]
    fn string_error_is_grouped_by_its_normalized_message() {
        for (class, message) in [
            ("&str", "order 17 of \"Ann\" is unpaid\nmore"),
            (std::any::type_name::<String>(), "order a3f-9 of \"Bo B\" is unpaid"),
        ] {
            let (_, reason) = decode_failure(&[
                (dead_letter::EXCEPTION_CAUSE, class.as_bytes()),
                (dead_letter::EXCEPTION_MESSAGE, message.as_bytes()),
            ]);
            assert_eq!(reason.cause, "order # of # is unpaid");
        }
    }

    #[test]
    fn random_header_values_give_a_cause_without_panicking() {
        let fragments: [&[u8]; 8] =
            [b"org.springframework.", b"\nCaused by: ", b"\"", b"-9", b"\xff\0", b":", b" ", "\u{e9}".as_bytes()];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut header = || {
                let name = random.u8(..);
                (
                    name,
                    (0..random.usize(..6)).flat_map(|_| fragments[random.usize(..fragments.len())]).copied().collect(),
                )
            };
            check_any_headers(&(0..12).map(|_| header()).collect::<Vec<_>>());
        }
    }
}
