//! `keylane dlq show`: each dead letter in full.

use std::io::{self, Write};

use jiff::Timestamp;
use keylane::dlq::{DeadLetter, Origin, Reason};
use serde::Serialize;

use super::selection::{Selection, check_availability};
use crate::common::CommonArgs;
use crate::error::Result;
use crate::output::{Escaped, format_or_dash, print_json};
use crate::record_json::{JsonBytes, JsonHeaders, JsonOutputRecord};

#[derive(clap::Args)]
#[group(id = "show")]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Stop after this many
    #[arg(long, value_name = "N")]
    max_messages: Option<u64>,
    /// Print stack traces too. --json always has them
    #[arg(long)]
    trace: bool,
}

#[derive(Serialize)]
struct JsonDeadLetter<'a, H> {
    #[serde(flatten)]
    record: JsonOutputRecord<'a, H>,
    id: Option<&'a str>,
    origin: &'a Origin,
    error: &'a Reason,
}

pub(super) async fn run(args: Args, common: &CommonArgs) -> Result<()> {
    let (letters, filter) = args.selection.open(common).await?;
    let (mut scan, topic) = (letters.scan(filter.clone()), &args.selection.topic);
    for printed_count in 0..args.max_messages.unwrap_or(u64::MAX) {
        match scan.next().await? {
            Some(letter) if args.selection.json => print_json(&to_json(topic, &letter))?,
            Some(letter) => io::stdout().write_all(&format_text(topic, &letter, args.trace)?)?,
            None => {
                if printed_count == 0 {
                    args.selection.print_empty_notice(&letters);
                }
                return check_availability(&letters, &filter);
            }
        }
    }
    Ok(())
}

fn to_json<'a>(topic: &'a str, letter: &'a DeadLetter) -> impl Serialize {
    let record = JsonOutputRecord {
        topic,
        partition: letter.partition,
        offset: letter.offset,
        timestamp: letter.timestamp_ms,
        key: letter.key.as_deref().map(JsonBytes::from),
        value: letter.value.as_deref().map(JsonBytes::from),
        headers: JsonHeaders(letter.iter_headers()),
    };
    JsonDeadLetter { record, id: letter.id.as_deref(), origin: &letter.origin, error: &letter.reason }
}

fn format_text(topic: &str, letter: &DeadLetter, with_trace: bool) -> io::Result<Vec<u8>> {
    let DeadLetter { partition, offset, origin, reason, .. } = letter;
    let format_time =
        |timestamp_ms: Option<i64>| format_or_dash(timestamp_ms.and_then(|ms| Timestamp::from_millisecond(ms).ok()));
    let format_nullable = |data: Option<&[u8]>| data.map_or("(null)".to_owned(), |data| Escaped(data).to_string());
    let mut text = Vec::new();
    writeln!(text, "{topic} partition {partition} offset {offset}, {}", format_time(Some(letter.timestamp_ms)))?;
    let mut write_field = |name: &str, value: &str| writeln!(text, "  {name:<9} {}", Escaped(value.as_bytes()));
    if let Some(topic) = &origin.topic {
        let (partition, offset) = (format_or_dash(origin.partition), format_or_dash(origin.offset));
        let timestamp_suffix = origin.timestamp.map(|ms| format!(", {}", format_time(Some(ms)))).unwrap_or_default();
        write_field("origin", &format!("{topic} partition {partition} offset {offset}{timestamp_suffix}"))?;
    }
    if let Some(group) = &origin.group {
        write_field("group", group)?;
    }
    if let Some(id) = &letter.id {
        write_field("id", id)?;
    }
    if let Some(attempts) = reason.attempts {
        write_field("attempts", &attempts.to_string())?;
    }
    if reason.message.as_ref() != Some(&reason.cause) {
        write_field("cause", &reason.cause)?;
    }
    if let Some(message) = &reason.message {
        write_field("error", message)?;
    }
    if with_trace && let Some(trace) = &reason.trace {
        for line in trace.lines() {
            write_field("", &line.replace('\t', "    "))?;
        }
    }
    write_field("key", &format_nullable(letter.key.as_deref()))?;
    for (name, value) in letter.iter_headers() {
        write_field("header", &format!("{}: {}", Escaped(name), format_nullable(value)))?;
    }
    write_field("value", &format_nullable(letter.value.as_deref()))?;
    text.push(b'\n');
    Ok(text)
}
