//! Applies `spring.kafka.listener.*`, `spring.kafka.retry.*` and the shutdown keys, as a `@KafkaListener` would.

use std::time::Duration;

use keylane_core::Retry;

use super::properties::{Properties, parse_entry};
use crate::config::error::{ConfigError, Note, NoteKind};
use crate::config::listener::ListenerConfig;
use crate::config::listener_settings::parse_multiplier;
use crate::config::resolved::Config;
use crate::config::value;
use crate::listener::CommitMode;
use crate::stop::Drain;

const DEFAULT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(30);
/// Spring Kafka's default error handler delivers a record this many times, without a backoff.
const DEFAULT_MAX_ATTEMPTS: u32 = 10;
const DEFAULT_ACK_TIME: Duration = Duration::from_secs(5);
const RETRY_TOPIC_ATTEMPTS: u32 = 3;
const RETRY_TOPIC_DELAY: Duration = Duration::from_secs(1);
const RETRY_TOPIC_MAX_DELAY: Duration = Duration::from_secs(30);

pub(super) fn apply_shutdown(config: &mut Config, properties: &Properties) -> Result<(), ConfigError> {
    let timeout = properties.get("spring.lifecycle.timeout-per-shutdown-phase", value::parse_spring_duration)?;
    config.shutdown_timeout = timeout.unwrap_or(DEFAULT_SHUTDOWN_TIMEOUT);
    let is_immediate = properties.get("spring.kafka.listener.immediate-stop", value::parse_boolean)?.unwrap_or(false);
    config.drain = if is_immediate { Drain::Running } else { Drain::Fetched };
    Ok(())
}

pub(super) fn apply_listener(
    listener: &mut ListenerConfig,
    properties: &Properties,
    notes: &mut Vec<Note>,
) -> Result<(), ConfigError> {
    properties.get("spring.kafka.listener.concurrency", |text| listener.set_value("members", text))?;
    listener.options.commit = parse_ack_mode(properties, "spring.kafka.listener", notes)?.unwrap_or_default();
    if let Some(entry) = properties.get_entry("spring.kafka.listener.type")?
        && parse_entry(&entry, |text| value::parse_choice(text, &[("single", false), ("batch", true)]))?
    {
        notes.push(entry.location.make_note(NoteKind::Difference, BATCH_NOTE));
    }
    listener.options.retry = Retry::attempts(DEFAULT_MAX_ATTEMPTS).backoff(Duration::ZERO).multiplier(1.0);
    apply_retry_topic(listener, properties, notes)
}

pub(super) const BATCH_NOTE: &str =
    "the handler chooses batches, with `batch(..)`; `keylane run` posts one record at a time";

#[derive(Clone, Copy)]
enum AckMode {
    Record,
    Batch,
    Time,
    Count,
    Manual,
    ManualImmediate,
}

const ACK_MODES: &[(&str, AckMode)] = &[
    ("record", AckMode::Record),
    ("batch", AckMode::Batch),
    ("time", AckMode::Time),
    ("count", AckMode::Count),
    ("count_time", AckMode::Count),
    ("manual", AckMode::Manual),
    ("manual_immediate", AckMode::ManualImmediate),
];

pub(super) fn parse_ack_mode(
    properties: &Properties,
    prefix: &str,
    notes: &mut Vec<Note>,
) -> Result<Option<CommitMode>, ConfigError> {
    let Some(entry) = properties.get_entry(&format!("{prefix}.ack-mode"))? else { return Ok(None) };
    let mode = parse_entry(&entry, |text| value::parse_choice(text, ACK_MODES))?;
    if matches!(mode, AckMode::Manual | AckMode::ManualImmediate) {
        let text = "the acknowledgement is the handler's success, a 2xx response, or the `Ack` of `manual(..)`, and covers that record alone";
        notes.push(entry.location.make_note(NoteKind::Difference, text));
    }
    Ok(match mode {
        AckMode::Batch | AckMode::Manual => None,
        AckMode::Record | AckMode::ManualImmediate => Some(CommitMode::EachRecord),
        AckMode::Time => Some(CommitMode::Interval(
            properties.get(&format!("{prefix}.ack-time"), value::parse_spring_duration)?.unwrap_or(DEFAULT_ACK_TIME),
        )),
        AckMode::Count => {
            Some(CommitMode::Count(properties.get(&format!("{prefix}.ack-count"), value::parse_count)?.unwrap_or(1)))
        }
    })
}

fn apply_retry_topic(
    listener: &mut ListenerConfig,
    properties: &Properties,
    notes: &mut Vec<Note>,
) -> Result<(), ConfigError> {
    const PREFIX: &str = "spring.kafka.retry.topic";
    let Some(enabled) = properties.get_entry(&format!("{PREFIX}.enabled"))? else { return Ok(()) };
    if !parse_entry(&enabled, value::parse_boolean)? {
        return Ok(());
    }
    let max_attempts = properties.get(&format!("{PREFIX}.attempts"), value::parse_count)?;
    let mut retry = Retry::attempts(max_attempts.unwrap_or(RETRY_TOPIC_ATTEMPTS))
        .backoff(RETRY_TOPIC_DELAY)
        .backoff_max(RETRY_TOPIC_MAX_DELAY)
        .multiplier(1.0);
    // Spring Boot 3.4 moved these keys below `backoff`.
    for prefix in [PREFIX.to_owned(), format!("{PREFIX}.backoff")] {
        let get_duration = |key: &str| properties.get(&format!("{prefix}.{key}"), value::parse_spring_duration);
        if let Some(delay) = get_duration("delay")? {
            retry = retry.backoff(delay);
        }
        if let Some(max_delay) = get_duration("max-delay")?.filter(|delay| !delay.is_zero()) {
            retry = retry.backoff_max(max_delay);
        }
        if let Some(multiplier) = properties.get(&format!("{prefix}.multiplier"), parse_multiplier)? {
            retry = retry.multiplier(multiplier);
        }
    }
    listener.options.retry = retry;
    listener.dead_letter = Some("{topic}-dlt".into());
    let text = "records are retried in place, which keeps their order; no -retry topics are written or read, so let Spring empty them first";
    notes.push(enabled.location.make_note(NoteKind::Difference, text));
    Ok(())
}
