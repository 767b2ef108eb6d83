//! The `keylane` binary: parses the command line, runs one command, and turns its result into an exit code.

// Its event macros never block.
extern crate keylane_log as tracing;

mod commands;
mod common;
mod error;
mod flag_values;
mod http_client;
mod interrupt;
mod logging;
mod observability;
mod output;
mod progress;
mod record_json;
mod stderr;
mod text_input;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::Level;

use crate::common::CommonArgs;
use crate::error::{Error, Result};

/// Runs a handler on thousands of Kafka keys at once, each key in order.
#[derive(Parser)]
#[command(name = "keylane", version, after_help = "New here? `keylane demo` needs no Kafka.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: CommonArgs,
}

#[derive(Subcommand)]
enum Command {
    /// Run a demonstration on an embedded broker, or on your cluster with --bootstrap-server
    Demo(commands::demo::Args),
    /// Consume a topic into an HTTP endpoint: concurrently across keys and in order per key, with retries and dead letters
    Run(Box<commands::run::Args>),
    /// Create, list, describe, alter and delete topics
    Topics(commands::topics::Args),
    /// Write each line of stdin to a topic
    Produce(commands::produce::Args),
    /// Print a topic's records
    Consume(commands::consume::Args),
    /// List, describe, reset and delete consumer groups
    Groups(commands::groups::Args),
    /// List, show and replay dead letters
    Dlq(commands::dlq::Args),
    /// Show what a running app is stuck on, and why
    Status(commands::status::Args),
    /// Count and list the rows of a store-first inbox, and retry failed ones
    Inbox(commands::inbox::Args),
    /// Run an in-memory Kafka broker, for development only
    Broker(commands::broker::Args),
    /// Print a script that completes keylane's commands and flags in a shell
    Completions(commands::completions::Args),
}

impl Command {
    /// A long-running command logs its progress, and a tool logs only problems.
    fn get_default_log_level(&self) -> Level {
        match self {
            Self::Run(_) | Self::Broker(_) => Level::INFO,
            // The demo's failures are intentional, and their warnings would hide its output.
            Self::Demo(_) => Level::ERROR,
            _ => Level::WARN,
        }
    }

    async fn run(self, common: &CommonArgs) -> Result<()> {
        match self {
            Self::Topics(args) => commands::topics::run(args, common).await,
            Self::Produce(args) => commands::produce::run(args, common).await,
            Self::Consume(args) => commands::consume::run(args, common).await,
            Self::Dlq(args) => commands::dlq::run(args, common).await,
            Self::Inbox(args) => commands::inbox::run(args).await,
            Self::Groups(args) => commands::groups::run(args, common).await,
            Self::Demo(args) => commands::demo::run(args, common).await,
            Self::Status(args) => commands::status::run(args).await,
            Self::Run(args) => commands::run::run(*args, common).await,
            Self::Broker(args) => commands::broker::run(args).await,
            Self::Completions(args) => commands::completions::run(args, Cli::command()),
        }
    }
}

fn main() -> ExitCode {
    let exit_code = match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => report_error(error),
    };
    keylane_log::flush_blocking();
    exit_code
}

/// Prints `error` as one line, and returns its exit code.
fn report_error(error: Error) -> ExitCode {
    let (code, message) = match error {
        Error::ClosedPipe => return ExitCode::SUCCESS,
        Error::Failed(message) => (1, message),
        Error::Usage(message) => (2, message),
        Error::Unfinished(message) => (3, message),
    };
    let line = message.split_whitespace().collect::<Vec<_>>().join(" ");
    // A full log queue would drop the line.
    keylane_log::flush_blocking();
    if logging::is_json() {
        tracing::error!("{line}");
    } else {
        stderr::enqueue_stderr_line(format!("error: {line}\n").into_bytes());
    }
    ExitCode::from(code)
}

fn run() -> Result<()> {
    let Cli { command, common } = Cli::try_parse().map_err(|error| Error::from_clap(error, &Cli::command()))?;
    common.validate()?;
    logging::init_logging(common.get_log_level().unwrap_or(command.get_default_log_level()), common.log_format)?;
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command.run(&common));
    // A thread that is blocked on stdin or on a DNS lookup must not delay the exit.
    runtime.shutdown_background();
    result
}
