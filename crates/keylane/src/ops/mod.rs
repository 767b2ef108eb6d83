//! Serve health probes, Prometheus metrics, a status API and a dashboard, on a separate port or in your own axum
//! router. Needs the feature `ops`.
//!
//! ```no_run
//! # async fn example(app: keylane::App<()>) -> Result<(), keylane::Error> {
//! let _server = keylane::ops::Ops::new(app.control()).serve("8080")?;
//! app.run("localhost:9092", keylane::signal()).await?;
//! # Ok(())
//! # }
//! ```
//!
//! `/livez`, `/readyz` and `/metrics` need no authentication, and expose no keys, values or errors. The dashboard and
//! `/api/` need the [token](Ops::token), except on a loopback port.

mod access;
mod actions;
mod api_error;
mod assets;
mod client_metrics;
mod dead_letters;
mod findings;
mod metrics;
mod probes;
mod router;
mod selector;
mod server;
mod settings;

pub use self::findings::{Finding, Overview, Severity};
pub use self::server::Server;
pub use self::settings::Ops;
