//! Matches the producer's results to input lines, so that a failure can report which lines were written.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::FutureExt;
use keylane_client::{Delivery, ErrorKind};
use tokio::time::timeout;

/// An error message lists at most this many ranges of failed lines.
const MAX_LISTED_RANGES: usize = 50;
const TIMEOUT_NOTE: &str = " (a line that timed out may have been written)";

#[derive(Default)]
pub(super) struct Deliveries {
    /// Line numbers with their deliveries, ascending.
    pending: VecDeque<(u64, Delivery)>,
    first_failure: Option<(u64, keylane_client::Error)>,
    failed_lines: Vec<RangeInclusive<u64>>,
    /// Whether a failed line may have been written although the broker did not acknowledge it.
    has_timeout: bool,
}

impl Deliveries {
    pub(super) fn push(&mut self, line_number: u64, delivery: Delivery) {
        self.pending.push_back((line_number, delivery));
    }

    pub(super) fn get_pending_count(&self) -> usize {
        self.pending.len()
    }

    pub(super) fn get_first_failure(&self) -> Option<&(u64, keylane_client::Error)> {
        self.first_failure.as_ref()
    }

    /// Waits for the oldest pending line, and records its result. Returns `false` if there is none. It is cancel-safe.
    pub(super) async fn wait_for_oldest(&mut self) -> bool {
        let Some((line_number, delivery)) = self.pending.front_mut() else { return false };
        let line_number = *line_number;
        if let Err(error) = delivery.await {
            self.record_failure(line_number, error);
        }
        self.pending.pop_front();
        true
    }

    /// Records the results that have arrived.
    pub(super) fn collect_ready(&mut self) {
        while self.wait_for_oldest().now_or_never() == Some(true) {}
    }

    /// Waits for every pending line. Once one takes longer than `line_timeout`, all without a result count as timed out.
    pub(super) async fn wait_or_abandon(&mut self, line_timeout: Duration) {
        while let Ok(true) = timeout(line_timeout, self.wait_for_oldest()).await {}
        let message = format!("interrupted, and not confirmed within {line_timeout:?}");
        let timeout_error = keylane_client::Error::new(ErrorKind::TimedOut, message);
        while let Some((line_number, mut delivery)) = self.pending.pop_front() {
            match (&mut delivery).now_or_never() {
                Some(Ok(_)) => {}
                Some(Err(error)) => self.record_failure(line_number, error),
                None => {
                    self.record_failure(line_number, timeout_error.clone());
                    // The process is about to exit. If the delivery were dropped, the producer would log its failure again.
                    std::mem::forget(delivery);
                }
            }
        }
    }

    fn record_failure(&mut self, line_number: u64, error: keylane_client::Error) {
        self.has_timeout |= error.kind() == ErrorKind::TimedOut;
        self.first_failure.get_or_insert((line_number, error));
        match self.failed_lines.last_mut() {
            Some(range) if range.end() + 1 == line_number => *range = *range.start()..=line_number,
            _ => self.failed_lines.push(line_number..=line_number),
        }
    }

    /// Describes which of the first `sent_line_count` lines were written. Every delivery must have been awaited.
    pub(super) fn describe_written_lines(&self, sent_line_count: u64) -> String {
        let mut text = match sent_line_count {
            0 => return "no line was written".to_owned(),
            _ if self.failed_lines == [1..=sent_line_count] => {
                if !self.has_timeout {
                    return "no line was written".to_owned();
                }
                return format!("no line was confirmed{TIMEOUT_NOTE}; nothing after line {sent_line_count} was sent");
            }
            1 => "line 1 was written".to_owned(),
            _ => format!("lines 1-{sent_line_count} were written"),
        };
        if !self.failed_lines.is_empty() {
            let listed: Vec<_> = self.failed_lines.iter().take(MAX_LISTED_RANGES).map(format_range).collect();
            text.push_str(&format!(", except {}", listed.join(", ")));
        }
        if let Some(first_unlisted) = self.failed_lines.get(MAX_LISTED_RANGES) {
            let unlisted_count: u64 =
                self.failed_lines[MAX_LISTED_RANGES..].iter().map(|range| range.end() - range.start() + 1).sum();
            text.push_str(&format!(" and {unlisted_count} more from line {} on", first_unlisted.start()));
        }
        if self.has_timeout {
            text.push_str(TIMEOUT_NOTE);
        }
        text + "; no later line was sent"
    }
}

fn format_range(range: &RangeInclusive<u64>) -> String {
    if range.start() == range.end() { range.start().to_string() } else { format!("{}-{}", range.start(), range.end()) }
}
