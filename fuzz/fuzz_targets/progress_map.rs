//! Arbitrary bytes as the body of a progress map.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| keylane_core::progress::check_any_body(data));
