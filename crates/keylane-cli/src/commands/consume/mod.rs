//! `keylane consume`: prints records, with the flags of `kafka-console-consumer.sh`.

mod end_offsets;
mod format;
mod printer;

use std::io::{self, IsTerminal};
use std::time::Duration;

use clap::{ArgGroup, value_parser};
use keylane_client::{
    Client, Consumer, Isolation, OffsetReset, OffsetSpec, Settings, Subscription, TopicMetadata, TopicPartition,
    TopicPattern,
};

use self::end_offsets::EndOffsets;
use self::format::Format;
use self::printer::{Limits, Printer};
use crate::common::CommonArgs;
use crate::error::{Error, Result};
use crate::flag_values::Property;
use crate::interrupt;

/// Each poll is one write, and this makes it large enough to be cheap.
const RECORDS_PER_WRITE: usize = 2000;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("source").required(true)))]
pub(crate) struct Args {
    /// The topic to read
    #[arg(long, value_name = "NAME", group = "source")]
    topic: Option<String>,
    /// Read every topic whose whole name matches this regular expression
    #[arg(long, value_name = "REGEX", group = "source", alias = "whitelist", conflicts_with = "partition")]
    include: Option<String>,
    /// Start at the oldest record, not after the newest. A group with committed offsets resumes from them
    #[arg(long)]
    from_beginning: bool,
    /// Read only this partition
    #[arg(long, value_name = "N", value_parser = value_parser!(i32).range(0..), conflicts_with = "group")]
    partition: Option<i32>,
    /// With --partition, where to start: a number, earliest or latest
    #[arg(long, requires = "partition", conflicts_with = "from_beginning", value_parser = parse_start_position)]
    offset: Option<StartPosition>,
    /// Read as a member of this group, and commit what was printed
    #[arg(long)]
    group: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    max_messages: Option<u64>,
    /// Stop when no record has arrived for this long
    #[arg(long, value_name = "MS")]
    timeout_ms: Option<u64>,
    /// Stop at the end that each partition has now. This implies --from-beginning
    #[arg(short = 'e', long, aliases = ["exit-at-end", "exit"])]
    until_end: bool,
    /// Whether to print records of open and aborted transactions [default: read_committed]
    #[arg(long, value_name = "LEVEL", value_parser = ["read_committed", "read_uncommitted"])]
    isolation_level: Option<String>,
    /// How to print a record: print.timestamp, print.partition, print.offset, print.epoch, print.headers, print.key,
    /// print.value, key.separator, line.separator, headers.separator, null.literal, key.deserializer,
    /// value.deserializer, headers.deserializer. May be repeated
    #[arg(long, visible_alias = "formatter-property", value_name = "NAME=VALUE")]
    property: Vec<Property>,
    /// Print each record as a JSON object, without loss. `produce --json` reads it back
    #[arg(long, conflicts_with_all = ["property", "key_deserializer", "value_deserializer"])]
    json: bool,
    /// The same as --property key.deserializer=
    #[arg(long, value_name = "CLASS")]
    key_deserializer: Option<String>,
    /// The same as --property value.deserializer=
    #[arg(long, value_name = "CLASS")]
    value_deserializer: Option<String>,
    /// Log and skip a record that a deserializer rejects
    #[arg(long)]
    skip_message_on_error: bool,
    #[arg(long, hide = true)]
    formatter: Option<String>,
}

#[derive(Clone, Copy)]
enum StartPosition {
    Reset(OffsetReset),
    Offset(i64),
}

fn parse_start_position(text: &str) -> Result<StartPosition, &'static str> {
    match (text, text.parse()) {
        ("earliest", _) => Ok(StartPosition::Reset(OffsetReset::Earliest)),
        ("latest", _) => Ok(StartPosition::Reset(OffsetReset::Latest)),
        (_, Ok(offset @ 0..)) => Ok(StartPosition::Offset(offset)),
        _ => Err("expected earliest, latest or a number from 0"),
    }
}

impl Args {
    fn build_format(&self) -> Result<Format> {
        if let Some(class) = self.formatter.as_ref().filter(|class| !class.ends_with(".DefaultMessageFormatter")) {
            return Err(Error::usage(format_args!("keylane cannot load {class}; use --property print.*, or --json")));
        }
        let deserializers =
            [("key.deserializer", &self.key_deserializer), ("value.deserializer", &self.value_deserializer)];
        let deserializers = deserializers
            .into_iter()
            .filter_map(|(name, class)| Some(Property { name: name.to_owned(), value: class.clone()? }));
        let properties: Vec<_> = self.property.iter().cloned().chain(deserializers).collect();
        Format::new(&properties, self.json, io::stdout().is_terminal())
    }

    fn load_settings(&self, common: &CommonArgs) -> Result<Settings> {
        let mut defaults = Settings::default();
        defaults.group.enable_auto_commit = true;
        defaults.group.max_poll_records = RECORDS_PER_WRITE;
        defaults.group.auto_offset_reset = if self.until_end { OffsetReset::Earliest } else { OffsetReset::Latest };
        let mut settings = common.load_settings_with_defaults(defaults)?;
        if let Some(level) = &self.isolation_level {
            settings.set("isolation.level", level)?;
        }
        if let Some(group) = &self.group {
            settings.set("group.id", group)?;
        }
        let group = &mut settings.group;
        match self.offset {
            Some(StartPosition::Reset(reset)) => group.auto_offset_reset = reset,
            None if self.from_beginning => group.auto_offset_reset = OffsetReset::Earliest,
            _ => {}
        }
        if self.include.is_some() && group.id.is_empty() {
            // Only a group member discovers new topics.
            group.id = format!("console-consumer-{:08x}", fastrand::u32(..));
            group.enable_auto_commit = false;
        }
        Ok(settings)
    }

    /// Returns the consumer, and all partitions of its topics.
    async fn create_consumer(&self, client: &Client) -> Result<(Consumer, Vec<TopicPartition>)> {
        let Some(name) = &self.topic else {
            let pattern = self.include.clone().unwrap_or_default();
            let regex = TopicPattern::new(&pattern)?;
            let mut topics = client.list_topics().await?;
            topics.retain(|topic| !topic.is_internal && regex.matches(&topic.name));
            if topics.is_empty() {
                if self.until_end {
                    return Err(Error::failed(format_args!(
                        "no topic matches {pattern:?}; see `keylane topics --list`"
                    )));
                }
                tracing::warn!("no topic matches {pattern:?} yet; waiting for one");
            }
            let consumer = Consumer::subscribe(client, Subscription::Pattern { pattern, except: Vec::new() })?;
            return Ok((consumer, topics.iter().flat_map(TopicMetadata::topic_partitions).collect()));
        };
        let topic = client.describe_topic(name).await?;
        let consumer = match self.partition {
            Some(index) => {
                let partition = TopicPartition::new(topic.name.clone(), topic.partition(index)?.index);
                match self.offset {
                    Some(StartPosition::Offset(offset)) => {
                        check_offset(client, &partition, offset).await?;
                        Consumer::assign_at(client, [(partition, offset)])
                    }
                    _ => Consumer::assign(client, &[partition]).await?,
                }
            }
            None if client.settings().group.id.is_empty() => {
                Consumer::assign(client, &topic.topic_partitions()).await?
            }
            None => Consumer::subscribe(client, Subscription::Topics(vec![name.clone()]))?,
        };
        Ok((consumer, topic.topic_partitions()))
    }
}

/// Rejects an `--offset` beyond the end of the log, which `auto.offset.reset` would otherwise replace.
async fn check_offset(client: &Client, partition: &TopicPartition, offset: i64) -> Result<()> {
    let get_offset = async |spec| {
        let partitions = std::slice::from_ref(partition);
        client.list_offsets_with_isolation(partitions, spec, Isolation::ReadUncommitted).await.remove(0).1
    };
    let end = get_offset(OffsetSpec::Latest).await?;
    if offset <= end {
        return Ok(());
    }
    let start = get_offset(OffsetSpec::Earliest).await?;
    Err(Error::failed(format_args!("--offset {offset} is outside the log range {start}..={end} of {partition}")))
}

pub(crate) async fn run(args: Args, common: &CommonArgs) -> Result<()> {
    let format = args.build_format()?;
    let client = Client::connect(args.load_settings(common)?).await?;
    let (consumer, partitions) = args.create_consumer(&client).await?;
    // With nothing to commit, a signal may simply end the process.
    let stop = if client.settings().group.id.is_empty() { Default::default() } else { interrupt::watch_signals()? };
    let limits = Limits {
        max_record_count: args.max_messages,
        idle_timeout: args.timeout_ms.map(Duration::from_millis),
        until_end: args.until_end.then(|| EndOffsets::new(partitions)),
        skip_errors: args.skip_message_on_error,
    };
    Printer::new(client, consumer, format, limits).run(&stop).await
}
