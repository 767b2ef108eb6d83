//! The tasks on the `keylane-io` thread, which user code cannot block. They run no user code: partition hooks are
//! spawned on the user's runtime. Each task is a struct with only the parts that it uses.

mod commit;
mod dead_letters;
mod drain;
mod group;
mod health;
mod hooks;
mod plane;
mod retention;
mod seek;
mod shutdown;
mod start;
mod table;

pub(super) use self::plane::{ControlInputs, ControlPlane};
