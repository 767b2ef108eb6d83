//! Whether a Spring Cloud Stream binding is an input or an output.
//!
//! Spring knows it from the Java code, so a file need not declare it. Consuming an output would take records from the group
//! of another service, so conflicting evidence makes a binding an output.

use super::properties::Properties;
use crate::config::error::{ConfigError, Note, NoteKind};
use crate::config::source::normalize_name;

pub(super) const STREAM: &str = "spring.cloud.stream";
const OUTPUT_WORDS: [&str; 3] = ["out", "outbound", "outgoing"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Input,
    Output,
}

/// Which kinds of keys a binding has of its own.
pub(super) struct BindingKeys {
    pub(super) has_group: bool,
    pub(super) has_consumer: bool,
    pub(super) has_producer: bool,
}

/// The bindings whose direction the file states, by relaxed name.
pub(super) struct Declarations(Vec<(String, Direction)>);

impl Declarations {
    pub(super) fn read(properties: &Properties) -> Result<Self, ConfigError> {
        let mut declarations = Vec::new();
        // `source` is the name that `output-bindings` had in earlier versions.
        for (key, direction) in [
            ("input-bindings", Direction::Input),
            ("output-bindings", Direction::Output),
            ("source", Direction::Output),
        ] {
            if let Some(entry) = properties.get_entry(&format!("{STREAM}.{key}"))? {
                declarations.extend(entry.join_items().split([';', ',']).map(|name| (normalize_name(name), direction)));
            }
        }
        for alias in properties.get_map(&format!("{STREAM}.function.bindings"))? {
            if let Some(direction) = get_function_direction(&alias.path.join(".")) {
                declarations.push((normalize_name(&alias.join_items()), direction));
            }
        }
        Ok(Self(declarations))
    }

    /// The declared direction of the binding `name`, or else the one that its name and `keys` imply.
    pub(super) fn get_direction(&self, name: &str, keys: BindingKeys, notes: &mut Vec<Note>) -> Direction {
        let relaxed_name = normalize_name(name);
        if let Some((_, direction)) = self.0.iter().find(|(declared, _)| *declared == relaxed_name) {
            return *direction;
        }
        if let Some(direction) = get_function_direction(name) {
            return direction;
        }
        let suggests_input = keys.has_group || keys.has_consumer || has_input_suffix(name);
        let suggests_output = has_output_word(name) || (keys.has_producer && !keys.has_consumer);
        if suggests_input && suggests_output {
            let text = format_args!(
                "{name} is not consumed, since its name or its producer settings make it an output; if it is an input, list it in {STREAM}.input-bindings"
            );
            notes.push(Note::new(NoteKind::Warning, text));
        }
        if suggests_input && !suggests_output { Direction::Input } else { Direction::Output }
    }
}

/// The direction in a name that Spring generates for a function: `x-in-0` or `x-out-0`.
fn get_function_direction(name: &str) -> Option<Direction> {
    let words = split_words(name);
    let [.., direction, index] = words.as_slice() else { return None };
    index.parse::<u32>().ok()?;
    match direction.as_str() {
        "in" => Some(Direction::Input),
        "out" => Some(Direction::Output),
        _ => None,
    }
}

fn has_input_suffix(name: &str) -> bool {
    let lower_case = name.to_lowercase();
    let last_word = lower_case.rsplit(['-', '_']).find(|word| word.parse::<u32>().is_err()).unwrap_or_default();
    last_word == "in" || last_word.ends_with("input")
}

fn has_output_word(name: &str) -> bool {
    let is_output_word = |word: &String| {
        let word = word.trim_end_matches(|character: char| character.is_ascii_digit());
        OUTPUT_WORDS.contains(&word) || word.ends_with("output")
    };
    !has_input_suffix(name) && split_words(name).iter().any(is_output_word)
}

/// The lower-case words of a name in kebab-case, snake_case or camelCase.
fn split_words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for character in name.chars() {
        if character.is_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        follows_lower_case = character.is_lowercase();
        spaced.push(if character.is_alphanumeric() { character } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}
