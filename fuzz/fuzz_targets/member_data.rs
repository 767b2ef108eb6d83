//! Arbitrary bytes as another member's subscription, and as a leader's assignment.

#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| keylane_client::internal::check_any_member_data(data));
