//! `Config`: the effective settings, once every source has been applied.

use std::time::Duration;

use keylane_client::Settings;

use super::error::Note;
use super::listener::{ListenerConfig, ProducerConfig};
use crate::app::{DEFAULT_BUFFER_BYTES, DEFAULT_SHUTDOWN_TIMEOUT};
use crate::listener::Exhausted;
use crate::stop::Drain;

/// The effective settings. `Display` prints them with their notes, and hides secrets.
#[derive(Clone)]
pub struct Config {
    /// The Kafka client properties of the whole app.
    pub kafka: Settings,
    /// The memory budget for records, in bytes.
    pub buffer: usize,
    /// The time limit of a shutdown.
    pub shutdown_timeout: Duration,
    /// Which records a graceful shutdown processes.
    pub drain: Drain,
    /// The named destinations.
    pub producers: Vec<ProducerConfig>,
    /// Warnings and other diagnostics about the settings.
    pub notes: Vec<Note>,
    /// The active Spring profiles.
    pub profiles: Vec<String>,
    /// The top-level keys, which each listener inherits. If `listeners` is empty, this is the only listener.
    pub(super) defaults: ListenerConfig,
    pub(super) listeners: Vec<ListenerConfig>,
    pub(super) is_from_spring: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            kafka: Settings::default(),
            buffer: DEFAULT_BUFFER_BYTES,
            shutdown_timeout: DEFAULT_SHUTDOWN_TIMEOUT,
            drain: Drain::default(),
            producers: Vec::new(),
            notes: Vec::new(),
            profiles: Vec::new(),
            defaults: ListenerConfig::default(),
            listeners: Vec::new(),
            is_from_spring: false,
        }
    }
}

impl Config {
    /// The listeners, in file order. If the file has none, its top-level keys describe one, which is named `default`
    /// here and after its topics once it runs.
    pub fn listeners(&self) -> &[ListenerConfig] {
        if self.listeners.is_empty() { std::slice::from_ref(&self.defaults) } else { &self.listeners }
    }

    /// A top-level `on-exhausted` applies only to listeners without a dead-letter topic. Both keys at the same level
    /// are rejected when the app is validated.
    pub(super) fn reset_inherited_on_exhausted(&mut self) {
        let inherited = self.defaults.dead_letter.is_none().then_some(self.defaults.on_exhausted);
        for listener in &mut self.listeners {
            if listener.dead_letter.is_some() && Some(listener.on_exhausted) == inherited {
                listener.on_exhausted = Exhausted::default();
            }
        }
    }

    pub(super) fn iter_listeners_and_defaults(&mut self) -> impl Iterator<Item = &mut ListenerConfig> {
        self.listeners.iter_mut().chain([&mut self.defaults])
    }
}
