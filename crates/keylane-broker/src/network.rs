//! The two transports: in-memory pipes, and TCP on loopback.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::DuplexStream;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;

use crate::Broker;
use crate::connection::Connection;
use crate::requests::Endpoints;

const PIPE_PORT: u16 = 9092;
const PIPE_BYTES: usize = 256 << 10;
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// A broker's TCP ports. Dropping this closes them and their connections; the data stays in the [`Broker`].
#[derive(Debug)]
#[must_use = "the broker stops listening when this is dropped"]
pub struct TcpServer {
    address: SocketAddr,
    _acceptors: JoinSet<()>,
}

impl TcpServer {
    /// The address of node 1, for `bootstrap.servers`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Broker {
    /// The `bootstrap.servers` of a client that reaches the nodes through [`connect`](Self::connect).
    pub fn bootstrap(&self) -> String {
        self.get_pipe_endpoints().iter().map(|(host, port)| format!("{host}:{port}")).collect::<Vec<_>>().join(",")
    }

    /// Names under `.invalid` never resolve, so these endpoints cannot reach a real host by mistake.
    fn get_pipe_endpoints(&self) -> Endpoints {
        (1..=self.settings.nodes).map(|node| (format!("node-{node}.invalid"), PIPE_PORT)).collect()
    }

    /// Opens a memory pipe to one of the nodes in [`bootstrap`](Self::bootstrap), served on the current runtime.
    ///
    /// # Errors
    ///
    /// If no node has that address, the node is down, or there is no runtime.
    pub fn connect(&self, host: &str, port: u16) -> io::Result<DuplexStream> {
        let endpoints = self.get_pipe_endpoints();
        let node =
            (1..).zip(&*endpoints).find(|(_, endpoint)| endpoint.0 == host && endpoint.1 == port).map(|(node, _)| node);
        let connection = node.and_then(|node| Connection::open(self, node, &endpoints)).ok_or_else(|| {
            io::Error::new(ErrorKind::ConnectionRefused, format!("no embedded node is up at {host}:{port}"))
        })?;
        let (client, server) = tokio::io::duplex(PIPE_BYTES);
        Handle::try_current().map_err(io::Error::other)?.spawn(connection.serve(server));
        Ok(client)
    }

    /// Serves node 1 at `address`, and any other nodes on free ports of the same host. Port 0 picks a free one.
    ///
    /// # Errors
    ///
    /// If the address is in use or is not a loopback address. The broker has no security, so it must not be exposed.
    pub async fn listen(&self, address: SocketAddr) -> io::Result<TcpServer> {
        if !address.ip().is_loopback() {
            let message = format!(
                "the embedded broker has no security, so it listens only on loopback; try 127.0.0.1:{}",
                address.port()
            );
            return Err(io::Error::new(ErrorKind::InvalidInput, message));
        }
        let mut listeners = vec![TcpListener::bind(address).await?];
        for _ in 1..self.settings.nodes {
            listeners.push(TcpListener::bind((address.ip(), 0)).await?);
        }
        let addresses = listeners.iter().map(TcpListener::local_addr).collect::<io::Result<Vec<_>>>()?;
        let endpoints: Endpoints = addresses.iter().map(|bound| (bound.ip().to_string(), bound.port())).collect();
        let acceptors = (1..)
            .zip(listeners)
            .map(|(node, listener)| accept_connections(self.clone(), node, listener, endpoints.clone()));
        Ok(TcpServer { address: addresses[0], _acceptors: acceptors.collect() })
    }
}

async fn accept_connections(broker: Broker, node: i32, listener: TcpListener, endpoints: Endpoints) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                if stream.set_nodelay(true).is_ok()
                    && let Some(connection) = Connection::open(&broker, node, &endpoints)
                {
                    connections.spawn(connection.serve(stream));
                }
            }
            Err(error) => {
                tracing::warn!("the embedded broker could not accept a connection: {error}");
                tokio::time::sleep(ACCEPT_BACKOFF).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}
