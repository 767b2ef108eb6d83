//! The source of sockets. Tests and simulations supply in-memory pipes instead of TCP.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

pub use futures_util::future::BoxFuture;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, lookup_host};

/// Frequent enough for NAT gateways and load balancers, whose idle timeouts start at about a minute.
const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10)).with_retries(3);

/// A bidirectional byte stream to a broker.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for T {}

/// The settings that apply to a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SocketOptions {
    /// `socket.keepalive.enable`.
    pub keepalive: bool,
}

/// Opens streams. The client adds TLS and timeouts on top.
pub trait Transport: Send + Sync + 'static {
    /// Opens a stream to `host` and `port`.
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>>;

    /// As [`connect`](Self::connect), for a transport that has sockets to apply the options to.
    fn connect_with_options(
        &self,
        host: &str,
        port: u16,
        _options: SocketOptions,
    ) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        self.connect(host, port)
    }

    /// The IP addresses of `host`, which the client passes to `connect` one by one. By default, `host` itself.
    fn resolve_host(&self, host: &str) -> BoxFuture<'static, io::Result<Vec<String>>> {
        Box::pin(std::future::ready(Ok(vec![host.to_owned()])))
    }
}

/// TCP, with the operating system's resolver.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tcp;

impl Transport for Tcp {
    fn connect(&self, host: &str, port: u16) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        self.connect_with_options(host, port, SocketOptions { keepalive: true })
    }

    fn connect_with_options(
        &self,
        host: &str,
        port: u16,
        options: SocketOptions,
    ) -> BoxFuture<'static, io::Result<Box<dyn Stream>>> {
        let host = host.to_owned();
        Box::pin(async move { Ok(Box::new(open_socket(&host, port, options).await?) as Box<dyn Stream>) })
    }

    fn resolve_host(&self, host: &str) -> BoxFuture<'static, io::Result<Vec<String>>> {
        let host = host.to_owned();
        Box::pin(async move { Ok(lookup_host((host, 0)).await?.map(format_ip).collect()) })
    }
}

async fn open_socket(host: &str, port: u16, options: SocketOptions) -> io::Result<TcpStream> {
    let socket = TcpStream::connect((host, port)).await?;
    socket.set_nodelay(true)?;
    if options.keepalive {
        SockRef::from(&socket).set_tcp_keepalive(&KEEPALIVE)?;
    }
    Ok(socket)
}

fn format_ip(address: SocketAddr) -> String {
    match address {
        SocketAddr::V6(address) if address.scope_id() != 0 => format!("{}%{}", address.ip(), address.scope_id()),
        _ => address.ip().to_string(),
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn keepalive_follows_the_option() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        for keepalive in [true, false] {
            let socket = open_socket("127.0.0.1", port, SocketOptions { keepalive }).await.unwrap();
            assert_eq!(SockRef::from(&socket).keepalive().unwrap(), keepalive);
        }
    }
}
