//! One PostgreSQL server per test, controlled through `scripts/postgres`.

use std::net::TcpListener;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};

/// Below the ephemeral port range, so that no outgoing connection binds a server's port while that server is down.
const DEFAULT_FIRST_PORT: u16 = 29_400;

/// A running server with an empty database. Dropping it stops the server.
#[derive(Debug)]
pub struct PostgresServer {
    port: u16,
    /// The connection URL.
    pub url: String,
}

impl PostgresServer {
    /// Starts a server on the next free port at or above `POSTGRES_PORT`.
    pub fn start() -> Self {
        let mut server = Self { port: allocate_port(), url: String::new() };
        server.url = server.run_script("start");
        server
    }

    /// Runs `scripts/postgres COMMAND` for this server, and returns its trimmed stdout.
    pub fn run_script(&self, command: &str) -> String {
        let output = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/postgres"))
            .arg(command)
            .env("POSTGRES_PORT", self.port.to_string())
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        assert!(output.status.success() || std::thread::panicking(), "scripts/postgres {command} failed");
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.run_script("stop");
    }
}

/// Never returns a port twice, because a port is unbound while its server is starting or down.
fn allocate_port() -> u16 {
    static ALLOCATED_COUNT: AtomicU16 = AtomicU16::new(0);
    let first_port = std::env::var("POSTGRES_PORT").map_or(DEFAULT_FIRST_PORT, |port| port.parse().unwrap());
    loop {
        let port = first_port + ALLOCATED_COUNT.fetch_add(1, Ordering::Relaxed);
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}
