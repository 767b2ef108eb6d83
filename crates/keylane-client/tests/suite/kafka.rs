//! The client against the real Kafka that `KEYLANE_TEST_KAFKA` names.

mod kafka_only;
mod shared;

use self::kafka_only::group::{run_on_cluster, run_with_kip_848};
