//! Selects topics by a regular expression.

use regex_lite::Regex;

use crate::{Error, Result};

/// A regular expression that has to match a topic's whole name, as in Java's client.
#[derive(Clone, Debug)]
pub struct TopicPattern {
    included: Regex,
    excluded: Vec<Regex>,
}

impl TopicPattern {
    /// Fails unless `pattern` is a regular expression.
    pub fn new(pattern: &str) -> Result<Self> {
        Ok(Self { included: compile_anchored(pattern)?, excluded: Vec::new() })
    }

    /// Excludes the topics whose whole name matches one of `patterns`.
    pub fn except(mut self, patterns: &[String]) -> Result<Self> {
        for pattern in patterns {
            self.excluded.push(compile_anchored(pattern)?);
        }
        Ok(self)
    }

    /// Whether it matches the whole of `topic`.
    pub fn matches(&self, topic: &str) -> bool {
        self.included.is_match(topic) && !self.excluded.iter().any(|regex| regex.is_match(topic))
    }
}

fn compile_anchored(pattern: &str) -> Result<Regex> {
    // Compiled without anchors first, so that an unbalanced parenthesis cannot escape the enclosing group.
    Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).map_err(|error| {
        Error::invalid_settings(format!(
            "the pattern {pattern:?} is not a regular expression such as 'orders.*': {error}"
        ))
    })
}
