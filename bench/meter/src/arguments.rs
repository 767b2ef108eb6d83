//! The command line: `name=value` pairs. If a name repeats, the last value applies.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result};

/// A contestant's arguments.
pub struct Arguments(BTreeMap<String, String>);

impl Arguments {
    /// Reads this process's command line.
    pub fn parse() -> Result<Self> {
        let pairs = std::env::args().skip(1).map(|argument| {
            let (name, value) = argument.split_once('=').with_context(|| format!("{argument} is not name=value"))?;
            Ok((name.to_owned(), value.to_owned()))
        });
        pairs.collect::<Result<_>>().map(Self)
    }

    /// The value of an optional argument.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The value of a required argument.
    pub fn get_required(&self, name: &str) -> Result<&str> {
        self.get(name).with_context(|| format!("{name}= is missing"))
    }

    /// The value of a required non-negative integer.
    pub fn get_number(&self, name: &str) -> Result<usize> {
        self.get_required(name)?.parse().with_context(|| format!("{name}= needs a number"))
    }

    /// Reads the lines of the file whose path is the argument `name`.
    pub fn read_lines(&self, name: &str) -> Result<Vec<String>> {
        let path = self.get_required(name)?;
        Ok(fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?.lines().map(Into::into).collect())
    }

    /// The pairs with a dot in the name, which are passed to the Kafka client unchanged.
    pub fn list_kafka_settings(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter(|(name, _)| name.contains('.')).map(|(name, value)| (name.as_str(), value.as_str()))
    }
}
