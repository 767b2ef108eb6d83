//! Expands `${NAME}` and `${NAME:default}` from the environment, then from the file's own keys.

use super::error::ConfigError;
use super::source::{Entry, Environment, MAX_FILE_BYTES};

/// Bounds cycles, and the exponential growth of a chain in which each key refers to the next one twice.
const MAX_EXPANSIONS: usize = 256;

pub(super) struct Placeholders<'a> {
    pub(super) environment: &'a Environment,
    pub(super) entries: &'a [Entry],
}

impl Placeholders<'_> {
    /// Returns `entry` with its placeholders expanded. Only keys that keylane uses are resolved, so a file may refer to
    /// variables that only other parts of a service need.
    pub(super) fn resolve(&self, entry: &Entry) -> Result<Entry, ConfigError> {
        let items = entry.items.iter().map(|item| self.expand(item, &mut 0)).collect::<Result<_, _>>();
        let entry = Entry { items: items.map_err(|message| entry.location.make_error(message))?, ..entry.clone() };
        require_utf8(&entry)?;
        Ok(entry)
    }

    fn expand(&self, text: &str, expansion_count: &mut usize) -> Result<String, String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, after)) = rest.split_once("${") {
            if let Some(before) = before.strip_suffix('\\') {
                expanded.extend([before, "${"]);
                rest = after;
                continue;
            }
            let end = find_outside_braces(after, '}')
                .ok_or(r"`${` is never closed: add `}`, or write `\${` to mean it literally")?;
            expanded.extend([before, &self.expand_placeholder(&after[..end], expansion_count)?]);
            if expanded.len() as u64 > MAX_FILE_BYTES {
                return Err("its placeholders expand to more than the size limit of a file".into());
            }
            rest = &after[end + 1..];
        }
        Ok(expanded + rest)
    }

    fn expand_placeholder(&self, body: &str, expansion_count: &mut usize) -> Result<String, String> {
        *expansion_count += 1;
        if *expansion_count > MAX_EXPANSIONS {
            return Err(format!("its placeholders form a cycle, or number more than {MAX_EXPANSIONS}"));
        }
        let (name, default) = match find_outside_braces(body, ':') {
            Some(colon) => (&body[..colon], Some(&body[colon + 1..])),
            None => (body, None),
        };
        let name = self.expand(name.trim(), expansion_count)?;
        if let Some(value) = self.get_variable(&name).or_else(|| generate_random_value(&name)) {
            return Ok(value);
        }
        // In `group: ${GROUP:dev}`, the upper-case name refers to a variable, and not to the key `group`.
        let may_be_key = name.contains(char::is_lowercase);
        match (self.entries.iter().rfind(|entry| may_be_key && entry.has_key(&name)), default) {
            (Some(entry), _) => self.expand(&entry.join_items(), expansion_count),
            (None, Some(default)) => self.expand(default, expansion_count),
            (None, None) => Err(format!("{name} is not set: set it in the environment, or write ${{{name}:default}}")),
        }
    }

    fn get_variable(&self, name: &str) -> Option<String> {
        let upper = name.to_uppercase().replace('.', "_");
        [name, &upper.replace('-', ""), &upper.replace('-', "_")]
            .iter()
            .find_map(|name| self.environment.get(*name).cloned())
    }
}

/// Rejects a value in which decoding had to replace bytes.
pub(super) fn require_utf8(entry: &Entry) -> Result<(), ConfigError> {
    if entry.items.iter().any(|item| item.contains(char::REPLACEMENT_CHARACTER)) {
        return Err(entry.location.make_error("the value is not UTF-8: save the file as UTF-8"));
    }
    Ok(())
}

/// Spring's `${random.*}`, which files use to give each instance a group or client id of its own.
fn generate_random_value(name: &str) -> Option<String> {
    match name.strip_prefix("random.")? {
        "uuid" => Some(uuid::Builder::from_random_bytes(fastrand::u128(..).to_be_bytes()).into_uuid().to_string()),
        "value" => Some(format!("{:032x}", fastrand::u128(..))),
        "int" => Some(fastrand::i32(..).to_string()),
        "long" => Some(fastrand::i64(..).to_string()),
        _ => None,
    }
}

fn find_outside_braces(text: &str, target: char) -> Option<usize> {
    let mut depth = 0_usize;
    text.find(|character| {
        let found = depth == 0 && character == target;
        match character {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        found
    })
}
