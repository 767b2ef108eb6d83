//! Builds an app, its listeners and its producers from the effective settings.

use keylane_client::{Settings, Subscription};

use super::error::ConfigError;
use super::kafka;
use super::listener::{DEFAULT_LISTENER_NAME, ListenerConfig};
use super::resolved::Config;
use super::source::normalize_name;
use crate::app::App;
use crate::listener::Listener;

impl Config {
    /// An app with these settings and no listeners yet. Run it on [`Target::from_settings`](crate::Target::from_settings).
    pub fn app<State: Clone + Send + Sync + 'static>(&self, state: State) -> App<State> {
        // Each configured listener sets its own group, so this one applies only to listeners that are added in code.
        let group =
            [&self.defaults].into_iter().chain(&self.listeners).find_map(|listener| listener.options.group.as_ref());
        App::new(group.map_or("keylane", String::as_str), state)
            .settings(self.kafka.clone())
            .buffer(self.buffer)
            .shutdown_timeout(self.shutdown_timeout)
            .drain(self.drain)
    }

    /// The listener, or the Spring input binding, of this name.
    pub fn listener(&self, name: &str) -> Result<Listener, ConfigError> {
        find_by_name("listener", name, self.listeners(), |listener| &listener.name)?.build()
    }

    /// A listener on `topics` with the top-level settings of the file, as `@KafkaListener(topics = ..)` would be.
    pub fn listener_on(&self, topics: &[&str]) -> Result<Listener, ConfigError> {
        let topics: Vec<String> = topics.iter().map(|topic| topic.to_string()).collect();
        let mut config = ListenerConfig { name: topics.join(","), ..self.defaults.clone() };
        config.options.subscription = Subscription::Topics(topics);
        config.build()
    }

    /// The topic of the producer, or the Spring output binding, of this name, and the settings for
    /// [`Producer::connect_with`](crate::Producer::connect_with).
    pub fn producer(&self, name: &str) -> Result<(&str, Settings), ConfigError> {
        let producer = find_by_name("producer", name, &self.producers, |producer| &producer.name)?;
        Ok((&producer.topic, kafka::merge_overrides(&self.kafka, &producer.kafka)?))
    }
}

impl ListenerConfig {
    /// The listener that these settings describe.
    pub fn build(&self) -> Result<Listener, ConfigError> {
        let make_missing_key_error = |key: &str| {
            ConfigError::new(format_args!(
                "listener {} has no {key}: give --{key}, or set `{key}` in the settings",
                self.name
            ))
        };
        let mut listener = self.options.clone().on_exhausted(self.on_exhausted);
        let default_name = match self.get_pattern() {
            Some(pattern) => pattern.to_owned(),
            None if self.get_topics().is_empty() => return Err(make_missing_key_error("topic")),
            None => self.get_topics().join(","),
        };
        listener.name = if self.name == DEFAULT_LISTENER_NAME { default_name } else { self.name.clone() };
        let mut dead_letter_topic = self.dead_letter.clone();
        if listener.is_broadcast {
            // A broadcast listener is built without its group, so `{group}` has to be expanded here.
            listener.group = None;
            dead_letter_topic = self.dead_letter_topic();
        } else if listener.group.is_none() {
            return Err(make_missing_key_error("group"));
        }
        if let Some(topic) = dead_letter_topic {
            listener = listener.dead_letter(topic);
        }
        listener.kafka_overrides.extend(self.kafka.clone());
        Ok(listener)
    }
}

fn find_by_name<'a, T>(
    item_kind: &str,
    name: &str,
    items: &'a [T],
    get_name: fn(&T) -> &String,
) -> Result<&'a T, ConfigError> {
    items.iter().find(|item| normalize_name(get_name(item)) == normalize_name(name)).ok_or_else(|| {
        let names: Vec<&str> = items.iter().map(|item| get_name(item).as_str()).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        ConfigError::new(format_args!("the settings have no {item_kind} called {name}; they have {names}"))
    })
}
