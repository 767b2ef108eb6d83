//! One module per command. Each parses its flags, calls the library, and prints the result.

pub(crate) mod broker;
pub(crate) mod completions;
pub(crate) mod consume;
pub(crate) mod demo;
pub(crate) mod dlq;
pub(crate) mod groups;
pub(crate) mod inbox;
pub(crate) mod produce;
pub(crate) mod run;
pub(crate) mod status;
pub(crate) mod topics;
