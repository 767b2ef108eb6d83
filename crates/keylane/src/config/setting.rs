//! The row type of the settings tables.

use super::source::normalize_name;
use super::value::ParseResult;

type Setter<T> = fn(&mut T, &str) -> ParseResult<()>;
/// Returns `None` if the setting is unset or does not apply. It must hide secrets.
type Getter<T> = fn(&T) -> Option<String>;

/// One key of a `T`: how to parse it, how to print it, and its flag of `keylane run` if it has one.
///
/// The key is also the name of the flag and, in upper case after `KEYLANE_`, of the environment variable.
pub(super) struct Setting<T> {
    pub key: &'static str,
    pub set: Setter<T>,
    pub get: Getter<T>,
    pub flag: Option<Flag>,
}

/// The description of a command-line flag whose value goes to [`Loader::set`](super::Loader::set).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Flag {
    /// The settings key, which is also the flag's name without `--`.
    pub key: &'static str,
    /// The placeholder for its value in the help, such as `TIME`.
    pub value_name: &'static str,
    /// Its description, without the default.
    pub help: &'static str,
    /// The section of the help. `None` is the main section.
    pub heading: Option<&'static str>,
    /// What it means to give the flag more than once.
    pub repetition: Repetition,
    /// The key of a flag that cannot be combined with this one.
    pub conflicts_with: Option<&'static str>,
}

/// What it means to give a [`Flag`] more than once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Repetition {
    /// It is an error.
    Forbidden,
    /// The values are joined with commas, and set once.
    Joined,
    /// Each value is set separately, and adds an entry.
    Separate,
}

impl<T> Setting<T> {
    pub(super) const fn new(key: &'static str, set: Setter<T>, get: Getter<T>) -> Self {
        Self { key, set, get, flag: None }
    }

    /// A key that holds a map. `native.rs` applies its entries, so a single value is an error.
    pub(super) const fn new_map(key: &'static str) -> Self {
        Self::new(key, |_, _| Err(EXPECTED_MAP.into()), |_| None)
    }

    pub(super) const fn with_flag(
        self,
        heading: Option<&'static str>,
        value_name: &'static str,
        help: &'static str,
    ) -> Self {
        let flag =
            Flag { key: self.key, value_name, help, heading, repetition: Repetition::Forbidden, conflicts_with: None };
        Self { flag: Some(flag), ..self }
    }

    /// Must follow [`with_flag`](Self::with_flag).
    pub(super) const fn with_repetition(self, repetition: Repetition) -> Self {
        Self { flag: Some(Flag { repetition, ..self.flag.expect("`with_flag` comes first") }), ..self }
    }

    /// Must follow [`with_flag`](Self::with_flag).
    pub(super) const fn with_conflict(self, key: &'static str) -> Self {
        Self { flag: Some(Flag { conflicts_with: Some(key), ..self.flag.expect("`with_flag` comes first") }), ..self }
    }
}

pub(super) const EXPECTED_MAP: &str = "expected indented `name: value` lines below it";

// The sections of `keylane run --help`.
pub(super) const MAIN: Option<&str> = None;
pub(super) const THROUGHPUT: Option<&str> = Some("Throughput");
pub(super) const FAILURES: Option<&str> = Some("Failures");
pub(super) const REQUESTS: Option<&str> = Some("Requests");
pub(super) const SHUTDOWN: Option<&str> = Some("Shutdown");

/// Returns the row of `table` for `key`, in any spelling.
pub(super) fn find_setting<'a, T>(table: &'a [Setting<T>], key: &str) -> Option<&'a Setting<T>> {
    table.iter().find(|setting| normalize_name(setting.key) == normalize_name(key))
}

/// Returns the key and the effective value of each row of `table` that has a value in `target`.
pub(super) fn list_values<T>(table: &[Setting<T>], target: &T) -> Vec<(String, String)> {
    table.iter().filter_map(|setting| Some((setting.key.to_owned(), (setting.get)(target)?))).collect()
}

/// Stores `parsed` in `field`, or returns its error.
pub(super) fn assign<V>(field: &mut V, parsed: ParseResult<V>) -> ParseResult<()> {
    *field = parsed?;
    Ok(())
}
