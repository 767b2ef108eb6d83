//! The error of a command. Its variant determines the exit code.

use std::fmt::Display;
use std::io;

use clap::error::ErrorKind as ClapKind;
use keylane_client::ErrorKind;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug)]
pub(crate) enum Error {
    /// The operation failed. The exit code is 1.
    Failed(String),
    /// The flags or settings are invalid. The exit code is 2.
    Usage(String),
    /// A shutdown cancelled a running call, or could not commit. The exit code is 3.
    Unfinished(String),
    /// The reader of stdout closed it, as `head` does. The exit code is 0.
    ClosedPipe,
}

impl Error {
    pub(crate) fn failed(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    pub(crate) fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    /// Returns the error of a command that failed only on the partitions of `errors`. `outcome` completes the sentence
    /// "N partition(s) were …".
    pub(crate) fn for_partitions(outcome: &str, errors: &[keylane_client::Error]) -> Self {
        let causes: Vec<_> = errors.iter().map(ToString::to_string).collect();
        Self::failed(format_args!("{} partition(s) were {outcome}: {}", errors.len(), causes.join("; ")))
    }

    /// Converts clap's message to one line. For `--help`, it prints the help and exits the process.
    pub(crate) fn from_clap(error: clap::Error, command: &clap::Command) -> Self {
        if !error.use_stderr() || error.kind() == ClapKind::DisplayHelpOnMissingArgumentOrSubcommand {
            error.exit();
        }
        let text = error.to_string();
        let paragraphs = text.trim_start_matches("error: ").split("\n\n");
        let causes: Vec<&str> =
            paragraphs.filter(|text| !text.starts_with("Usage:") && !text.starts_with("For more")).collect();
        let name = std::env::args_os().skip(1).find_map(|argument| command.find_subcommand(argument));
        let name = name.map(|subcommand| format!(" {}", subcommand.get_name())).unwrap_or_default();
        Self::usage(format_args!("{}; see `keylane{name} --help`", causes.join("; ").replace("tip: ", "")))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::BrokenPipe { Self::ClosedPipe } else { Self::failed(error) }
    }
}

impl From<keylane_client::Error> for Error {
    fn from(error: keylane_client::Error) -> Self {
        if error.kind() == ErrorKind::Settings { Self::usage(error) } else { Self::failed(error) }
    }
}

impl From<keylane::Error> for Error {
    fn from(error: keylane::Error) -> Self {
        if error.is_settings() { Self::usage(error) } else { Self::failed(error) }
    }
}

impl From<keylane::config::ConfigError> for Error {
    fn from(error: keylane::config::ConfigError) -> Self {
        Self::usage(error)
    }
}
