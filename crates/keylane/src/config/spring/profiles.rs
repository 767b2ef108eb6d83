//! Selects the documents, and the `application-PROFILE` files, of the active profiles.

use std::iter::Peekable;
use std::path::Path;

use super::properties::Properties;
use crate::config::error::ConfigError;
use crate::config::source::{self, Document, Entry, Environment, Syntax};
use crate::config::value::{self, ParseResult};

/// The second is the spelling from before Spring Boot 2.4.
const PROFILE_CONDITIONS: [&str; 2] = ["spring.config.activate.on-profile", "spring.profiles"];
const PLATFORM_CONDITION: &str = "spring.config.activate.on-cloud-platform";
/// Bounds the recursion of the expression parser.
const MAX_EXPRESSION_BYTES: usize = 1024;

/// Returns the active profiles, and their entries in ascending order of precedence.
pub(super) fn select_entries(
    path: &Path,
    mut documents: Vec<Document>,
    requested: &[String],
    environment: &Environment,
) -> Result<(Vec<String>, Vec<Entry>), ConfigError> {
    let is_conditional =
        |entry: &Entry| PROFILE_CONDITIONS.iter().chain([&PLATFORM_CONDITION]).any(|key| entry.has_key(key));
    let unconditional = documents.iter().filter(|document| !document.iter().any(is_conditional));
    let active =
        resolve_active_profiles(&Properties::new(unconditional.flatten().cloned().collect(), environment), requested)?;
    for profile in &active {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        for extension in ["yaml", "yml", "properties"] {
            let sibling = path.with_file_name(format!("{stem}-{profile}.{extension}"));
            if sibling.exists() {
                documents.extend(source::read_documents(&sibling, Syntax::from_path(&sibling))?);
            }
        }
    }
    let mut entries = Vec::new();
    for document in documents {
        if is_document_active(&document, &active, environment)? {
            entries.extend(document);
        }
    }
    Ok((active, entries))
}

fn resolve_active_profiles(properties: &Properties, requested: &[String]) -> Result<Vec<String>, ConfigError> {
    let get_list = |key: &str| properties.get(key, |text| Ok(value::parse_list(text)));
    let mut pending = get_list("spring.profiles.include")?.unwrap_or_default();
    if requested.is_empty() {
        pending.extend(get_list("spring.profiles.active")?.unwrap_or_default());
    } else {
        pending.extend(value::parse_list(&requested.join(",")));
    }
    if pending.is_empty() {
        pending = get_list("spring.profiles.default")?.unwrap_or_else(|| vec!["default".into()]);
    }
    pending.reverse();
    let mut active = Vec::new();
    while let Some(profile) = pending.pop() {
        if !active.contains(&profile) {
            pending.extend(get_list(&format!("spring.profiles.group.{profile}"))?.into_iter().flatten().rev());
            active.push(profile);
        }
    }
    Ok(active)
}

fn is_document_active(document: &Document, active: &[String], environment: &Environment) -> Result<bool, ConfigError> {
    let properties = Properties::new(document.clone(), environment);
    for key in PROFILE_CONDITIONS {
        if properties.get(key, |expression| evaluate_expression(expression, active))? == Some(false) {
            return Ok(false);
        }
    }
    let platform = if environment.contains_key("KUBERNETES_SERVICE_HOST") { "kubernetes" } else { "none" };
    Ok(properties
        .get(PLATFORM_CONDITION, |required_platform| Ok(required_platform.eq_ignore_ascii_case(platform)))?
        .unwrap_or(true))
}

/// Evaluates a profile expression such as `prod & (eu | us)`, `!test` or `dev, test`.
fn evaluate_expression(expression: &str, active: &[String]) -> ParseResult<bool> {
    let spaced = ["!", "&", "|", ",", "(", ")"]
        .iter()
        .fold(expression.to_owned(), |text, operator| text.replace(operator, &format!(" {operator} ")));
    let mut tokens = spaced.split_whitespace().peekable();
    let result = if expression.len() <= MAX_EXPRESSION_BYTES { evaluate_or(&mut tokens, active) } else { None };
    result
        .filter(|_| tokens.peek().is_none())
        .ok_or_else(|| "expected profiles, such as `prod`, `!test` or `prod & (eu | us)`".into())
}

type Tokens<'a> = Peekable<std::str::SplitWhitespace<'a>>;

fn evaluate_or(tokens: &mut Tokens, active: &[String]) -> Option<bool> {
    let mut result = evaluate_and(tokens, active)?;
    while tokens.next_if(|token| ["|", ","].contains(token)).is_some() {
        result |= evaluate_and(tokens, active)?;
    }
    Some(result)
}

fn evaluate_and(tokens: &mut Tokens, active: &[String]) -> Option<bool> {
    let mut result = evaluate_operand(tokens, active)?;
    while tokens.next_if_eq(&"&").is_some() {
        result &= evaluate_operand(tokens, active)?;
    }
    Some(result)
}

fn evaluate_operand(tokens: &mut Tokens, active: &[String]) -> Option<bool> {
    match tokens.next()? {
        "!" => evaluate_operand(tokens, active).map(|result| !result),
        "(" => evaluate_or(tokens, active).filter(|_| tokens.next() == Some(")")),
        "&" | "|" | "," | ")" => None,
        name => Some(active.iter().any(|profile| profile == name)),
    }
}
