//! An event that can move to another thread, and the choice of its destination.

use std::io::{self, Write};

use jiff::Timestamp;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Level, Span, dispatcher};

use crate::field_value::FieldValue;
use crate::queue;

/// The most verbose level that is written to stderr when there is no subscriber.
const MAX_STDERR_LEVEL: Level = Level::WARN;

/// Whether an event at `level` may have a destination.
///
/// The subscriber's own filter runs when the event is emitted. Querying it here would run its code on this thread,
/// and would leave the thread-local state of per-layer filters set for an event that never follows.
#[inline]
pub fn is_level_enabled(level: Level) -> bool {
    level <= MAX_STDERR_LEVEL || level <= LevelFilter::current()
}

/// An event that owns its message and fields.
#[derive(Debug)]
pub struct OwnedEvent {
    /// Its level.
    pub level: Level,
    /// Its formatted message.
    pub message: String,
    /// The names and values of its fields.
    pub fields: Vec<(&'static str, FieldValue)>,
    /// Calls `tracing::event!`. It is defined at the log statement, so the target, file and line are the statement's.
    pub emit_to_subscriber: fn(&OwnedEvent),
}

impl OwnedEvent {
    /// Emits the event to this thread's own subscriber if it has one, and otherwise queues it.
    pub fn submit(self) {
        if dispatcher::get_default(is_thread_local) {
            (self.emit_to_subscriber)(&self);
            return;
        }
        let span = Span::current();
        queue::enqueue_write(self.message.len(), move || span.in_scope(|| self.emit()));
    }

    fn emit(&self) {
        if !dispatcher::get_default(Dispatch::is::<NoSubscriber>) {
            (self.emit_to_subscriber)(self);
        } else if self.level <= MAX_STDERR_LEVEL {
            self.write_to_stderr();
        }
    }

    fn write_to_stderr(&self) {
        let line = self.format_line();
        if queue::is_test_thread() {
            // The test harness captures only the output of the printing macros.
            eprint!("{line}");
        } else {
            // A failed write to stderr cannot be reported anywhere.
            let _ = io::stderr().write_all(line.as_bytes());
        }
    }

    /// Control characters are escaped, since a message can quote a record or a handler's error.
    fn format_line(&self) -> String {
        let mut text = format!("{:.3} {:>5} keylane: {}", Timestamp::now(), self.level, self.message);
        for (name, value) in &self.fields {
            if !matches!(value, FieldValue::Absent) {
                text.push_str(&format!(" {name}={value}"));
            }
        }
        let mut line = String::with_capacity(text.len() + 1);
        for character in text.chars() {
            if character.is_control() {
                line.extend(character.escape_default());
            } else {
                line.push(character);
            }
        }
        line.push('\n');
        line
    }
}

/// `Dispatch` exposes whether it is the global one only through `Debug`.
fn is_thread_local(dispatch: &Dispatch) -> bool {
    format!("{dispatch:?}").starts_with("Dispatch::Scoped")
}
