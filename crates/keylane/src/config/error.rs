//! The location of a setting, and the errors and notes that refer to one.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// The origin of a setting: a key on a line of a file, an environment variable or a flag.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct SourceLocation {
    file: Option<Arc<Path>>,
    line: Option<usize>,
    key: Option<String>,
}

impl SourceLocation {
    pub(super) fn from_file(path: &Path) -> Self {
        Self { file: Some(path.into()), ..Self::default() }
    }

    pub(super) fn with_line(&self, line: usize) -> Self {
        Self { line: Some(line), ..self.clone() }
    }

    pub(super) fn with_key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub(super) fn has_key_suffix(&self, suffix: &str) -> bool {
        self.key.as_ref().is_some_and(|key| key.ends_with(suffix))
    }

    pub(super) fn make_error(&self, message: impl fmt::Display) -> ConfigError {
        ConfigError { location: self.clone(), message: message.to_string(), source: None }
    }

    pub(super) fn make_note(&self, kind: NoteKind, message: impl fmt::Display) -> Note {
        Note { kind, text: self.format_message(message) }
    }

    /// Returns `FILE:LINE: KEY: message` on one line, without the parts that are unknown.
    fn format_message(&self, message: impl fmt::Display) -> String {
        let position = self.file.as_ref().map(|file| match self.line {
            Some(line) => format!("{}:{line}", file.display()),
            None => file.display().to_string(),
        });
        let parts: Vec<String> = position.into_iter().chain(self.key.clone()).chain([message.to_string()]).collect();
        parts.join(": ").replace(['\r', '\n'], " ")
    }
}

/// An invalid setting, or a settings file that cannot be read.
///
/// `Display` prints one line, which starts with the file, line and key if they are known.
#[derive(Clone, Debug)]
pub struct ConfigError {
    location: SourceLocation,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl ConfigError {
    /// Returns an error without a location.
    pub(super) fn new(message: impl fmt::Display) -> Self {
        SourceLocation::default().make_error(message)
    }

    /// Returns an error without a location for a Kafka property that the client rejected.
    pub(super) fn from_client_error(error: keylane_client::Error) -> Self {
        Self::new(&error).with_source(error)
    }

    /// Sets the cause, whose text the message must already include.
    pub(super) fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// The settings file, if the error is in one.
    pub fn file(&self) -> Option<&Path> {
        self.location.file.as_deref()
    }

    /// The line of that file, from 1.
    pub fn line(&self) -> Option<usize> {
        self.location.line
    }

    /// The key, environment variable or flag, as the user wrote it.
    pub fn key(&self) -> Option<&str> {
        self.location.key.as_deref()
    }

    /// The description of the error, without its location.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.location.format_message(&self.message))
    }
}

impl std::error::Error for ConfigError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}

/// A diagnostic about the settings that is not an error.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Note {
    /// Its category.
    pub kind: NoteKind,
    /// One line, which starts with the file, line and key if they are known.
    pub text: String,
}

impl Note {
    pub(super) fn new(kind: NoteKind, text: impl fmt::Display) -> Self {
        SourceLocation::default().make_note(kind, text)
    }
}

/// The category of a [`Note`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoteKind {
    /// The setting probably does not do what its author intended.
    Warning,
    /// keylane behaves differently from Spring here.
    Difference,
    /// The key is recognized and ignored.
    WithoutEffect,
    /// A recommended change.
    Tip,
}
