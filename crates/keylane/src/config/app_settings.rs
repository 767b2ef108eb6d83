//! The table of the keys that apply to a whole app, and the flags of both tables.

use bytesize::ByteSize;

use super::listener::ListenerConfig;
use super::listener_settings::LISTENER_SETTINGS;
use super::resolved::Config;
use super::setting::{Flag, SHUTDOWN, Setting, THROUGHPUT, assign, find_setting};
use super::value::{ParseResult, format_choice, format_duration, parse_choice, parse_nonzero_duration, parse_size};
use crate::stop::Drain;

const DRAIN_MODES: &[(&str, Drain)] = &[("running", Drain::Running), ("fetched", Drain::Fetched)];
const MIN_BUFFER_BYTES: usize = 64 << 10;

type Row = Setting<Config>;

/// In the order in which `--check` and `--help` print them.
pub(super) const APP_SETTINGS: &[Row] = &[
    Row::new(
        "buffer",
        |config, text| assign(&mut config.buffer, parse_buffer_size(text)),
        |config| Some(ByteSize(config.buffer as u64).display().iec().to_string()),
    )
    .with_flag(THROUGHPUT, "SIZE", "The memory for fetched records"),
    Row::new(
        "shutdown-timeout",
        |config, text| assign(&mut config.shutdown_timeout, parse_nonzero_duration(text)),
        |config| Some(format_duration(config.shutdown_timeout)),
    )
    .with_flag(SHUTDOWN, "TIME", "The time limit of a shutdown"),
    Row::new(
        "drain",
        |config, text| assign(&mut config.drain, parse_choice(text, DRAIN_MODES)),
        |config| Some(format_choice(config.drain, DRAIN_MODES)),
    )
    .with_flag(
        SHUTDOWN,
        "running|fetched",
        "Whether a shutdown finishes only running records, or all fetched ones",
    ),
];

impl Flag {
    /// Returns the flags of `keylane run` that are settings keys, in the order of its help.
    pub fn list_all() -> Vec<Self> {
        let listener_flags = LISTENER_SETTINGS.iter().filter_map(|setting| setting.flag);
        listener_flags.chain(APP_SETTINGS.iter().filter_map(|setting| setting.flag)).collect()
    }

    /// Returns the value that applies if no source sets the key, or `None` if it is then unset.
    pub fn get_default(&self) -> Option<String> {
        match find_setting(APP_SETTINGS, self.key) {
            Some(setting) => (setting.get)(&Config::default()),
            None => ListenerConfig::default().get(self.key),
        }
    }
}

fn parse_buffer_size(text: &str) -> ParseResult<usize> {
    let bytes = parse_size(text)?;
    if bytes < MIN_BUFFER_BYTES {
        return Err(format!(
            "`{text}` is below the minimum of {} KiB: give a size with its unit, such as 64MiB",
            MIN_BUFFER_BYTES >> 10
        ));
    }
    Ok(bytes)
}
