//! The error for a protocol whose Cargo feature is disabled.

use crate::Error;

pub(super) fn make_feature_disabled_error(protocol: &str, feature: &str) -> Error {
    Error::invalid_settings(format!("this build has no {protocol} support; turn on the Cargo feature `{feature}`"))
}
