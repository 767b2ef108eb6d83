//! The `Ops` builder, which is also the state that the HTTP handlers share.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::access::AccessPolicy;
use crate::control::Control;

/// An app's operational endpoints.
#[derive(Clone)]
#[must_use = "the endpoints are unavailable until they are served or mounted"]
pub struct Ops {
    pub(super) control: Control,
    pub(super) access: AccessPolicy,
    pub(super) blocked_limit: Duration,
    /// Held during a replay, since two concurrent replays would send the same records twice.
    pub(super) replay_lock: Arc<tokio::sync::Mutex<()>>,
}

/// Omits the token.
impl fmt::Debug for Ops {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ops")
            .field("has_token", &self.access.token.is_some())
            .field("allowed_hosts", &self.access.hosts)
            .field("blocked_limit", &self.blocked_limit)
            .finish_non_exhaustive()
    }
}

impl Ops {
    /// Creates the endpoints for the app of `control`.
    pub fn new(control: Control) -> Self {
        Self {
            control,
            access: AccessPolicy::default(),
            blocked_limit: Duration::from_secs(60),
            replay_lock: Arc::default(),
        }
    }

    /// Requires `token` on the dashboard and `/api/`: as a bearer token, or as the password of basic authentication
    /// with any user name. An empty `token` is the same as none.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.access.token = Some(token.into()).filter(|token| !token.is_empty()).map(Arc::from);
        self
    }

    /// Accepts actions whose `Host` header is `name`, given without a port. `localhost` is always accepted.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.access.hosts.push(name.into());
        self
    }

    /// Opens the dashboard and `/api/` while no token is set. This is for a [`router`](Self::router) that you serve on
    /// loopback or behind your own authentication. Hosts and origins are still checked.
    pub fn without_token(mut self) -> Self {
        self.access.is_trusted = true;
        self
    }

    /// Sets how long a worker or the control plane may be blocked before `/livez` fails. The default is a minute.
    pub fn blocked_limit(self, blocked_limit: Duration) -> Self {
        Self { blocked_limit, ..self }
    }
}
