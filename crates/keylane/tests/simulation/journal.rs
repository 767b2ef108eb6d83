//! The ordered events of a run: handler and hook calls, the broker's writes, and keylane's log.
//!
//! A run uses one thread, so the journal is a thread-local, which the subscriber and the panic hook can access.

use std::cell::RefCell;
use std::sync::Once;
use std::time::Duration;
use std::{fmt, io};

use keylane::Report;
use keylane_core::progress::ProgressMap;
use tokio::time::Instant;
use tracing_subscriber::EnvFilter;

/// A partition and an offset.
pub(crate) type RecordId = (i32, i64);

/// The payload of a handler's intentional panic.
pub(crate) struct InjectedPanic;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hook {
    Assigned,
    Revoked,
    Lost,
}

/// A state that the records produced so far must reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Goal {
    /// Finished, unless it is queued behind a poison record.
    FinishedUnlessBlocked,
    Finished,
    /// Below the committed offset.
    Committed,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Event {
    Produced {
        partition: i32,
        offset: i64,
        key: Option<String>,
        is_poison: bool,
    },
    /// Retention has deleted the records before this one.
    RecordsDeleted(RecordId),
    DeadLettered(RecordId),
    Committed {
        partition: i32,
        map: ProgressMap,
    },
    CallStarted {
        instance: usize,
        call: u64,
        records: Vec<RecordId>,
    },
    CallReturned {
        call: u64,
        handled: Vec<RecordId>,
    },
    /// A call was dropped before it returned.
    CallDropped {
        call: u64,
    },
    InstanceStarted {
        instance: usize,
    },
    HookStarted {
        instance: usize,
        hook: Hook,
        partitions: Vec<i32>,
    },
    /// A hook returned or was cancelled.
    HookEnded {
        instance: usize,
        hook: Hook,
        partitions: Vec<i32>,
    },
    ShutdownRequested {
        instance: usize,
    },
    InstanceExited {
        instance: usize,
        result: Result<Report, String>,
    },
    InstanceCrashed {
        instance: usize,
    },
    ConcurrencySet {
        instance: usize,
        limit: usize,
    },
    MemorySampled {
        instance: usize,
        bytes: usize,
    },
    /// No task runs for this duration, as after SIGSTOP.
    ProcessSuspended(Duration),
    Fault(String),
    /// `goal` was reached on all partitions except `leaderless`, or its timeout expired.
    Deadline {
        goal: Goal,
        leaderless: Option<i32>,
    },
    /// The handler accepts poison records, and all records have had time to finish.
    RunCompleted,
    Logged(String),
    /// A panic or a busy loop.
    InternalError(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Entry {
    pub at: Duration,
    pub event: Event,
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:9.3} {:?}", self.at.as_secs_f64(), self.event)
    }
}

thread_local! {
    static JOURNAL: RefCell<Option<(Instant, Vec<Entry>)>> = const { RefCell::new(None) };
}

/// Starts this thread's journal. Call it on the run's runtime.
pub(crate) fn start_journal() {
    static HOOKS: Once = Once::new();
    HOOKS.call_once(install_hooks);
    JOURNAL.set(Some((Instant::now(), Vec::new())));
}

pub(crate) fn log_event(event: Event) {
    JOURNAL.with_borrow_mut(|journal| {
        if let Some((started_at, entries)) = journal {
            entries.push(Entry { at: started_at.elapsed(), event });
        }
    });
}

/// Returns the entries from index `start_index` on.
pub(crate) fn get_entries_from(start_index: usize) -> Vec<Entry> {
    JOURNAL
        .with_borrow(|journal| journal.as_ref().map(|(_, entries)| entries[start_index..].to_vec()))
        .unwrap_or_default()
}

pub(crate) fn take_journal() -> Vec<Entry> {
    JOURNAL.take().map(|(_, entries)| entries).unwrap_or_default()
}

fn install_hooks() {
    // A group's first start offset is logged at INFO, even if retention has deleted records before it.
    let default_filter = "warn,keylane_client::group::start=info";
    let filter = EnvFilter::try_from_env("KEYLANE_TEST_LOG").unwrap_or_else(|_| EnvFilter::new(default_filter));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).without_time().with_ansi(false).with_target(false);
    logger.with_writer(|| JournalWriter).init();
    // tokio catches a task's panic, so only the panic hook can detect it.
    let default_hook = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.payload().is::<InjectedPanic>() {
            log_event(Event::InternalError(panic.to_string()));
            default_hook(panic);
        }
    }));
}

struct JournalWriter;

impl io::Write for JournalWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        log_event(Event::Logged(String::from_utf8_lossy(line).trim().to_owned()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
