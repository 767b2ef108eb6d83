//! The state machines of a group member: its partitions, its lease, when it rejoins and where it starts reading.
//!
//! They are independent of the wire protocol. The client passes in the coordinator's responses and performs the
//! returned actions.

mod classic;
mod lease;
mod ownership;
mod start;

pub use classic::{ClassicMembership, HeartbeatOutcome, HeartbeatResult, HeartbeatToken, RebalanceAction};
pub use lease::{DrainWindow, GroupTimeouts, LeaseDeadlines, Session};
pub use ownership::{AssignmentId, DrainId, Ownership};
pub use start::{MissingCommitReason, TopicHistory};
