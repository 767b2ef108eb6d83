//! How a checker reports a violated guarantee.

/// The error describes the violation, and starts with the name of the guarantee.
pub(crate) type CheckResult = Result<(), String>;

/// Returns the formatted message as an error unless the condition is true.
macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => {
        if !$condition {
            return Err(format!($($message)*));
        }
    };
}
pub(crate) use ensure;
