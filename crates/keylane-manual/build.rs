//! Makes a module of each page of the manual, so that a new page is tested without being listed anywhere.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    // The pages are linked into this directory, since `cargo package` builds it away from the checkout.
    let root = PathBuf::from(env::var_os("CARGO_MANIFEST_DIR").unwrap_or_default());
    println!("cargo::rerun-if-changed={}", root.join("docs").display());

    let mut pages = vec![root.join("README.md")];
    for entry in fs::read_dir(root.join("docs"))? {
        pages.push(entry?.path());
    }
    pages.retain(|page| page.is_file() && page.extension().is_some_and(|extension| extension == "md"));
    pages.sort();

    let format_module = |page: &Path| {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
        format!("#[doc = include_str!({page:?})]\nmod {name} {{}}\n")
    };
    let modules: String = pages.iter().map(|page| format_module(page)).collect();
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("pages.rs"), modules)
}
