//! A long-running `keylane` process.

use keylane_test_support::{WAIT_TIMEOUT, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

/// A process whose stderr is saved, and printed if the test fails.
pub(crate) struct Service {
    child: Child,
    log: NamedTempFile,
}

impl Service {
    pub(crate) fn start(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        Self { child: command.stderr(log.reopen().unwrap()).spawn().unwrap(), log }
    }

    pub(crate) fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.child.id().unwrap() as i32).unwrap(), signal).unwrap();
    }

    /// Returns the exit code, or `None` if a signal terminated the process.
    pub(crate) async fn wait_for_exit(&mut self) -> Option<i32> {
        tokio::time::timeout(WAIT_TIMEOUT, self.child.wait()).await.expect("the process did not exit").unwrap().code()
    }

    /// Sends SIGTERM, and asserts exit code 0.
    pub(crate) async fn stop(&mut self) {
        self.send_signal(Signal::TERM);
        assert_eq!(self.wait_for_exit().await, Some(0));
    }

    pub(crate) fn read_log(&self) -> String {
        std::fs::read_to_string(self.log.path()).unwrap()
    }

    pub(crate) async fn wait_for_log(&self, text: &str) {
        wait_until(&format!("the log contains `{text}`"), async || self.read_log().contains(text)).await;
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.read_log();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- the last lines of the process's log\n{}",
                lines[lines.len().saturating_sub(40)..].join("\n")
            );
        }
    }
}
