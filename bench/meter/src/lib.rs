//! The code that every Rust contestant shares: `name=value` arguments, record counting and timing.

mod arguments;
pub mod latency;
pub mod meter;

pub use arguments::Arguments;
