//! Applies the sources of settings in order of precedence: the file, a client properties file, the environment, flags.

use std::fmt;
use std::path::{Path, PathBuf};

use keylane_client::Settings;

use super::error::{ConfigError, SourceLocation};
use super::kafka::UnknownProperty;
use super::placeholder::{Placeholders, require_utf8};
use super::resolved::Config;
use super::source::{self, Entry, Environment, Syntax};
use super::{native, spring};

impl Config {
    /// Loads the file at `path`, and applies the process's environment over it. [`Loader`] offers more sources.
    pub fn load(path: impl Into<PathBuf>) -> Result<Self, ConfigError> {
        Loader::default().file(path).load()
    }
}

/// Collects the sources of a [`Config`]. Regardless of the order of the calls, the precedence from highest to lowest
/// is: overrides, the environment, the client properties, the file.
#[derive(Clone)]
pub struct Loader {
    kafka_defaults: Settings,
    file: Option<PathBuf>,
    client_properties: Option<PathBuf>,
    profiles: Vec<String>,
    environment: Environment,
    overrides: Vec<Entry>,
}

/// Omits the environment and the overrides, which can contain secrets.
impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("file", &self.file)
            .field("client_properties", &self.client_properties)
            .field("profiles", &self.profiles)
            .finish_non_exhaustive()
    }
}

impl Default for Loader {
    fn default() -> Self {
        let variables = std::env::vars_os();
        let environment =
            variables.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
        Self {
            kafka_defaults: Settings::default(),
            file: None,
            client_properties: None,
            profiles: Vec::new(),
            environment: environment.collect(),
            overrides: Vec::new(),
        }
    }
}

impl Loader {
    /// Starts from these Kafka settings instead of keylane's defaults.
    pub fn kafka_defaults(mut self, settings: Settings) -> Self {
        self.kafka_defaults = settings;
        self
    }

    /// Reads keylane's own YAML, a Spring `application.yml` or `.properties`, or a Java client's properties.
    /// The format is detected from the keys.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.file = Some(path.into());
        self
    }

    /// Reads a Java client's properties file, whatever its name.
    pub fn client_properties(mut self, path: impl Into<PathBuf>) -> Self {
        self.client_properties = Some(path.into());
        self
    }

    /// Activates a Spring profile, instead of those that `spring.profiles.active` names.
    pub fn profile(mut self, name: impl Into<String>) -> Self {
        self.profiles.push(name.into());
        self
    }

    /// Uses these variables instead of the process's environment.
    pub fn environment<Text: Into<String>>(mut self, variables: impl IntoIterator<Item = (Text, Text)>) -> Self {
        self.environment = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
        self
    }

    /// Overrides `key`, such as `max-attempts`, for the app or for every listener, as the flag of that name does.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        self.overrides.push(Entry::from_override(key, value, &format!("--{key}")));
        self
    }

    /// Overrides a Kafka client property everywhere, as `-X` does.
    pub fn set_kafka(mut self, name: &str, value: &str) -> Self {
        self.overrides.push(Entry::from_override(&format!("kafka[{name}]"), value, "-X"));
        self
    }

    /// Reads all sources, and fails on the first invalid setting.
    pub fn load(&self) -> Result<Config, ConfigError> {
        let mut config = Config { kafka: self.kafka_defaults.clone(), ..Config::default() };
        if let Some(path) = &self.file {
            self.read_file(&mut config, path)?;
        }
        if !self.profiles.is_empty() && !config.is_from_spring {
            return Err(ConfigError::new("profiles belong to Spring files, and no Spring file was given"));
        }
        if let Some(path) = &self.client_properties {
            apply_client_properties(&mut config, &source::read_documents(path, Syntax::Properties)?.concat())?;
        }
        native::apply_environment(&mut config, &self.environment)?;
        for entry in &self.overrides {
            native::apply_top_level_key(&mut config, entry)?;
        }
        config.reset_inherited_on_exhausted();
        if config.is_from_spring {
            spring::add_difference_notes(&mut config);
        }
        Ok(config)
    }

    fn read_file(&self, config: &mut Config, path: &Path) -> Result<(), ConfigError> {
        let syntax = Syntax::from_path(path);
        let documents = source::read_documents(path, syntax)?;
        let entries = documents.concat();
        if entries.is_empty() {
            return Err(SourceLocation::from_file(path).make_error("holds no settings"));
        }
        if entries.iter().any(spring::is_spring_key) {
            return spring::apply_file(config, path, documents, &self.profiles, &self.environment);
        }
        let is_prefixed = entries.iter().any(|entry| entry.has_prefix("keylane"));
        if syntax == Syntax::Properties && !is_prefixed {
            return apply_client_properties(config, &entries);
        }
        let placeholders = Placeholders { environment: &self.environment, entries: &entries };
        // Keys that start with `x-` are ignored, so that they can hold YAML anchors.
        let native_entries =
            entries.iter().filter(|entry| !entry.path.first().is_some_and(|first| first.starts_with("x-")));
        let native_entries = native_entries.map(|entry| {
            let path = entry.strip_prefix("keylane").unwrap_or(&entry.path).to_vec();
            Ok(Entry { path, ..placeholders.resolve(entry)? })
        });
        native::apply_file(config, &native_entries.collect::<Result<Vec<_>, _>>()?)
    }
}

/// Java gives `${` no meaning here, and a password may contain it, so there are no placeholders.
fn apply_client_properties(config: &mut Config, entries: &[Entry]) -> Result<(), ConfigError> {
    for entry in entries {
        if spring::is_spring_key(entry) {
            return Err(entry
                .location
                .make_error("this is a Spring file, not a client's properties: give it to `keylane run --config`"));
        }
        require_utf8(entry)?;
        native::apply_kafka_property(config, &entry.path.join("."), entry, UnknownProperty::Warn)?;
    }
    Ok(())
}
