//! Record counters by outcome, and the report that an app returns when it has stopped.

use std::fmt;

use keylane_core::TopicPartition;
use serde::{Deserialize, Serialize};

/// The number of records with each outcome since the app started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Counts {
    /// Records whose handler succeeded.
    pub handled: u64,
    /// Failed calls after which the record was scheduled for a retry.
    pub retried: u64,
    /// Records whose dead letter was acknowledged.
    pub dead_lettered: u64,
    /// Records that were skipped after failing.
    pub skipped: u64,
    /// Records that a filter rejected, and records that were replayed for another group.
    pub filtered: u64,
    /// Records that matched no route and were skipped.
    pub unmatched: u64,
    /// Records that the inbox identified as duplicates.
    pub deduplicated: u64,
}

/// The totals of an app's run, and the work that its shutdown left unfinished.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// Records whose handler succeeded.
    pub handled: u64,
    /// Failed calls after which the record was scheduled for a retry.
    pub retried: u64,
    /// Records whose dead letter was acknowledged.
    pub dead_lettered: u64,
    /// Records that were skipped after failing.
    pub skipped: u64,
    /// Records that a filter rejected, and records that were replayed for another group.
    pub filtered: u64,
    /// Records that matched no route and were skipped.
    pub unmatched: u64,
    /// Records that the inbox identified as duplicates.
    pub deduplicated: u64,
    /// Records whose calls were cancelled at the shutdown deadline. They are redelivered.
    pub cut_off: u64,
    /// Partitions whose final commit failed, so that some finished records are redelivered.
    pub uncommitted: Vec<TopicPartition>,
}

impl Report {
    /// Whether the shutdown cancelled no call and committed every partition.
    pub fn is_clean(&self) -> bool {
        self.cut_off == 0 && self.uncommitted.is_empty()
    }

    pub(crate) fn new(counts: Counts, cut_off: u64, uncommitted: Vec<TopicPartition>) -> Self {
        let Counts { handled, retried, dead_lettered, skipped, filtered, unmatched, deduplicated } = counts;
        Self { handled, retried, dead_lettered, skipped, filtered, unmatched, deduplicated, cut_off, uncommitted }
    }

    pub(crate) fn merge(mut self, other: Self) -> Self {
        self.handled += other.handled;
        self.retried += other.retried;
        self.dead_lettered += other.dead_lettered;
        self.skipped += other.skipped;
        self.filtered += other.filtered;
        self.unmatched += other.unmatched;
        self.deduplicated += other.deduplicated;
        self.cut_off += other.cut_off;
        self.uncommitted.extend(other.uncommitted);
        self
    }
}

/// Omits `filtered`, `unmatched` and `deduplicated` while they are 0.
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { handled, retried, dead_lettered, skipped, filtered, unmatched, deduplicated } = *self;
        write!(f, "handled {handled}, retried {retried}, dead-lettered {dead_lettered}, skipped {skipped}")?;
        for (name, count) in [("filtered", filtered), ("unmatched", unmatched), ("deduplicated", deduplicated)] {
            if count > 0 {
                write!(f, ", {name} {count}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { handled, retried, dead_lettered, skipped, filtered, unmatched, deduplicated, .. } = *self;
        let counts = Counts { handled, retried, dead_lettered, skipped, filtered, unmatched, deduplicated };
        let Self { cut_off, uncommitted, .. } = self;
        write!(f, "{counts}, cut off {cut_off}")?;
        if !uncommitted.is_empty() {
            let names: Vec<String> = uncommitted.iter().map(ToString::to_string).collect();
            write!(f, ", could not commit {}", names.join(", "))?;
        }
        Ok(())
    }
}
