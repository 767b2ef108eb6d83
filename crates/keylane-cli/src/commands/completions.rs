//! `keylane completions`: prints a shell's completion script.

use std::io::{self, Write};

use clap_complete::Shell;

use crate::error::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The shell to print the script for
    shell: Shell,
}

pub(crate) fn run(args: Args, mut command: clap::Command) -> Result<()> {
    // The generator panics on a closed pipe, so it writes to memory.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut command, "keylane", &mut script);
    Ok(io::stdout().write_all(&script)?)
}
