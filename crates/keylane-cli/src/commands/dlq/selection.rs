//! The flags that select dead letters, which all `keylane dlq` actions share.

use keylane::dlq::{DeadLetters, Filter};

use crate::common::CommonArgs;
use crate::error::{Error, Result};
use crate::flag_values::parse_time_ms;
use crate::output::print_notice;

/// The flags that all three actions take.
#[derive(clap::Args)]
pub(super) struct Selection {
    /// The dead-letter topic
    #[arg(long, value_name = "NAME")]
    pub(super) topic: String,
    /// Only records with this key
    #[arg(long)]
    key: Option<String>,
    /// Only those whose cause or error message contains this, ignoring case
    #[arg(long, value_name = "TEXT")]
    cause: Option<String>,
    /// Only those that came from this topic
    #[arg(long, value_name = "TOPIC")]
    origin: Option<String>,
    /// Only those that this group failed
    #[arg(long)]
    group: Option<String>,
    /// Only those from this time on: 2026-05-01T12:00 (UTC), or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = parse_time_ms)]
    since: Option<i64>,
    /// Only those before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time_ms)]
    until: Option<i64>,
    /// Only this partition of the dead-letter topic
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Only the record at this offset
    #[arg(long, value_name = "N", requires = "partition")]
    offset: Option<i64>,
    /// Print one JSON object per line
    #[arg(long)]
    pub(super) json: bool,
}

impl Selection {
    pub(super) async fn open(&self, common: &CommonArgs) -> Result<(DeadLetters, Filter)> {
        let filter = Filter {
            key: self.key.clone(),
            cause: self.cause.clone(),
            exact_cause: None,
            topic: self.origin.clone(),
            group: self.group.clone(),
            since_ms: self.since,
            until_ms: self.until,
            partition: self.partition,
            offset: self.offset,
        };
        let letters = DeadLetters::open(&common.connect().await?, &self.topic).await?;
        if let Some(overflow_topic) = letters.find_overflow_topic().await? {
            print_notice(format_args!(
                "Dead letters that {} rejected are not included; use --topic {overflow_topic} for them.",
                self.topic
            ));
        }
        Ok((letters, filter))
    }

    pub(super) fn print_empty_notice(&self, letters: &DeadLetters) {
        let reason = if letters.get_offset_count() == 0 { "is empty" } else { "has no dead letter that matches" };
        print_notice(format_args!("{} {reason}.", self.topic));
    }
}

/// Fails if a scan with `filter` has skipped partitions, and names them.
pub(super) fn check_availability(letters: &DeadLetters, filter: &Filter) -> Result<()> {
    let errors: Vec<_> = letters.list_unavailable_partitions(filter).iter().map(ToString::to_string).collect();
    if errors.is_empty() {
        return Ok(());
    }
    Err(Error::failed(format_args!("skipped {} unavailable partition(s): {}", errors.len(), errors.join("; "))))
}
