//! `keylane inbox`: counts and lists store-first's rows, and retries failed ones.

use clap::{Subcommand, ValueEnum};
use jiff::Timestamp;
use keylane::inbox::{RowCounts, RowFilter, RowStatus, RowSummary, Rows};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::output::{Escaped, Row, format_or_dash, print_line, print_notice, print_rows};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Count the rows by group, topic and status
    Count(ListingArgs),
    /// List rows with their attempts and last error
    List {
        #[command(flatten)]
        listing: ListingArgs,
        /// Only rows with this status
        #[arg(long)]
        status: Option<Status>,
        /// The maximum number of rows to print
        #[arg(long, value_name = "N", default_value_t = 100)]
        limit: u32,
    },
    /// Run a group's failed rows again
    ///
    /// A held row is retried immediately and keeps its position. A row that was dead-lettered or skipped moves to the
    /// end of its partition, so it runs after later records of its key.
    #[command(mut_arg("group", |group| group.required(true)))]
    Retry(Selection),
}

#[derive(Clone, Copy, ValueEnum)]
enum Status {
    Received,
    Done,
    Failed,
}

#[derive(clap::Args)]
struct Selection {
    /// The database: postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, value_name = "URL", env = "KEYLANE_INBOX", hide_env_values = true)]
    inbox: String,
    /// Only this consumer group
    #[arg(long)]
    group: Option<String>,
    /// Only this topic
    #[arg(long, value_name = "NAME")]
    topic: Option<String>,
    /// Only this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Only the record at this offset
    #[arg(long, value_name = "N", requires = "partition")]
    offset: Option<i64>,
}

#[derive(clap::Args)]
struct ListingArgs {
    #[command(flatten)]
    selection: Selection,
    /// Print one JSON object per line
    #[arg(long)]
    json: bool,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    match args.action {
        Action::Count(listing) => {
            let (rows, filter) = listing.selection.open().await?;
            listing.print(rows.count(&filter).await?.into_iter().map(CountsRow::from).collect())
        }
        Action::List { listing, status, limit } => {
            let (rows, mut filter) = listing.selection.open().await?;
            filter.status = status.map(RowStatus::from);
            let summaries = rows.list(&filter, limit.saturating_add(1)).await?;
            if summaries.len() > limit as usize {
                print_notice(format_args!("showing the first {limit} rows; raise --limit for more"));
            }
            listing.print(summaries.into_iter().take(limit as usize).map(SummaryRow::from).collect())
        }
        Action::Retry(selection) => {
            let (rows, filter) = selection.open().await?;
            match rows.retry(&filter).await? {
                0 => Err(Error::failed("no failed row matches; see `keylane inbox list --status failed`")),
                1 => print_line("1 row will run again"),
                count => print_line(format_args!("{count} rows will run again")),
            }
        }
    }
}

impl Selection {
    async fn open(&self) -> Result<(Rows, RowFilter)> {
        let mut filter = RowFilter::default();
        filter.group.clone_from(&self.group);
        filter.topic.clone_from(&self.topic);
        filter.partition = self.partition;
        filter.offset = self.offset;
        Ok((Rows::connect(&self.inbox).await?, filter))
    }
}

impl ListingArgs {
    fn print(&self, rows: Vec<impl Row>) -> Result<()> {
        if rows.is_empty() {
            print_notice("no row matches");
        }
        print_rows(&rows, self.json)
    }
}

impl From<Status> for RowStatus {
    fn from(status: Status) -> Self {
        match status {
            Status::Received => Self::Received,
            Status::Done => Self::Done,
            Status::Failed => Self::Failed,
        }
    }
}

#[derive(Serialize)]
struct CountsRow {
    group: String,
    topic: String,
    received: i64,
    done: i64,
    failed: i64,
}

impl From<RowCounts> for CountsRow {
    fn from(RowCounts { group, topic, received, done, failed, .. }: RowCounts) -> Self {
        Self { group, topic, received, done, failed }
    }
}

impl Row for CountsRow {
    const HEADINGS: &'static [&'static str] = &["GROUP", "TOPIC", "RECEIVED", "DONE", "FAILED"];

    fn format_cells(&self) -> Vec<String> {
        let counts = [self.received, self.done, self.failed].map(|count| count.to_string());
        [self.group.clone(), self.topic.clone()].into_iter().chain(counts).collect()
    }
}

#[derive(Serialize)]
struct SummaryRow {
    group: String,
    topic: String,
    partition: i32,
    offset: i64,
    key: Option<String>,
    status: &'static str,
    held: bool,
    attempts: i64,
    received: Option<String>,
    last_error: Option<String>,
}

impl From<RowSummary> for SummaryRow {
    fn from(row: RowSummary) -> Self {
        Self {
            group: row.group,
            topic: row.topic,
            partition: row.partition,
            offset: row.offset,
            key: row.key.map(|key| Escaped(&key).to_string()),
            status: row.status.as_str(),
            held: row.is_held,
            attempts: row.attempts,
            received: Timestamp::from_second(row.received_ms / 1000).ok().map(|time| time.to_string()),
            last_error: row.last_error,
        }
    }
}

impl Row for SummaryRow {
    const HEADINGS: &'static [&'static str] =
        &["GROUP", "TOPIC", "PARTITION", "OFFSET", "KEY", "STATUS", "ATTEMPTS", "RECEIVED", "LAST ERROR"];

    fn format_cells(&self) -> Vec<String> {
        vec![
            self.group.clone(),
            self.topic.clone(),
            self.partition.to_string(),
            self.offset.to_string(),
            format_or_dash(self.key.as_ref()),
            format!("{}{}", self.status, if self.held { ", held" } else { "" }),
            self.attempts.to_string(),
            format_or_dash(self.received.as_ref()),
            format_or_dash(self.last_error.as_ref()),
        ]
    }
}
