//! Administration of topics and groups. Each call retries for up to `default.api.timeout.ms`.

mod configs;
mod groups;
mod topics;

pub use self::configs::{ConfigEntry, ConfigSource};
pub use self::groups::{GroupDescription, GroupListing, MemberDescription};
pub use self::topics::NewTopic;
use crate::{Client, Error, ErrorKind, Result};

/// Creates, describes and deletes topics and groups.
#[derive(Clone, Debug)]
pub struct Admin {
    client: Client,
}

impl Client {
    /// Returns the admin API.
    pub fn admin(&self) -> Admin {
        Admin { client: self.clone() }
    }
}

/// Returns the one entry of the response to a request for one resource.
fn take_single_entry<T>(entries: Vec<T>) -> Result<T> {
    entries
        .into_iter()
        .next()
        .ok_or_else(|| Error::new(ErrorKind::Protocol, "the broker's response has no entry for the requested resource"))
}
