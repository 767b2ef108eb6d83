//! Loads settings files, and asserts the effective settings.

mod bindings;
mod files;
mod native;
mod samples;
mod setting_tables;
mod spring;

use std::time::Duration;

use super::{Config, ConfigError, Loader, NoteKind};

const SECOND: Duration = Duration::from_secs(1);

fn make_loader(environment: &[(&str, &str)]) -> Loader {
    Loader::default().environment(environment.iter().copied())
}

/// Writes `files` to one directory, and loads the first.
fn load_files(loader: Loader, files: &[(&str, &[u8])]) -> Result<Config, ConfigError> {
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in files {
        std::fs::write(directory.path().join(name), content).unwrap();
    }
    loader.file(directory.path().join(files[0].0)).load()
}

fn load_yaml_with(loader: Loader, text: &str) -> Config {
    load_files(loader, &[("app.yml", text.as_bytes())]).unwrap()
}

fn load_yaml(text: &str) -> Config {
    load_yaml_with(make_loader(&[]), text)
}

fn load_properties(text: &str) -> Config {
    load_files(make_loader(&[]), &[("app.properties", text.as_bytes())]).unwrap()
}

#[track_caller]
fn assert_rejected(name: &str, text: &str, expected: &str) {
    let error = load_files(make_loader(&[]), &[(name, text.as_bytes())]).unwrap_err().to_string();
    assert!(error.contains(expected) && !error.contains('\n'), "expected `{expected}` in: {error}");
}

#[track_caller]
fn assert_note(config: &Config, kind: NoteKind, expected: &str) {
    assert!(config.notes.iter().any(|note| note.kind == kind && note.text.contains(expected)), "{:#?}", config.notes);
}

fn get_group(config: &Config) -> &str {
    config.listeners()[0].options.group.as_deref().unwrap()
}

fn get_bootstrap_servers(config: &Config) -> String {
    config.kafka.get("bootstrap.servers").unwrap()
}
