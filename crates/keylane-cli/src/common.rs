//! The flags that every command takes, and the settings that they resolve to.

use std::path::PathBuf;

use clap::ArgAction;
use keylane::config::{Config, Loader, NoteKind};
use keylane_client::{Client, Settings};
use tracing::Level;

use crate::error::{Error, Result};
use crate::logging::LogFormat;

#[derive(clap::Args)]
#[command(next_help_heading = "Common options", next_display_order = 1000)]
pub(crate) struct CommonArgs {
    /// Brokers to connect to, as host:port,host:port [default: localhost:9092]
    #[arg(long, global = true, value_name = "BROKERS", aliases = ["bootstrap-servers", "broker-list"])]
    bootstrap_server: Option<String>,
    /// A Java client's properties file, as for TLS and SASL
    #[arg(long, global = true, value_name = "FILE", aliases = ["consumer.config", "producer.config"])]
    command_config: Option<PathBuf>,
    /// A Kafka property, such as -X session.timeout.ms=6000. May be repeated
    #[arg(short = 'X', long = "command-property", global = true, value_name = "NAME=VALUE")]
    #[arg(aliases = ["consumer-property", "producer-property"])]
    properties: Vec<String>,
    /// Log more: -v each step, -vv each request
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
    /// Log only errors
    #[arg(short, long, global = true, conflicts_with = "verbose")]
    quiet: bool,
    /// How the log is written to stderr
    #[arg(long, global = true, value_name = "FORMAT", env = "KEYLANE_LOG_FORMAT", default_value = "text")]
    pub(crate) log_format: LogFormat,
    #[arg(long, global = true, hide = true)]
    zookeeper: Option<String>,
}

impl CommonArgs {
    /// Rejects the combinations that clap cannot check.
    pub(crate) fn validate(&self) -> Result<()> {
        if self.zookeeper.is_some() {
            return Err(Error::usage(
                "keylane connects to brokers, not to ZooKeeper: use --bootstrap-server, usually with port 9092",
            ));
        }
        // If a global flag appears both before and after the subcommand, clap keeps only the later values.
        let flag_count = std::env::args_os().filter(|argument| argument.as_encoded_bytes().starts_with(b"-X")).count();
        if flag_count > self.properties.len() {
            return Err(Error::usage("put every -X after the command's name"));
        }
        Ok(())
    }

    pub(crate) fn get_log_level(&self) -> Option<Level> {
        match self.verbose {
            0 => self.quiet.then_some(Level::ERROR),
            1 => Some(Level::DEBUG),
            _ => Some(Level::TRACE),
        }
    }

    /// Whether the command line specifies a cluster.
    pub(crate) fn has_cluster_flag(&self) -> bool {
        self.bootstrap_server.is_some() || self.command_config.is_some() || self.has_property("bootstrap.servers")
    }

    /// Whether `-X` sets the property `name`.
    fn has_property(&self, name: &str) -> bool {
        self.properties.iter().filter_map(|property| property.split_once('=')).any(|(key, _)| key.trim() == name)
    }

    /// Returns a loader with the sources that these flags specify. A command can add its own.
    pub(crate) fn build_loader(&self) -> Result<Loader> {
        let mut loader = Loader::default();
        if let Some(path) = &self.command_config {
            loader = loader.client_properties(path);
        }
        for property in &self.properties {
            // The text is not repeated in the error, since it may be a password.
            let (name, value) =
                property.split_once('=').ok_or_else(|| Error::usage("-X takes NAME=VALUE, such as -X acks=all"))?;
            loader = loader.set_kafka(name.trim(), value);
        }
        if let Some(brokers) = &self.bootstrap_server {
            loader = loader.set("bootstrap-server", brokers);
        }
        Ok(loader)
    }

    pub(crate) fn load_settings(&self) -> Result<Settings> {
        self.load_settings_with_defaults(Settings::default())
    }

    /// Applies the user's settings over a tool's `defaults`.
    ///
    /// A tool often runs with a service's properties file or environment. With the service's `group.id` it would commit
    /// for the service, and with its `group.instance.id` it would fence the service, so it takes neither from there.
    pub(crate) fn load_settings_with_defaults(&self, defaults: Settings) -> Result<Settings> {
        let mut config = self.build_loader()?.kafka_defaults(defaults).load()?;
        log_warnings(&config);
        if self.has_property("group.id") {
            tracing::warn!("-X group.id is ignored: only --group selects a group");
        }
        config.kafka.group.id.clear();
        if !self.has_property("group.instance.id") {
            config.kafka.group.instance_id = None;
        }
        Ok(config.kafka)
    }

    pub(crate) async fn connect(&self) -> Result<Client> {
        Ok(Client::connect(self.load_settings()?).await?)
    }
}

/// Logs the warnings of `config`. Only `run --check` prints its other notes.
pub(crate) fn log_warnings(config: &Config) {
    for note in config.notes.iter().filter(|note| note.kind == NoteKind::Warning) {
        tracing::warn!("{}", note.text);
    }
}
