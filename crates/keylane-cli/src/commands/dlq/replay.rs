//! `keylane dlq replay`: prints the plan, asks for confirmation on a terminal, and then runs it.

use std::io::{self, IsTerminal};
use std::num::NonZeroU32;
use std::sync::atomic::{AtomicU64, Ordering};

use keylane::dlq::{DeadLetters, Filter, Replay, ReplayError, ReplayOptions, Route};
use tokio_util::sync::CancellationToken;

use super::selection::{Selection, check_availability};
use crate::common::CommonArgs;
use crate::error::{Error, Result};
use crate::output::{Escaped, Row, format_or_dash, print_notice, print_rows};
use crate::{interrupt, progress};

#[derive(clap::Args)]
#[group(id = "replay")]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Only show what would be sent
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation on a terminal
    #[arg(long)]
    yes: bool,
    /// Send to this topic, not to the origin
    #[arg(long, value_name = "TOPIC", aliases = ["to-topic", "target"])]
    to: Option<String>,
    /// Mark the records for this group, not for the one that failed them
    #[arg(long, value_name = "GROUP", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    for_group: Option<String>,
    /// The rate limit in records per second
    #[arg(long, value_name = "N", default_value_t = ReplayOptions::default().rate)]
    rate: NonZeroU32,
    /// Write to a compacted topic too, where an old value overwrites a newer one
    #[arg(long)]
    force: bool,
    /// Also send those that an earlier replay sent
    #[arg(long)]
    again: bool,
    /// Replay although other groups would receive the records again, or the replay history is incomplete
    #[arg(long)]
    allow_duplicates: bool,
}

impl Row for Route {
    const HEADINGS: &'static [&'static str] = &["COUNT", "TO-TOPIC", "FOR-GROUP"];

    fn format_cells(&self) -> Vec<String> {
        vec![self.count.to_string(), self.topic.clone(), format_or_dash(self.group.as_ref())]
    }
}

impl From<ReplayError> for Error {
    fn from(error: ReplayError) -> Self {
        let hint = match error {
            ReplayError::Client(error) => return error.into(),
            ReplayError::Compacted { .. } => "send them elsewhere with --to, or add --force",
            ReplayError::IntoItself { .. } => "name another topic with --to",
            ReplayError::Duplicates(_) => "send them elsewhere with --to, or add --allow-duplicates",
            _ => "running it again sends only the rest",
        };
        Self::failed(format_args!("{}; {hint}", Escaped(error.to_string().as_bytes())))
    }
}

pub(super) async fn run(args: Args, common: &CommonArgs) -> Result<()> {
    let stop = interrupt::watch_signals()?;
    let prepared = stop.run_until_cancelled(prepare_replay(&args, common)).await;
    let (letters, filter, replay) =
        prepared.unwrap_or_else(|| Err(Error::failed("interrupted"))).map_err(add_nothing_sent)?;
    let without_origin = replay.without_origin;
    if args.dry_run {
        print_notice("This was a dry run: nothing was sent.");
    } else {
        send_records(replay, &stop).await?;
    }
    check_availability(&letters, &filter)?;
    if without_origin > 0 {
        return Err(Error::failed(format_args!(
            "{without_origin} record(s) name no origin; send them somewhere with --to"
        )));
    }
    Ok(())
}

async fn prepare_replay(args: &Args, common: &CommonArgs) -> Result<(DeadLetters, Filter, Replay)> {
    let (letters, filter) = args.selection.open(common).await?;
    let options = ReplayOptions {
        filter: filter.clone(),
        target: args.to.clone(),
        for_group: args.for_group.clone(),
        rate: args.rate,
        force: args.force,
        again: args.again,
        allow_duplicates: args.allow_duplicates,
    };
    let bar = progress::create_bar(letters.get_offset_count());
    let mut replay = Replay::plan(&letters, options, move |scanned_count| bar.set_position(scanned_count)).await?;

    // A closed pipe must not turn a replay that never ran into a success.
    match print_rows(&replay.routes, args.selection.json) {
        Ok(()) | Err(Error::ClosedPipe) => {}
        Err(error) => return Err(error),
    }
    if replay.sent_before > 0 {
        print_notice(format_args!(
            "Skipped {} that an earlier replay sent; --again includes them.",
            replay.sent_before
        ));
    } else if replay.count() + replay.without_origin == 0 {
        args.selection.print_empty_notice(&letters);
    }
    for group in &replay.inactive_groups {
        let group = Escaped(group.as_bytes());
        print_notice(format_args!("Group {group} does not seem to be running. If it was renamed, use --for-group."));
    }
    for topic in &replay.missing_topics {
        let topic = Escaped(topic.as_bytes());
        print_notice(format_args!("Topic {topic} does not exist. Create it, or use --origin {topic} --to TOPIC."));
    }
    let is_interactive = !args.yes && io::stdin().is_terminal() && io::stderr().is_terminal();
    if args.dry_run || is_interactive || args.allow_duplicates {
        for risk in &replay.risks {
            print_notice(format_args!("warning: {}", Escaped(risk.to_string().as_bytes())));
        }
    }
    if is_interactive && !args.dry_run && replay.count() > 0 {
        print_notice(format_args!("Replay {} record(s)? [y/N]", replay.count()));
        if !read_confirmation().await? {
            return Err(Error::failed("the replay was not confirmed"));
        }
        replay.accept_risks();
    }
    Ok((letters, filter, replay))
}

async fn read_confirmation() -> Result<bool> {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    // The runtime's shutdown would wait for a blocking task, so Ctrl-C could not exit the process.
    std::thread::spawn(move || sender.send(io::stdin().lines().next()));
    let line = receiver.await.map_err(Error::failed)?.transpose()?.unwrap_or_default();
    Ok(matches!(line.trim().to_lowercase().as_str(), "y" | "yes"))
}

async fn send_records(replay: Replay, stop: &CancellationToken) -> Result<()> {
    let planned_count = replay.count();
    let (bar, confirmed_count) = (progress::create_bar(planned_count), AtomicU64::new(0));
    let sending = replay.run(stop.cancelled(), |count| {
        confirmed_count.store(count, Ordering::Relaxed);
        bar.set_position(count);
    });
    // A second signal exits the process immediately, so the count is printed at the first.
    let report_signal = async {
        stop.cancelled().await;
        let confirmed_count = confirmed_count.load(Ordering::Relaxed);
        print_notice(format_args!(
            "Stopping. {confirmed_count} are confirmed so far; waiting for the writes in flight."
        ));
        std::future::pending().await
    };
    let result = tokio::select! {
        biased;
        result = sending => result,
        result = report_signal => result,
    };
    drop(bar);
    match result {
        Ok(sent_count) if sent_count < planned_count && stop.is_cancelled() => {
            Err(Error::failed(format_args!("stopped after {sent_count} of {planned_count}; run it again to resume")))
        }
        Ok(sent_count) if sent_count < planned_count => Err(Error::failed(format_args!(
            "replayed {sent_count} of {planned_count}; the others were deleted from the dead-letter topic meanwhile"
        ))),
        Ok(sent_count) => {
            print_notice(format_args!("Replayed {sent_count}."));
            Ok(())
        }
        Err(ReplayError::Incomplete(mut report)) => {
            // The error line has room for only a few.
            if report.rejections.len() + report.unavailable.len() > 1 {
                for rejection in report.rejections.drain(..) {
                    print_notice(rejection);
                }
                for error in report.unavailable.drain(..) {
                    print_notice(error);
                }
            }
            Err(ReplayError::Incomplete(report).into())
        }
        Err(error) => Err(add_nothing_sent(error.into())),
    }
}

fn add_nothing_sent(error: Error) -> Error {
    match error {
        Error::Failed(message) => Error::failed(format_args!("{message} (replayed 0)")),
        error => error,
    }
}
