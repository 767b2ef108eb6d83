//! Captures the log of this process.

use std::sync::LazyLock;

use keylane_test_support::LogBuffer;
use tracing_subscriber::fmt::writer::{MakeWriterExt, TestWriter};

static LOG: LazyLock<LogBuffer> = LazyLock::new(LogBuffer::default);

/// Installs the global subscriber. Call it before the first app starts.
pub(crate) fn start_capture() {
    tracing_subscriber::fmt().with_ansi(false).with_writer(TestWriter::new().and(|| LOG.clone())).init();
}

/// Asserts that a line logged since the previous call contains all of `substrings`.
#[track_caller]
pub(crate) fn assert_logged(substrings: &[&str]) {
    let text = LOG.take_text();
    let is_match = |line: &str| substrings.iter().all(|substring| line.contains(substring));
    assert!(text.lines().any(is_match), "no log line contains {substrings:?}");
}
