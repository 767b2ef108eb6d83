//! Arbitrary bytes under the header names of every dead-letter header format.

#![no_main]

libfuzzer_sys::fuzz_target!(|values: Vec<(u8, Vec<u8>)>| keylane::dlq::check_any_headers(&values));
