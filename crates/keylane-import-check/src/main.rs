//! Checks the imports of crates: `cargo run -p keylane-import-check -- crates/*`.
//!
//! Each argument is a crate's directory. The exit status is 1 if a crate has an import cycle, or if a directory in
//! `RESTRICTIONS` uses a crate that is forbidden there. `#[cfg(test)]` items are ignored.
//!
//! The check resolves paths and infers no types, so a method call is not a dependency.

mod cycles;
mod module_tree;
mod parser;
mod resolver;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use crate::module_tree::ModuleTree;
use crate::resolver::{Definition, Dependency};

/// Directories, relative to a crate's parent directory, and the crates that their files may not use.
const RESTRICTIONS: [(&str, &[&str]); 1] = [("keylane/src/runtime/state", &["tokio", "tokio_util", "tracing"])];

fn main() -> Result<ExitCode> {
    let crate_directories: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    ensure!(!crate_directories.is_empty(), "usage: keylane-import-check CRATE_DIRECTORY...");
    let mut violations = Vec::new();
    for directory in &crate_directories {
        violations.extend(check_crate(directory)?);
    }
    for violation in &violations {
        println!("{violation}");
    }
    Ok(if violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns a message for each violation in the library and the binary of the crate in `directory`.
fn check_crate(directory: &Path) -> Result<Vec<String>> {
    let mut root_files = vec![directory.join("src/lib.rs"), directory.join("src/main.rs")];
    root_files.retain(|file| file.exists());
    ensure!(!root_files.is_empty(), "{} has neither src/lib.rs nor src/main.rs", directory.display());
    let mut violations = Vec::new();
    for root_file in root_files {
        let tree = parser::parse_crate(&root_file)?;
        let dependencies = resolver::resolve_dependencies(&tree);
        violations.extend(cycles::find_cycles(&tree, &dependencies));
        violations.extend(dependencies.iter().filter_map(|dependency| check_restrictions(&tree, dependency)));
    }
    Ok(violations)
}

fn check_restrictions(tree: &ModuleTree, dependency: &Dependency<'_>) -> Option<String> {
    let Definition::ExternalCrate(name) = &dependency.definition else { return None };
    let file = &tree[dependency.source].file;
    let (directory, _) = RESTRICTIONS.iter().find(|(directory, forbidden_crates)| {
        forbidden_crates.contains(&name.as_str()) && file.ancestors().any(|ancestor| ancestor.ends_with(directory))
    })?;
    Some(format!("{}: files in {directory} may not use {name}", dependency.format_location(tree)))
}
