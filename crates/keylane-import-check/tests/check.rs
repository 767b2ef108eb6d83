//! Runs the checker on small crates in temporary directories.

use std::fs;
use std::process::Command;

/// Checks a crate named `keylane` with these files in `src/`. Returns the report, which is empty if the check passed.
fn check_files(files: &[(&str, &str)]) -> String {
    let directory = tempfile::tempdir().unwrap();
    for (name, source) in files {
        let path = directory.path().join("keylane/src").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, source).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_keylane-import-check"));
    let output = command.arg("keylane").current_dir(&directory).output().unwrap();
    let report = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    assert_eq!(output.status.success(), report.is_empty(), "{report}");
    report
}

/// Checks a crate in which `a` uses `b`, and `b` contains `source`.
fn check_sibling(source: &str) -> String {
    check_files(&[
        ("lib.rs", "mod a; mod b; pub use a::{A, A as Renamed, a}; pub use b::*;"),
        ("a.rs", "use crate::B; pub struct A; pub fn a() {} generate!(Generated);"),
        ("b.rs", &format!("pub struct B;\n{source}")),
    ])
}

#[test]
fn report_names_each_edge_and_its_location() {
    let expected = "import cycle:
  crate::a -> crate::b (1 references)
      keylane/src/a.rs:1: crate::B
  crate::b -> crate::a (1 references)
      keylane/src/b.rs:2: crate::a::A
";
    assert_eq!(check_sibling("use crate::a::A;"), expected);
}

#[test]
fn every_form_of_reference_is_an_edge() {
    for source in [
        "use crate::A;",
        "use super::Renamed;",
        "use crate::a::Generated;",
        "pub use crate::A;",
        "use crate::{a::{self as alias}}; type T = alias::A;",
        "use super::*; type T = Vec<A>;",
        "fn f() { crate::a(); }",
        "fn f() { use crate::A as _; }",
        "fn f() { println!(\"{}\", [crate::A::new()].len()); }",
        "fn f() { m!(S { ..crate::a() }); }",
        "macro_rules! m { () => { $crate::A } }",
        "mod inline { use super::super::A; }",
        "#[cfg(any(test, fuzzing))] use crate::A;",
        "#[cfg(not(test))] use crate::A;",
    ] {
        assert!(check_sibling(source).contains("crate::b -> crate::a"), "{source}");
    }
}

#[test]
fn test_code_comments_and_unrelated_names_are_not_edges() {
    for source in [
        "#[cfg(test)] mod tests { use crate::A; }",
        "#[cfg(all(test, unix))] mod missing_file;",
        "impl B { #[cfg(test)] fn f(_: crate::A) {} }",
        "/// See [`crate::A`].\nconst S: &str = \"crate::A\";",
        "use other::A; type T = A;",
        "use super::*; fn f() { m!(value.a()); }",
        "mod inline { pub struct C(super::B); } type T = inline::C;",
    ] {
        assert_eq!(check_sibling(source), "", "{source}");
    }
}

#[test]
fn parent_may_reexport_but_not_use_a_child_that_uses_it() {
    let check_parent = |source: &str| {
        let parent = format!("mod child; pub struct Parent; pub(crate) use child::Child; {source}");
        check_files(&[("lib.rs", &parent), ("child.rs", "pub struct Child(super::Parent);")])
    };
    assert_eq!(check_parent(""), "");
    assert!(check_parent("fn f(_: Child) {}").contains("crate -> crate::child"));
}

#[test]
fn directories_that_use_each_other_are_a_cycle() {
    let report = check_files(&[
        ("lib.rs", "mod a; mod b;"),
        ("a/mod.rs", "mod x; pub mod y;"),
        ("a/x.rs", "use crate::b::B;"),
        ("a/y.rs", "pub struct Y;"),
        ("b.rs", "pub struct B(crate::a::y::Y);"),
    ]);
    assert!(report.contains("crate::a -> crate::b") && report.contains("crate::b -> crate::a"), "{report}");
}

#[test]
fn restricted_directory_may_not_use_forbidden_crates() {
    let check_state = |source: &str| {
        check_files(&[
            ("lib.rs", "mod runtime;"),
            ("runtime.rs", "mod state; use tokio::time::Instant;"),
            ("runtime/state/mod.rs", source),
        ])
    };
    assert_eq!(check_state("use std::time::Instant;"), "");
    for (source, forbidden_crate) in [
        ("use tokio::sync::Notify;", "tokio"),
        ("use super::Instant;", "tokio"),
        ("use tokio::*;", "tokio"),
        ("fn f() { tracing::warn!(\"text\"); }", "tracing"),
        ("#[tracing::instrument] fn f() {}", "tracing"),
    ] {
        assert!(check_state(source).contains(&format!("may not use {forbidden_crate}")), "{source}");
    }
}

#[test]
fn missing_or_invalid_source_file_fails_the_check() {
    assert!(check_files(&[("lib.rs", "mod a;")]).contains("cannot read keylane/src/a/mod.rs"));
    assert!(check_files(&[("lib.rs", "fn")]).contains("cannot parse keylane/src/lib.rs"));
    assert!(check_files(&[("other.rs", "")]).contains("neither src/lib.rs nor src/main.rs"));
}
