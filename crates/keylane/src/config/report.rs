//! Prints the effective settings and their notes, with secrets hidden: the output of `keylane run --check`.

use std::fmt;

use super::app_settings::APP_SETTINGS;
use super::error::NoteKind;
use super::kafka;
use super::listener::KafkaOverrides;
use super::resolved::Config;
use super::setting::list_values;

const HEADINGS: [(NoteKind, &str); 4] = [
    (NoteKind::Warning, "Warnings"),
    (NoteKind::Difference, "Differences from Spring"),
    (NoteKind::WithoutEffect, "Keys without effect"),
    (NoteKind::Tip, "Tip"),
];

impl fmt::Display for Config {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_from_spring {
            writeln!(out, "profiles: {}", self.profiles.join(","))?;
        }
        for (key, value) in list_values(APP_SETTINGS, self) {
            writeln!(out, "{key}: {value}")?;
        }
        writeln!(out, "listeners:")?;
        for listener in self.listeners() {
            self.write_section_item(out, &listener.name, listener.list_effective_values(), &listener.kafka)?;
        }
        if !self.producers.is_empty() {
            writeln!(out, "producers:")?;
        }
        for producer in &self.producers {
            self.write_section_item(
                out,
                &producer.name,
                vec![("topic".into(), producer.topic.clone())],
                &producer.kafka,
            )?;
        }
        writeln!(out, "kafka:")?;
        // Each listener shows its own group.
        for (name, value) in
            self.kafka.in_force().iter().filter(|(name, value)| *name != "group.id" && !value.is_empty())
        {
            writeln!(out, "  {name}: {value}")?;
        }
        self.write_notes(out)
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Config {
    fn write_section_item(
        &self,
        out: &mut fmt::Formatter<'_>,
        name: &str,
        keys: Vec<(String, String)>,
        overrides: &KafkaOverrides,
    ) -> fmt::Result {
        writeln!(out, "  {name}:")?;
        for (key, value) in keys {
            writeln!(out, "    {key}: {value}")?;
        }
        // The client prints the values, since it knows which are secret.
        let effective_properties =
            kafka::merge_overrides(&self.kafka, overrides).map(|settings| settings.in_force()).unwrap_or_default();
        for (name, value) in effective_properties.iter().filter(|(name, _)| overrides.contains_key(*name)) {
            writeln!(out, "    kafka.{name}: {value}")?;
        }
        Ok(())
    }

    fn write_notes(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (kind, heading) in HEADINGS {
            let mut notes = self.notes.iter().filter(|note| note.kind == kind).peekable();
            if notes.peek().is_some() {
                writeln!(out, "\n{heading}:")?;
            }
            for note in notes {
                writeln!(out, "  - {}", note.text)?;
            }
        }
        Ok(())
    }
}
