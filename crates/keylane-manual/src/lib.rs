//! Runs the Rust snippets of `README.md` and `docs/*.md` as doctests: `cargo test -p keylane-manual --doc`.
//!
//! A fence without a language counts as Rust, so mark plain text with `text`.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
