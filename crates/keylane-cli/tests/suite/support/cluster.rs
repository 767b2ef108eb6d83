//! The cluster of one test, and the commands that run against it.

use keylane_client::{Client, Settings};
use tokio::process::Command;

use super::command::{CommandOutput, make_command};
use crate::Backend;

pub(crate) struct Cluster {
    pub(crate) backend: Backend,
    suffix: u32,
}

impl Cluster {
    pub(crate) async fn start() -> Self {
        Self { backend: Backend::start().await, suffix: fastrand::u32(..) }
    }

    pub(crate) fn get_address(&self) -> String {
        self.backend.get_address()
    }

    /// Returns a topic or group name that no other test uses. Equal prefixes give equal names.
    pub(crate) fn make_name(&self, prefix: &str) -> String {
        format!("{prefix}-{:08x}", self.suffix)
    }

    /// Returns a command that runs the binary with `arguments` against this cluster.
    pub(crate) fn make_command(&self, arguments: &str) -> Command {
        make_command(&format!("{arguments} --bootstrap-server {}", self.get_address()))
    }

    /// Runs the binary against this cluster.
    pub(crate) async fn run(&self, arguments: &str) -> CommandOutput {
        CommandOutput::capture(&mut self.make_command(arguments)).await
    }

    /// Creates a topic with `keylane topics`, and returns its name from [`make_name`](Self::make_name).
    pub(crate) async fn create_topic(&self, prefix: &str, flags: &str) -> String {
        let name = self.make_name(prefix);
        self.run(&format!("topics --create --topic {name} {flags}")).await.expect_success();
        name
    }

    /// Runs `keylane produce` on `input`.
    pub(crate) async fn produce(&self, topic: &str, flags: &str, input: impl AsRef<[u8]>) -> CommandOutput {
        CommandOutput::capture_with_input(&mut self.make_command(&format!("produce --topic {topic} {flags}")), input)
            .await
    }

    /// Returns the stdout of `keylane consume --until-end`.
    pub(crate) async fn consume(&self, topic: &str, flags: &str) -> String {
        self.run(&format!("consume --topic {topic} --until-end {flags}")).await.expect_success()
    }

    pub(crate) async fn connect_client(&self) -> Client {
        Client::connect(Settings::new(&self.get_address()).unwrap()).await.unwrap()
    }
}
