//! The destinations of events. A process has one global subscriber, so one test covers all of its behaviour.

use std::io::{self, Write};
use std::sync::Arc;

use keylane_log::{flush_blocking, get_dropped_count, info, info_span, warn};
use parking_lot::Mutex;

/// A log destination. Its writes block while the test holds the lock.
#[derive(Clone, Default)]
struct SharedBuffer(Arc<Mutex<Vec<u8>>>);

impl SharedBuffer {
    fn get_text(&self) -> String {
        String::from_utf8(self.0.lock().clone()).unwrap()
    }

    fn make_subscriber(&self) -> impl tracing::Subscriber + use<> {
        let buffer = self.clone();
        tracing_subscriber::fmt().without_time().with_ansi(false).with_writer(move || buffer.clone()).finish()
    }

    fn wait_for_text(&self, expected: &str) {
        let deadline = std::time::Instant::now() + std::time::Duration::from_secs(120);
        while !self.get_text().contains(expected) {
            assert!(std::time::Instant::now() < deadline, "expected {expected:?} in the log");
            flush_blocking();
        }
    }
}

impl Write for SharedBuffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn thread_local_subscriber_synchronously_gets_the_same_line_as_from_tracing() {
    let buffer = SharedBuffer::default();
    tracing::subscriber::with_default(buffer.make_subscriber(), || {
        let (topic, offset, absent, list) = ("orders", -7, None::<u8>, [1, 2]);
        warn!(topic, offset, absent, ?list, shown = %topic, is_held = true, ratio = 0.5, "failed {offset} {}", 1);
        tracing::warn!(topic, offset, absent, ?list, shown = %topic, is_held = true, ratio = 0.5, "failed {offset} {}", 1);
    });
    let text = buffer.get_text();
    let lines: Vec<_> = text.lines().collect();
    assert_eq!(lines, [lines[1]; 2]);
}

#[test]
fn late_global_subscriber_gets_events_and_blocks_no_caller() {
    warn!("written before there is a subscriber");
    flush_blocking();
    let buffer = SharedBuffer::default();
    tracing::subscriber::set_global_default(buffer.make_subscriber()).unwrap();

    info_span!("member", group = "billing").in_scope(|| info!(offset = 3, "started"));
    buffer.wait_for_text(" INFO member{group=\"billing\"}: subscribers: started offset=3\n");

    const EVENT_COUNT: u64 = 50_000;
    let blocked_destination = buffer.0.lock();
    for index in 0..EVENT_COUNT {
        warn!(index, "burst");
    }
    flush_blocking();
    let dropped_count = get_dropped_count();
    assert!(dropped_count > 0);
    drop(blocked_destination);

    let count_reported = |text: &str| -> u64 {
        text.lines().filter_map(|line| line.split_once("dropped_count=")?.1.parse::<u64>().ok()).sum()
    };
    buffer.wait_for_text("dropped_count=");
    warn!("after the burst");
    buffer.wait_for_text("after the burst");
    let text = buffer.get_text();
    assert_eq!(count_reported(&text), get_dropped_count());
    assert_eq!(text.matches("burst index=").count() as u64 + dropped_count, EVENT_COUNT);
}
