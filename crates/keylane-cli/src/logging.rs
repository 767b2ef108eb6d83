//! Installs the `tracing` subscriber, which writes to stderr.

use std::io::{self, IsTerminal};
use std::sync::OnceLock;

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::error::{Error, Result};
use crate::stderr::QueuedStderr;

/// Filters by module, such as `info,keylane_client=trace`. It overrides the level.
const FILTER_VARIABLE: &str = "KEYLANE_LOG";

static FORMAT: OnceLock<LogFormat> = OnceLock::new();

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Whether logging has been initialized with the JSON format.
pub(crate) fn is_json() -> bool {
    FORMAT.get() == Some(&LogFormat::Json)
}

/// `level` applies to keylane's own crates. Other libraries log only warnings and errors.
pub(crate) fn init_logging(level: Level, format: LogFormat) -> Result<()> {
    let filter = match std::env::var(FILTER_VARIABLE) {
        Ok(text) if !text.is_empty() => text.parse().map_err(|error| {
            Error::usage(format_args!("{FILTER_VARIABLE}: {error}; write it as `debug` or `info,keylane_client=trace`"))
        })?,
        _ => Targets::new().with_default(level.min(Level::WARN)).with_target("keylane", level),
    };
    let has_color = io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let layer = tracing_subscriber::fmt::layer().with_writer(|| QueuedStderr).log_internal_errors(false);
    let layer = match FORMAT.get_or_init(|| format) {
        LogFormat::Text => layer.with_ansi(has_color).with_target(false).boxed(),
        LogFormat::Json => layer.json().flatten_event(true).with_span_list(false).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
    Ok(())
}
