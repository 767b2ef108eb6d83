//! The commit history of each subscribed topic. Start lookups read it, and successful commits update it.

use std::collections::BTreeMap;
use std::sync::Arc;

use keylane_core::membership::TopicHistory;
use parking_lot::Mutex;

pub(super) type Histories = Arc<Mutex<BTreeMap<Arc<str>, TopicHistory>>>;
