//! Parses and formats the values of settings. Each error message describes the expected format.

use std::str::FromStr;
use std::time::Duration;

use super::source::normalize_name;

pub(super) type ParseResult<T> = Result<T, String>;

/// Printed instead of a secret.
pub(super) const HIDDEN: &str = "(hidden)";

/// Far above any useful delay, and far below what would overflow an `Instant`.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Calls `parse` with `text` and, if that fails and `text` is quoted, without the quotes. Properties files have no
/// quoting, but users quote numbers there. A password parses with its quotes, so it keeps them.
pub(super) fn parse_maybe_quoted<T, E>(text: &str, mut parse: impl FnMut(&str) -> Result<T, E>) -> Result<T, E> {
    let text = text.trim();
    let unquoted = ['"', '\''].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote));
    parse(text).or_else(|error| unquoted.map_or(Err(error), parse))
}

pub(super) fn parse_count<T: FromStr + PartialOrd + From<u8>>(text: &str) -> ParseResult<T> {
    let number = text.parse().ok().filter(|number| *number >= T::from(1));
    number.ok_or_else(|| format!("expected a whole number from 1, such as 3, not `{text}`"))
}

pub(super) fn parse_number(text: &str, expected: &str, is_allowed: impl Fn(f64) -> bool) -> ParseResult<f64> {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite() && is_allowed(*number));
    number.ok_or_else(|| format!("expected {expected}, not `{text}`"))
}

pub(super) fn parse_boolean(text: &str) -> ParseResult<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err(format!("expected true or false, not `{text}`")),
    }
}

pub(super) fn parse_choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> ParseResult<T> {
    let matching = choices.iter().find(|(name, _)| normalize_name(name) == normalize_name(text));
    matching.map(|(_, value)| *value).ok_or_else(|| {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        format!("expected one of {}, not `{text}`", names.join(", "))
    })
}

pub(super) fn format_choice<T: PartialEq>(value: T, choices: &[(&str, T)]) -> String {
    choices.iter().filter(|(_, choice)| *choice == value).map(|(name, _)| *name).collect()
}

pub(super) fn parse_name(text: &str) -> ParseResult<String> {
    if text.is_empty() { Err("is empty: give a name".into()) } else { Ok(text.to_owned()) }
}

pub(super) fn parse_list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

/// Parses a duration with its unit. A bare number is rejected, because it could mean seconds or milliseconds.
pub(super) fn parse_duration(text: &str) -> ParseResult<Duration> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| *duration <= MAX_DURATION);
    duration.ok_or_else(|| {
        format!("expected a duration of up to a year with its unit, such as 500ms, 2s or 5m, not `{text}`")
    })
}

pub(super) fn format_duration(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// An empty `text` unsets an optional setting, so that `${NAME:}` can leave it unset.
pub(super) fn parse_optional<T>(text: &str, parse: fn(&str) -> ParseResult<T>) -> ParseResult<Option<T>> {
    if text.is_empty() { Ok(None) } else { parse(text).map(Some) }
}

pub(super) fn parse_nonzero_duration(text: &str) -> ParseResult<Duration> {
    let duration = parse_duration(text)?;
    if duration.is_zero() { Err("must be longer than 0".into()) } else { Ok(duration) }
}

/// Parses a duration as Spring does: bare milliseconds, `30s`, or ISO 8601's `PT30S`.
pub(super) fn parse_spring_duration(text: &str) -> ParseResult<Duration> {
    let lower = text.to_lowercase();
    let with_unit = match lower.strip_prefix('p') {
        Some(iso) => iso.replace('t', ""),
        None if lower.ends_with(|last: char| last.is_ascii_digit()) => lower + "ms",
        None => lower,
    };
    parse_duration(&with_unit)
        .map_err(|_| format!("expected milliseconds, or a duration such as 500ms, 30s or PT1M, not `{text}`"))
}

pub(super) fn parse_size(text: &str) -> ParseResult<usize> {
    let size = text.parse::<bytesize::ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
    size.ok_or_else(|| format!("expected a size such as 64MiB, not `{text}`"))
}

/// Parses a size as Spring does, where a `KB` is 1,024 bytes.
pub(super) fn parse_spring_size(text: &str) -> ParseResult<usize> {
    let binary = ["K", "M", "G"]
        .iter()
        .fold(text.to_uppercase(), |text, unit| text.replace(&format!("{unit}B"), &format!("{unit}iB")));
    parse_size(&binary).map_err(|_| format!("expected bytes, or a size such as 16KB, not `{text}`"))
}

/// Returns the suffix of an error message that suggests the one of `known` most similar to `unknown`.
pub(super) fn format_nearest_hint<'a>(unknown: &str, known: impl Iterator<Item = &'a str>) -> String {
    let get_similarity = |name: &str| strsim::jaro_winkler(&normalize_name(unknown), &normalize_name(name));
    let nearest = known.max_by(|left, right| get_similarity(left).total_cmp(&get_similarity(right)));
    nearest.map(|name| format!("; the nearest is `{name}`")).unwrap_or_default()
}
