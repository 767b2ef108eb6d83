//! Sanitizes untrusted text for logs.

use std::fmt::Display;

/// Replaces each control character of `text` with a space, which prevents log injection and terminal escape sequences.
pub fn to_single_line(text: impl Display) -> String {
    text.to_string().replace(char::is_control, " ")
}
