//! The state machines of keylane. They do no I/O and read no clock: events and the time are arguments, and actions are
//! return values. Applications use them through the `keylane` crate.
//!
//! | Module | Decides |
//! |---|---|
//! | [`scheduler`] | which record runs next, what is retried, and what may be committed |
//! | [`progress`] | how the finished records above a committed offset are stored |
//! | [`membership`] | which partitions a group member owns, and when it rejoins |
//! | [`assignor`] | how a group's leader distributes partitions |
//! | [`position`] | whether an offset is still valid in the leader's log |
//!
//! # Store progress in a commit
//!
//! Records finish out of order, so one offset cannot describe them. A progress map in the commit's metadata does.
//!
//! ```
//! use keylane_core::progress::{DEFAULT_LIMIT_CHARS, Fingerprint, ProgressMap};
//! use keylane_core::{OrderMode, TopicPartition};
//!
//! // Offsets 100 to 199 have started, and all but 100 and 150 are finished.
//! let empty = ProgressMap::empty(100, OrderMode::Key);
//! let map = ProgressMap { frontier: 200, unfinished: 2, listed: vec![100, 150], ..empty };
//!
//! let fingerprint = Fingerprint::new("cluster-id", &TopicPartition::new("orders", 0));
//! let metadata = map.encode(fingerprint, DEFAULT_LIMIT_CHARS);
//! assert_eq!(ProgressMap::decode(&metadata, 100, fingerprint), Ok(Some(map)));
//! ```
//!
//! # Step a state machine
//!
//! The caller performs each action and reports its result, so a test needs no socket.
//!
//! ```
//! use keylane_core::membership::{ClassicMembership, Ownership, RebalanceAction};
//!
//! let (is_cooperative, is_static) = (true, false);
//! let mut member = ClassicMembership::new(is_cooperative, is_static);
//! let ownership = Ownership::default();
//!
//! assert_eq!(member.poll_action(&ownership), RebalanceAction::Join(Vec::new()));
//! member.handle_join_success("member-1", 1, true);
//! member.handle_sync_success();
//! assert_eq!(member.poll_action(&ownership), RebalanceAction::Wait);
//! ```

pub mod assignor;
mod claim_cursor;
mod lane_key;
mod log_size;
pub mod membership;
pub mod position;
pub mod progress;
mod retry;
pub mod scheduler;
mod text;
mod topic_partition;

pub use claim_cursor::ClaimCursor;
pub use lane_key::{LaneKey, OrderMode};
pub use log_size::LogSize;
pub use retry::{MAX_WAIT, Retry};
pub use text::to_single_line;
pub use topic_partition::TopicPartition;
