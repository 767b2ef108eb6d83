//! The flags of `groups --reset-offsets`.

use std::path::PathBuf;

use clap::ArgGroup;

use crate::error::{Error, Result};
use crate::flag_values::{parse_age_ms, parse_datetime_ms};

#[derive(clap::Args, Default, PartialEq)]
#[group(id = "reset")]
#[command(next_help_heading = "With --reset-offsets", group(ArgGroup::new("mode")), group(ArgGroup::new("scope")))]
pub(in crate::commands::groups) struct Args {
    /// A topic, or some of its partitions as orders:0,1. May be repeated
    #[arg(long, value_name = "TOPIC[:PARTITIONS]", group = "scope")]
    pub(super) topic: Vec<String>,
    /// Every partition that the group has an offset for
    #[arg(long, group = "scope")]
    pub(super) all_topics: bool,
    /// To the oldest record
    #[arg(long, group = "mode", requires = "scope")]
    pub(super) to_earliest: bool,
    /// Past the newest record
    #[arg(long, group = "mode", requires = "scope")]
    to_latest: bool,
    /// To the committed offsets, so that work finished above them runs again
    #[arg(long, group = "mode", requires = "scope")]
    pub(super) to_current: bool,
    /// To this offset
    #[arg(long, value_name = "OFFSET", group = "mode", requires = "scope")]
    pub(super) to_offset: Option<i64>,
    /// Forward by this many records, or back if negative
    #[arg(long, value_name = "N", group = "mode", requires = "scope", allow_negative_numbers = true)]
    pub(super) shift_by: Option<i64>,
    /// To a time such as 2026-05-01T12:00:00.000, in UTC unless it names a zone
    #[arg(long, value_name = "TIME", group = "mode", requires = "scope", value_parser = parse_datetime_ms)]
    pub(super) to_datetime: Option<i64>,
    /// To this long ago, such as PT1H30M or 2d
    #[arg(long, value_name = "DURATION", group = "mode", requires = "scope", value_parser = parse_age_ms)]
    pub(super) by_duration: Option<i64>,
    /// To the offsets in a file that --export wrote
    #[arg(long, value_name = "FILE", group = "mode", conflicts_with = "scope")]
    pub(super) from_file: Option<PathBuf>,
    /// With --to-datetime or --by-duration, also drop the unfinished records from before that time
    #[arg(long)]
    pub(super) force: bool,
    /// Only show the new offsets, as by default
    #[arg(long, conflicts_with = "execute")]
    pub(super) dry_run: bool,
    /// Commit the new offsets
    #[arg(long)]
    pub(super) execute: bool,
    /// Print the new offsets as CSV: topic,partition,offset, after the group if there are several
    #[arg(long, conflicts_with = "json")]
    pub(super) export: bool,
}

impl Args {
    /// Kafka once deleted a single topic's offsets for `--delete --topic`, so that must not delete the whole group.
    pub(in crate::commands::groups) fn validate(&self, is_reset: bool) -> Result<()> {
        if is_reset || *self == Self::default() {
            return Ok(());
        }
        Err(Error::usage("--topic, --dry-run, --execute, --force and the --to-* flags go only with --reset-offsets"))
    }
}
