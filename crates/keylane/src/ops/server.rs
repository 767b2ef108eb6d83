//! Serves the endpoints on a dedicated thread, so that they respond even while handlers block all other threads.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

use tokio::runtime::Runtime;

use super::settings::Ops;
use crate::error::Error;

/// The endpoints on a port. Dropping it closes the port.
#[derive(Debug)]
#[must_use = "dropping it closes the port; keep it with `let _server = ..`"]
pub struct Server {
    address: SocketAddr,
    runtime: Option<Runtime>,
}

impl Server {
    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl Ops {
    /// Listens on `HOST:PORT`, or on loopback for a bare `PORT`. Port 0 picks a free one.
    ///
    /// On loopback the dashboard and `/api/` need a token only if one is set. On other addresses they are disabled without one.
    pub fn serve(self, address: &str) -> Result<Server, Error> {
        let bound = match address.parse::<u16>() {
            Ok(port) => TcpListener::bind((Ipv4Addr::LOCALHOST, port)),
            Err(_) if address.starts_with(':') => Err(io::ErrorKind::InvalidInput.into()),
            Err(_) => TcpListener::bind(address),
        };
        bound.and_then(|listener| self.serve_on(listener)).map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => Error::settings(format!(
                "{address:?} is not a valid address for the status server; give a port such as 8080, or 0.0.0.0:8080"
            )),
            _ => Error::system(format!("listen on {address} for the status server"), error),
        })
    }

    fn serve_on(mut self, listener: TcpListener) -> io::Result<Server> {
        let address = listener.local_addr()?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .thread_name("keylane-ops")
            .enable_all()
            .build()?;
        let handle = runtime.handle().clone();
        let server = Server { address, runtime: Some(runtime) };
        let _runtime_guard = handle.enter();
        let listener = tokio::net::TcpListener::from_std(listener)?;

        self.access.is_trusted |= address.ip().is_loopback();
        if self.access.is_trusted || self.access.token.is_some() {
            tracing::info!("serving the dashboard, probes and metrics on http://{address}/");
        } else {
            tracing::info!(
                "serving probes and metrics on http://{address}/; the dashboard is closed until a token is set"
            );
        }
        let service = self.router::<()>().into_make_service_with_connect_info::<SocketAddr>();
        handle.spawn(axum::serve(listener, service).into_future());
        Ok(server)
    }
}
