//! Each common mistake in a handler produces one short compiler error that identifies it.
//!
//! Each case is compiled directly by rustc against the library that Cargo has just built, so nothing is built twice.
//! Only key phrases and the length are checked, since the exact text depends on the compiler version.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::{env, fs};

const MAX_LINE_COUNT: usize = 32;

/// The directory also holds libraries from builds with other features or compilers. The newest compatible one is
/// current.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = env::current_exe().unwrap().parent().unwrap().to_owned();
    let is_library = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libkeylane-") && name.ends_with(".rlib")
    };
    let files = fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().path());
    let mut libraries: Vec<PathBuf> = files.filter(is_library).collect();
    libraries.sort_by_key(|library| Reverse(library.metadata().unwrap().modified().unwrap()));
    let compatible_library = libraries.into_iter().find(|library| compile_case("correct", library).status.success());
    compatible_library.unwrap_or_else(|| panic!("no libkeylane in {} compiles cases/correct.rs", directory.display()))
});

fn compile_case(case: &str, library: &Path) -> Output {
    Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()))
        // From the workspace's root, rustc finds the library's source and quotes it, as it does for a user.
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
        .arg(format!("{}/tests/compile_errors/cases/{case}.rs", env!("CARGO_MANIFEST_DIR")))
        .args(["--edition=2024", "--emit=metadata", "--color=never", "--out-dir", env!("CARGO_TARGET_TMPDIR")])
        .arg(format!("--extern=keylane={}", library.display()))
        .arg(format!("-Ldependency={}", library.parent().unwrap().display()))
        .output()
        .expect("cannot run rustc")
}

#[track_caller]
fn assert_one_short_error(case: &str, phrases: &[&str]) {
    let text = String::from_utf8(compile_case(case, &LIBRARY).stderr).unwrap();
    println!("{text}");
    let (error, _) = text.split_once("error: aborting due to 1 previous error").expect("expected exactly one error");
    assert!(error.lines().count() <= MAX_LINE_COUNT, "the error has {} lines", error.lines().count());
    for phrase in phrases {
        assert!(error.contains(phrase), "the error does not contain {phrase:?}");
    }
}

#[test]
fn missing_state_argument_error_gives_the_argument_count() {
    assert_one_short_error("no_state", &["2 arguments", "Fn(S, Record<T>)"]);
}

#[test]
fn non_async_handler_error_says_that_it_is_not_a_future() {
    assert_one_short_error("not_async", &["is not a future"]);
}

#[test]
fn wrong_return_type_error_gives_the_expected_type() {
    assert_one_short_error("wrong_return", &["Result<(), Failure>"]);
}

#[test]
fn decoder_type_mismatch_error_gives_both_types() {
    assert_one_short_error("wrong_decoder", &["Record<String>", "Record<u64>"]);
}

#[test]
fn missing_deserialize_error_suggests_the_derive() {
    assert_one_short_error("no_deserialize", &["Json` does not produce `Order`", "#[derive(Deserialize)]"]);
}

#[test]
fn non_send_future_error_names_the_non_send_value() {
    assert_one_short_error("not_send", &["cannot be sent between threads", "MutexGuard"]);
}

#[test]
fn bare_function_error_suggests_each() {
    assert_one_short_error("bare_function", &["this is not a handler", "each(Json, function)"]);
}
