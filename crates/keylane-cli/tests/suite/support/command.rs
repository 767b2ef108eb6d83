//! Runs the binary as a child process.

use std::io::{Seek, Write};
use std::process::Stdio;

use keylane_test_support::WAIT_TIMEOUT;
use tokio::process::Command;

/// Returns a command that runs the binary with an empty environment. `arguments` is split at whitespace.
pub(crate) fn make_command(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keylane"));
    command.args(arguments.split_whitespace()).env_clear().stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// Parses output that has one JSON value per line.
pub(crate) fn parse_json_lines(output: &str) -> Vec<serde_json::Value> {
    output.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// The exit code and the output of a process.
#[derive(Debug)]
pub(crate) struct CommandOutput {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl CommandOutput {
    pub(crate) async fn capture(command: &mut Command) -> Self {
        let output =
            tokio::time::timeout(WAIT_TIMEOUT, command.output()).await.expect("the command timed out").unwrap();
        let decode = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: decode(&output.stdout), stderr: decode(&output.stderr) }
    }

    /// Runs `command` with `input` on its stdin.
    pub(crate) async fn capture_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(input.as_ref()).and_then(|()| file.rewind()).unwrap();
        Self::capture(command.stdin(file)).await
    }

    /// Asserts exit code 0, and returns stdout.
    #[track_caller]
    pub(crate) fn expect_success(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    /// Asserts the exit code, and that stderr is one line that contains all of `substrings`.
    #[track_caller]
    pub(crate) fn assert_error(&self, code: i32, substrings: &[&str]) {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(code), 1), "{self:?}");
        assert!(substrings.iter().all(|word| self.stderr.contains(word)), "expected {substrings:?} in {}", self.stderr);
    }
}
