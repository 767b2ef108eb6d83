//! The flags that enable probes, metrics, the dashboard and tracing for a running app.

use keylane::ops::{Ops, Server};
use keylane::{App, Control, State};

use crate::error::Result;

/// The token has no flag, since every user of a machine can read a command line.
pub(crate) const TOKEN_VARIABLE: &str = "KEYLANE_STATUS_TOKEN";

#[derive(clap::Args)]
#[command(next_help_heading = "Observability")]
pub(crate) struct ObservabilityArgs {
    /// Serve /livez, /readyz, /metrics and the dashboard. A bare port is on loopback; elsewhere the dashboard needs
    /// the token in KEYLANE_STATUS_TOKEN. With this, the app waits for a cluster that is unreachable at startup
    #[arg(long, value_name = "ADDR", env = "KEYLANE_STATUS")]
    status: Option<String>,
    /// A host name that the dashboard accepts in the Host header. May be repeated
    #[arg(long, value_name = "NAME", env = "KEYLANE_STATUS_HOST", value_delimiter = ',', requires = "status")]
    status_host: Vec<String>,
    /// Send each record's W3C traceparent along with its request
    #[arg(long, env = "KEYLANE_SPANS", value_parser = clap::builder::BoolishValueParser::new())]
    spans: bool,
}

impl ObservabilityArgs {
    /// Returns `app` with spans if they were requested, and the status server, which must be kept while the app runs.
    pub(crate) fn apply_to<S: State>(&self, app: App<S>) -> Result<(App<S>, Option<Server>)> {
        let mut ops = build_ops(app.control());
        for host in &self.status_host {
            ops = ops.allow_host(host);
        }
        let server = self.status.as_deref().map(|address| ops.serve(address)).transpose()?;
        // The readiness probe reports an outage at startup, so the process need not exit and be restarted.
        let app = if server.is_some() { app.wait_for_kafka() } else { app };
        Ok((if self.spans { app.spans() } else { app }, server))
    }
}

pub(crate) fn build_ops(control: Control) -> Ops {
    Ops::new(control).token(read_token().unwrap_or_default())
}

/// Returns the token, trimmed: a secret that was created from a file often ends in a newline, which a header cannot
/// contain.
pub(crate) fn read_token() -> Option<String> {
    let token = std::env::var_os(TOKEN_VARIABLE)?.to_string_lossy().trim().to_owned();
    Some(token).filter(|token| !token.is_empty())
}
