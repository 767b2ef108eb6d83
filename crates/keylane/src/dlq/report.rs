//! What a replay reports: risks before it writes, and errors.

use std::fmt;

use keylane_client::Error;

/// How many rejections and unavailable partitions a one-line [`ReplayReport`] names.
const MAX_LISTED_ERRORS: usize = 5;

/// Why a replay was rejected, or did not send everything. Only [`Incomplete`](Self::Incomplete) follows a write.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReplayError {
    /// A target topic is compacted, and [`force`](super::ReplayOptions::force) is not set.
    #[error("topic {topic:?} is compacted, so an old value would overwrite a newer one of its key")]
    #[non_exhaustive]
    Compacted {
        /// The target topic.
        topic: String,
    },
    /// A target is the dead-letter topic itself.
    #[error("topic {topic:?} cannot be replayed into itself")]
    #[non_exhaustive]
    IntoItself {
        /// The dead-letter topic.
        topic: String,
    },
    /// The replay can cause duplicates, and [`allow_duplicates`](super::ReplayOptions::allow_duplicates) is not set.
    #[error("{}", .0.iter().map(DuplicateRisk::to_string).collect::<Vec<_>>().join("; "))]
    Duplicates(Vec<DuplicateRisk>),
    /// Some records were not sent. Running the replay again sends only those.
    #[error("{0}")]
    Incomplete(Box<ReplayReport>),
    /// A request to Kafka failed.
    #[error(transparent)]
    Client(#[from] Error),
}

/// A way in which a replay can make a consumer process a record twice.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DuplicateRisk {
    /// Groups that did not fail the records consume the target, and are not known to skip them.
    #[error("other groups that consume {topic} would receive these records again: {}", groups.join(", "))]
    OtherGroups {
        /// The target.
        topic: String,
        /// The groups.
        groups: Vec<String>,
    },
    /// Kafka deletes a replay history 7 days after its last commit by default.
    #[error("{letter_count} dead letter(s) are older than 7 days, so the history of their replay may have expired")]
    ExpiredHistory {
        /// How many dead letters have no history and are that old.
        letter_count: u64,
    },
    /// The history must drop earlier filtered replays to store this one.
    #[error("the replay history in group {group} is full, so storing this filter would forget earlier replays")]
    FullHistory {
        /// The history's group.
        group: String,
    },
}

/// The result of a replay that did not send everything.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReplayReport {
    /// How many records the targets acknowledged.
    pub sent_count: u64,
    /// How many it planned to send.
    pub planned_count: u64,
    /// The dead letters that their target rejected.
    pub rejections: Vec<Rejection>,
    /// An error for each partition, of the dead-letter topic or a target, that was unavailable, and each missing topic.
    pub unavailable: Vec<Error>,
    /// The error that ended the replay early.
    pub error: Option<Error>,
}

/// A dead letter that its target rejected, for example because of its size.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the dead letter at partition {partition} offset {offset} was rejected: {error}")]
#[non_exhaustive]
pub struct Rejection {
    /// Its partition in the dead-letter topic.
    pub partition: i32,
    /// Its offset in the dead-letter topic.
    pub offset: i64,
    /// The broker's error.
    pub error: Error,
}

impl fmt::Display for ReplayReport {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "replayed {} of {}", self.sent_count, self.planned_count)?;
        if let Some(error) = &self.error {
            write!(formatter, "; {error}")?;
        }
        write_errors(formatter, &self.rejections)?;
        write_errors(formatter, &self.unavailable)
    }
}

fn write_errors(formatter: &mut fmt::Formatter<'_>, errors: &[impl fmt::Display]) -> fmt::Result {
    for error in errors.iter().take(MAX_LISTED_ERRORS) {
        write!(formatter, "; {error}")?;
    }
    if errors.len() > MAX_LISTED_ERRORS {
        write!(formatter, "; and {} more", errors.len() - MAX_LISTED_ERRORS)?;
    }
    Ok(())
}
