//! Arbitrary bytes as the record batches of a fetch.

#![no_main]

#[path = "../../crates/keylane-wire/tests/wire/checks.rs"]
mod checks;

libfuzzer_sys::fuzz_target!(|data: &[u8]| checks::check_decoding(data));
