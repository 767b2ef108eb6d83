//! The handler constructors. Each turns a plain function into something that a listener can run.

mod any;
mod batch;
mod blocking;
mod filter;
mod manual;
mod routes;
mod single;
mod wrap;

pub(crate) use self::any::AnyHandler;
pub use self::any::IntoHandler;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use self::batch::batch_with_completions;
pub use self::batch::{BatchHandler, BatchResult, batch};
pub use self::blocking::blocking;
pub use self::manual::{Ack, StaleAck, manual};
pub use self::routes::{Fallback, Routes, Unmatched, by_header, routes};
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(crate) use self::single::each_with_completion;
pub use self::single::{Handler, State, each};
pub use self::wrap::Call;
pub(crate) use self::wrap::Wrapper;
