//! The table of a listener's keys.
//!
//! A new listener option needs a builder method on [`Listener`](crate::Listener) and one row here. The row provides the
//! file key, the `KEYLANE_*` variable, the line in `keylane run --check`, and the flag with its help and default.

use std::fmt;
use std::path::PathBuf;

use keylane_client::{Subscription, TopicPattern};
use keylane_core::Retry;

use super::error::{ConfigError, SourceLocation};
use super::http::{UnmatchedRecords, parse_url, without_secrets};
use super::listener::{ListenerConfig, OFFSET_RESET};
use super::setting::{FAILURES, MAIN, REQUESTS, Repetition, Setting, THROUGHPUT, assign, find_setting, list_values};
use super::value::{
    HIDDEN, ParseResult, format_choice, format_duration, parse_boolean, parse_choice, parse_count, parse_duration,
    parse_list, parse_name, parse_nonzero_duration, parse_number, parse_optional,
};
use crate::listener::{CommitMode, Exhausted, LanePolicy, Order, Storage};

const ORDERS: &[(&str, Order)] = &[("key", Order::Key), ("partition", Order::Partition), ("none", Order::None)];
const EXHAUSTED_ACTIONS: &[(&str, Exhausted)] =
    &[("hold", Exhausted::Hold), ("skip", Exhausted::Skip), ("stop", Exhausted::Stop)];
const UNMATCHED_ACTIONS: &[(&str, UnmatchedRecords)] =
    &[("skip", UnmatchedRecords::Skip), ("fail", UnmatchedRecords::Fail)];

type Row = Setting<ListenerConfig>;

/// In the order in which `--check` and `--help` print them.
pub(super) const LISTENER_SETTINGS: &[Row] = &[
    Row::new("topic", set_topics, |config| Some(config.get_topics().join(",")).filter(|topics| !topics.is_empty()))
        .with_flag(MAIN, "TOPIC", "The topic to read. May be repeated, or be a comma-separated list")
        .with_repetition(Repetition::Joined),
    // Another spelling of `topic`.
    Row::new("topics", set_topics, |_| None),
    Row::new("pattern", set_pattern, |config| config.get_pattern().map(str::to_owned)),
    Row::new("group", set_group, |config| config.options.group.clone().filter(|_| !config.options.is_broadcast))
        .with_flag(MAIN, "GROUP", "The consumer group"),
    Row::new(
        "broadcast",
        |config, text| assign(&mut config.options.is_broadcast, parse_boolean(text)),
        |config| config.options.is_broadcast.then(|| "true".into()),
    ),
    Row::new(
        "members",
        |config, text| assign(&mut config.options.members, parse_member_count(text)),
        |config| Some(config.options.members.to_string()),
    ),
    Row::new(
        "order",
        |config, text| assign(&mut config.options.lane_policy, parse_choice(text, ORDERS).map(LanePolicy::Order)),
        |config| config.get_order().map(|order| format_choice(order, ORDERS)),
    )
    .with_flag(THROUGHPUT, "key|partition|none", "Which records are processed sequentially"),
    Row::new(
        "concurrency",
        |config, text| assign(&mut config.options.concurrency, parse_count::<u32>(text).map(|count| count as usize)),
        |config| Some(config.options.concurrency.to_string()),
    )
    .with_flag(THROUGHPUT, "N", "The maximum number of concurrent requests"),
    Row::new(
        "rate",
        |config, text| assign(&mut config.options.rate, parse_optional(text, parse_rate)),
        |config| config.options.rate.map(|rate| rate.to_string()),
    )
    .with_flag(THROUGHPUT, "N", "The maximum number of requests per second"),
    Row::new(
        "max-attempts",
        |config, text| update_retry(config, Retry::with_attempts, parse_count(text)),
        |config| Some(config.options.retry.get_max_attempts().to_string()),
    )
    .with_flag(FAILURES, "N", "Attempts per record, including the first"),
    Row::new(
        "backoff",
        |config, text| update_retry(config, Retry::backoff, parse_duration(text)),
        |config| Some(format_duration(config.options.retry.get_first_backoff())),
    )
    .with_flag(FAILURES, "TIME", "The delay before the second attempt"),
    Row::new(
        "backoff-max",
        |config, text| update_retry(config, Retry::backoff_max, parse_duration(text)),
        |config| Some(format_duration(config.options.retry.get_backoff_max())),
    )
    .with_flag(FAILURES, "TIME", "The maximum delay between attempts"),
    Row::new(
        "backoff-multiplier",
        |config, text| update_retry(config, Retry::multiplier, parse_multiplier(text)),
        |config| Some(config.options.retry.get_multiplier().to_string()),
    )
    .with_flag(FAILURES, "X", "The factor by which each delay grows"),
    Row::new(
        "backoff-jitter",
        |config, text| update_retry(config, Retry::jitter, parse_jitter(text)),
        |config| Some(config.options.retry.get_jitter().to_string()),
    ),
    Row::new(
        "handler-timeout",
        |config, text| assign(&mut config.options.timeout, parse_nonzero_duration(text)),
        |config| Some(format_duration(config.options.timeout)),
    )
    .with_flag(FAILURES, "TIME", "The timeout of one request"),
    Row::new(
        "dead-letter",
        |config, text| assign(&mut config.dead_letter, parse_optional(text, parse_name)),
        ListenerConfig::dead_letter_topic,
    )
    .with_flag(FAILURES, "TOPIC", "The topic for records with no attempts left. Created if missing"),
    Row::new(
        "dead-letter-partitions",
        |config, text| assign(&mut config.options.dead_letter_partitions, parse_optional(text, parse_count)),
        |config| config.options.dead_letter_partitions.map(|count| count.to_string()),
    ),
    Row::new(
        "on-exhausted",
        |config, text| assign(&mut config.on_exhausted, parse_choice(text, EXHAUSTED_ACTIONS)),
        |config| config.dead_letter.is_none().then(|| format_choice(config.on_exhausted, EXHAUSTED_ACTIONS)),
    )
    .with_flag(FAILURES, "hold|skip|stop", "What happens after the last attempt if there is no dead-letter topic")
    .with_conflict("dead-letter"),
    Row::new(
        "commit",
        |config, text| assign(&mut config.options.commit, parse_commit_mode(text)),
        |config| Some(format_commit_mode(config.options.commit)),
    ),
    Row::new("inbox", set_inbox, |config| match config.options.storage {
        Storage::Kafka => None,
        Storage::Table(_) | Storage::Invalid(_) => Some(HIDDEN.to_owned()),
    })
    .with_flag(
        MAIN,
        "URL",
        "Store records in this PostgreSQL database first, commit them, and run them from there",
    ),
    Row::new(
        "http",
        |config, text| assign(&mut config.http.url, parse_optional(text, parse_url)),
        |config| config.http.url.as_deref().map(without_secrets),
    )
    .with_flag(MAIN, "URL", "The endpoint that records are POSTed to"),
    // It is also a map. `HttpConfig::list_map_entries` prints its entries, and those of `routes`.
    Row::new("http-header", |config, text| config.http.add_header_line(text), |_| None)
        .with_flag(REQUESTS, "'Name: value'", "A header for every request. May be repeated")
        .with_repetition(Repetition::Separate),
    Row::new(
        "http-ca",
        |config, text| assign(&mut config.http.ca, parse_optional(text, |path| Ok(PathBuf::from(path)))),
        |config| config.http.ca.as_ref().map(|path| path.display().to_string()),
    )
    .with_flag(REQUESTS, "FILE", "A PEM file of certificates to trust for https, instead of the system's"),
    Row::new(
        "content-type",
        |config, text| assign(&mut config.http.content_type, parse_name(text)),
        |config| Some(config.http.content_type.clone()),
    )
    .with_flag(REQUESTS, "TYPE", "The Content-Type of every request"),
    Row::new(
        "route-by",
        |config, text| assign(&mut config.http.route_by, parse_name(text)),
        |config| (!config.http.routes.is_empty()).then(|| config.http.route_by.clone()),
    ),
    Row::new_map("routes"),
    Row::new(
        "unmatched",
        |config, text| assign(&mut config.http.unmatched, parse_choice(text, UNMATCHED_ACTIONS).map(Some)),
        |config| config.http.unmatched.map(|action| format_choice(action, UNMATCHED_ACTIONS)),
    ),
    Row::new_map("kafka"),
];

impl ListenerConfig {
    /// Returns the effective value of `key`, such as `max-attempts`, as `keylane run --check` prints it. It is `None`
    /// for a key that is unknown or unset, or that holds a map.
    pub fn get(&self, key: &str) -> Option<String> {
        (find_setting(LISTENER_SETTINGS, key)?.get)(self)
    }

    /// Sets `key` from `text`, as a settings file does.
    pub fn set(&mut self, key: &str, text: &str) -> Result<(), ConfigError> {
        self.set_value(key, text).map_err(|message| SourceLocation::default().with_key(key).make_error(message))
    }

    /// Like [`set`](Self::set), for a caller that adds the location to the error.
    pub(super) fn set_value(&mut self, key: &str, text: &str) -> ParseResult<()> {
        let setting = find_setting(LISTENER_SETTINGS, key).ok_or("a listener has no such key")?;
        (setting.set)(self, text)
    }

    /// Returns the effective keys and values with secrets hidden, except for the entries of `kafka`.
    pub(super) fn list_effective_values(&self) -> Vec<(String, String)> {
        let mut values = list_values(LISTENER_SETTINGS, self);
        values.extend(self.http.list_map_entries());
        if self.options.is_broadcast && !self.kafka.contains_key(OFFSET_RESET) {
            values.push((format!("kafka.{OFFSET_RESET}"), "latest".to_owned()));
        }
        values
    }

    pub(super) fn get_order(&self) -> Option<Order> {
        match self.options.lane_policy {
            LanePolicy::Order(order) => Some(order),
            LanePolicy::Custom(_) => None,
        }
    }
}

/// Hides secrets, and omits the values of Kafka properties.
impl fmt::Debug for ListenerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut output = f.debug_struct("ListenerConfig");
        output.field("name", &self.name);
        for (key, value) in self.list_effective_values() {
            output.field(&key, &value);
        }
        output.field("kafka", &self.kafka.keys()).finish()
    }
}

fn set_topics(config: &mut ListenerConfig, text: &str) -> ParseResult<()> {
    let topics = parse_list(text);
    if topics.is_empty() {
        return Err("is empty: name a topic".into());
    }
    config.options.subscription = Subscription::Topics(topics);
    Ok(())
}

fn set_pattern(config: &mut ListenerConfig, text: &str) -> ParseResult<()> {
    TopicPattern::new(text).map_err(|error| error.to_string())?;
    config.options.subscription = Subscription::Pattern { pattern: parse_name(text)?, except: Vec::new() };
    Ok(())
}

fn set_group(config: &mut ListenerConfig, text: &str) -> ParseResult<()> {
    config.options.group = Some(parse_name(text)?);
    config.options.is_broadcast = false;
    Ok(())
}

#[cfg(feature = "postgres")]
fn set_inbox(config: &mut ListenerConfig, url: &str) -> ParseResult<()> {
    if url.is_empty() {
        config.options.storage = Storage::Kafka;
    } else {
        config.options = config.options.clone().store_first(url);
    }
    Ok(())
}

#[cfg(not(feature = "postgres"))]
fn set_inbox(_: &mut ListenerConfig, _: &str) -> ParseResult<()> {
    Err("needs keylane's Cargo feature `postgres`".into())
}

fn update_retry<V>(config: &mut ListenerConfig, set: fn(Retry, V) -> Retry, parsed: ParseResult<V>) -> ParseResult<()> {
    config.options.retry = set(config.options.retry, parsed?);
    Ok(())
}

fn parse_member_count(text: &str) -> ParseResult<usize> {
    parse_count::<u8>(text).map(usize::from).map_err(|error| error + " (255 at most)")
}

fn parse_rate(text: &str) -> ParseResult<f64> {
    parse_number(text, "records per second, above 0", |rate| rate > 0.0)
}

pub(super) fn parse_multiplier(text: &str) -> ParseResult<f64> {
    parse_number(text, "a factor from 1, such as 1.5", |factor| factor >= 1.0)
}

fn parse_jitter(text: &str) -> ParseResult<f64> {
    parse_number(text, "a fraction from 0 to 1", |fraction| (0.0..=1.0).contains(&fraction))
}

fn parse_commit_mode(text: &str) -> ParseResult<CommitMode> {
    let mode = match text.strip_suffix("records") {
        Some(count) => parse_count(count.trim()).map(CommitMode::Count),
        None => parse_nonzero_duration(text).map(CommitMode::Interval),
    };
    mode.or_else(|_| parse_choice(text, &[("each-record", CommitMode::EachRecord)])).map_err(|_| {
        format!("expected an interval such as 1s, a count such as `100 records`, or each-record, not `{text}`")
    })
}

fn format_commit_mode(mode: CommitMode) -> String {
    match mode {
        CommitMode::Interval(interval) => format_duration(interval),
        CommitMode::Count(count) => format!("{count} records"),
        CommitMode::EachRecord => "each-record".into(),
    }
}
