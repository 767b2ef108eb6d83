//! Captures `tracing` output for assertions.

use std::io::{self, Write};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::subscriber::DefaultGuard;
use tracing::{Dispatch, Level};
use tracing_subscriber::EnvFilter;

/// Prints the events that `KEYLANE_TEST_LOG` selects, unless the process already has a global subscriber.
pub fn init_test_logging() {
    let filter = EnvFilter::from_env("KEYLANE_TEST_LOG");
    tracing_subscriber::fmt().with_env_filter(filter).with_test_writer().try_init().ok();
}

/// An in-memory writer for a subscriber. Clones share one buffer.
#[derive(Clone, Debug, Default)]
pub struct LogBuffer(Arc<Mutex<Vec<u8>>>);

impl LogBuffer {
    /// Returns everything written so far.
    pub fn get_text(&self) -> String {
        String::from_utf8_lossy(&self.0.lock()).into_owned()
    }

    /// Returns everything written so far, and empties the buffer.
    pub fn take_text(&self) -> String {
        String::from_utf8_lossy(&std::mem::take(&mut *self.0.lock())).into_owned()
    }
}

impl Write for LogBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Captures the events of the current thread until it is dropped.
#[derive(Debug)]
pub struct LogCapture {
    buffer: LogBuffer,
    _subscriber_guard: DefaultGuard,
    /// While only one dispatcher exists, `tracing` lets another test's thread disable a call site permanently.
    _second_dispatcher: Dispatch,
}

impl LogCapture {
    /// Starts to capture the events at `max_level` and the more severe levels.
    pub fn start(max_level: Level) -> Self {
        let second_dispatcher = Dispatch::new(tracing_subscriber::registry());
        let buffer = LogBuffer::default();
        let writer = buffer.clone();
        let builder = tracing_subscriber::fmt().with_ansi(false).with_max_level(max_level);
        let subscriber_guard = tracing::subscriber::set_default(builder.with_writer(move || writer.clone()).finish());
        Self { buffer, _subscriber_guard: subscriber_guard, _second_dispatcher: second_dispatcher }
    }

    /// Returns the captured lines, without ANSI escape codes.
    pub fn get_text(&self) -> String {
        self.buffer.get_text()
    }

    /// Returns the number of captured lines that contain all of `substrings`.
    pub fn count_lines_with(&self, substrings: &[&str]) -> usize {
        self.get_text().lines().filter(|line| substrings.iter().all(|substring| line.contains(substring))).count()
    }
}
