//! The arguments of `keylane run`.

use std::path::PathBuf;

use keylane::config::Loader;

use super::setting_flags::SettingFlags;
use crate::observability::ObservabilityArgs;

const EXAMPLES: &str = "\
Examples:
  keylane run --topic orders --group shop --http http://localhost:8080/orders
  keylane run --config application.yml --check

Each record's value is POSTed as the body. 2xx is a success; 400, 413 and 422 are permanent failures; any other status is retried. \
A flag overrides its variable (KEYLANE_MAX_ATTEMPTS for --max-attempts), which overrides the file.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES, allow_negative_numbers = true)]
pub(crate) struct Args {
    #[command(flatten)]
    settings: SettingFlags,
    /// Settings: keylane's YAML, or a Spring application.yml or .properties
    #[arg(long, value_name = "FILE", env = "KEYLANE_CONFIG")]
    config: Option<PathBuf>,
    /// A Spring profile to activate
    #[arg(long, value_name = "NAME", requires = "config")]
    profile: Vec<String>,
    /// Print the effective settings with secrets hidden, and exit without connecting
    #[arg(long)]
    pub(super) check: bool,

    #[command(flatten)]
    pub(super) observability: ObservabilityArgs,
}

impl Args {
    pub(super) fn apply_to(&self, loader: Loader) -> Loader {
        let mut loader = self.settings.apply_to(loader);
        if let Some(path) = &self.config {
            loader = loader.file(path);
        }
        for profile in &self.profile {
            loader = loader.profile(profile);
        }
        loader
    }
}
