//! The flags of `keylane run` that are settings keys. They are generated from the library's settings tables.

use clap::{Arg, ArgAction, ArgMatches, Command};
use keylane::config::{Flag, Loader, Repetition};

/// The key and the unparsed value of each flag that was given. The loader validates the values.
pub(super) struct SettingFlags(Vec<(&'static str, String)>);

impl SettingFlags {
    pub(super) fn apply_to(&self, mut loader: Loader) -> Loader {
        for (key, value) in &self.0 {
            loader = loader.set(key, value);
        }
        loader
    }
}

impl clap::Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(Flag::list_all().iter().map(build_arg))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut overrides = Vec::new();
        for flag in Flag::list_all() {
            let Some(values) = matches.get_many::<String>(flag.key) else { continue };
            if flag.repetition == Repetition::Joined {
                overrides.push((flag.key, values.cloned().collect::<Vec<_>>().join(",")));
            } else {
                overrides.extend(values.map(|value| (flag.key, value.clone())));
            }
        }
        Ok(Self(overrides))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0.extend(Self::from_arg_matches(matches)?.0);
        Ok(())
    }
}

fn build_arg(flag: &Flag) -> Arg {
    // The default is only shown. As a clap default it would override the file and the environment.
    let help = match flag.get_default() {
        Some(default) => format!("{} [default: {default}]", flag.help),
        None => flag.help.to_owned(),
    };
    Arg::new(flag.key)
        .long(flag.key)
        .value_name(flag.value_name)
        .help(help)
        .help_heading(flag.heading)
        .action(if flag.repetition == Repetition::Forbidden { ArgAction::Set } else { ArgAction::Append })
        .conflicts_with_all(flag.conflicts_with)
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;
    use clap::{Args, FromArgMatches};

    use super::*;

    fn build_command() -> Command {
        SettingFlags::augment_args(Command::new("run").no_binary_name(true))
    }

    fn parse_flags(line: &str) -> Result<Vec<String>, ErrorKind> {
        let matches = build_command().try_get_matches_from(line.split(' ')).map_err(|error| error.kind())?;
        let SettingFlags(overrides) = SettingFlags::from_arg_matches(&matches).unwrap();
        Ok(overrides.iter().map(|(key, value)| format!("{key}={value}")).collect())
    }

    #[test]
    fn only_given_flags_become_overrides() {
        let overrides = parse_flags("--topic a --http-header x:1 --drain fetched --topic b --http-header y:2").unwrap();
        assert_eq!(overrides, ["topic=a,b", "http-header=x:1", "http-header=y:2", "drain=fetched"]);
    }

    #[test]
    fn repeated_or_conflicting_flags_are_rejected() {
        assert_eq!(parse_flags("--group a --group b"), Err(ErrorKind::ArgumentConflict));
        assert_eq!(parse_flags("--dead-letter d --on-exhausted skip"), Err(ErrorKind::ArgumentConflict));
    }

    #[test]
    fn help_shows_the_default_of_the_library() {
        let help = build_command().term_width(0).render_help().to_string();
        let line = help.lines().find(|line| line.contains("--max-attempts")).unwrap();
        assert!(line.ends_with(&format!("[default: {}]", keylane::Retry::default().get_max_attempts())), "{line}");
    }
}
