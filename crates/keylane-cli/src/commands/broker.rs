//! `keylane broker`: serves the embedded broker on a loopback port until it receives a signal.

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};

use bytesize::ByteSize;
use clap::value_parser;
use keylane_broker::Broker;

use crate::error::{Error, Result};
use crate::interrupt;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The loopback address to listen on. With port 0 the system assigns one, which is printed
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:9092", value_parser = parse_listen_address)]
    listen: SocketAddr,
    /// The partition count of topics that are created without one
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(i32).range(1..=10_000))]
    partitions: i32,
    /// The memory limit for records. Writes beyond it are rejected [default: 1GiB]
    #[arg(long, value_name = "SIZE")]
    memory: Option<ByteSize>,
}

pub(crate) async fn run(args: Args) -> Result<()> {
    let interrupted = interrupt::watch_signals()?;
    let mut builder = Broker::builder().default_partitions(args.partitions);
    if let Some(memory) = args.memory {
        builder = builder.memory_limit(usize::try_from(memory.as_u64()).unwrap_or(usize::MAX));
    }
    let listening = builder.build().listen(args.listen).await.map_err(|error| {
        Error::failed(format_args!("cannot listen on {}: {error}; choose another address with --listen", args.listen))
    })?;
    tracing::info!("this broker is for development only: it has no security, and its records are gone when it stops");
    writeln!(io::stdout(), "{}", listening.address())?;
    interrupted.cancelled().await;
    Ok(())
}

fn parse_listen_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port_text = text.strip_prefix("localhost:").or(text.strip_prefix(':')).unwrap_or(text);
    let address =
        port_text.parse().map(|port: u16| SocketAddr::from((Ipv4Addr::LOCALHOST, port))).or_else(|_| text.parse());
    match address {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        Ok(_) => Err("the broker has no security, so it listens on loopback only, such as 127.0.0.1:9092"),
        Err(_) => Err("expected an address with a port, such as 127.0.0.1:9092"),
    }
}
