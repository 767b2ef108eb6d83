//! The client against the embedded broker, over in-memory pipes.

mod embedded;
mod shared;

use self::embedded::group::{run_on_cluster, run_with_kip_848};
