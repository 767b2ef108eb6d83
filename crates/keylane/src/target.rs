//! The bootstrap servers and transport that an app or a producer connects with.

use std::fmt;
use std::sync::Arc;

use keylane_client::{Address, Client, Settings, Tcp, Transport};

use crate::call_result::CallObserver;
use crate::error::Error;

/// The bootstrap servers. A list such as `"a:9092,b:9092"` converts into a `Target`, and so does a `&TestBroker`.
#[derive(Clone)]
pub struct Target {
    pub(crate) bootstrap: Option<String>,
    pub(crate) transport: Arc<dyn Transport>,
    /// Set by the test kit. All tasks then run on the caller's runtime, and this seeds every random choice.
    pub(crate) seed: Option<u64>,
    pub(crate) observer: Option<CallObserver>,
}

impl Target {
    /// The cluster that `bootstrap.servers` names in the settings.
    pub fn from_settings() -> Self {
        Self { bootstrap: None, transport: Arc::new(Tcp), seed: None, observer: None }
    }

    /// Replaces `bootstrap.servers` in `settings`, if this target has a list of its own.
    pub(crate) fn apply_bootstrap_servers(&self, settings: &mut Settings) -> Result<(), Error> {
        if let Some(bootstrap) = &self.bootstrap {
            settings.bootstrap_servers = Address::parse_list(bootstrap)?;
        }
        Ok(())
    }

    /// Connects a low-level client, for administration or a custom poll loop.
    pub async fn connect(self, mut settings: Settings) -> Result<Client, Error> {
        self.apply_bootstrap_servers(&mut settings)?;
        self.connect_client(settings, 0).await
    }

    /// Connects with `settings` unchanged. `index` gives each client of a seeded app a different seed.
    pub(crate) async fn connect_client(self, settings: Settings, index: usize) -> Result<Client, Error> {
        let seed = self.seed.map_or_else(|| fastrand::u64(..), |seed| seed.wrapping_add(index as u64));
        Ok(Client::connect_with(settings, self.transport, seed).await?)
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Target").field("bootstrap", &self.bootstrap).field("seed", &self.seed).finish_non_exhaustive()
    }
}

impl From<String> for Target {
    fn from(bootstrap: String) -> Self {
        Self { bootstrap: Some(bootstrap), ..Self::from_settings() }
    }
}

impl From<&str> for Target {
    fn from(bootstrap: &str) -> Self {
        bootstrap.to_owned().into()
    }
}

impl From<&String> for Target {
    fn from(bootstrap: &String) -> Self {
        bootstrap.clone().into()
    }
}
