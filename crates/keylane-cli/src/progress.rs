//! Progress bars on stderr. They are drawn only on a terminal, and are suspended while a log line is written.

use std::sync::LazyLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// A bar for `length` steps, which clears itself when dropped. Its message follows the count.
pub(crate) fn create_bar(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{create_bar:30} {human_pos}/{human_len} {wide_msg}")
        .expect("the template is valid");
    BARS.add(ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear))
}

/// A running count of `unit` whose total is not known, which clears itself when dropped.
pub(crate) fn create_counter(unit: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{human_pos} {msg} in {elapsed}").expect("the template is valid");
    BARS.add(ProgressBar::no_length().with_style(style).with_message(unit).with_finish(ProgressFinish::AndClear))
}

/// Hides the bars while `write` runs.
pub(crate) fn suspend<T>(write: impl FnOnce() -> T) -> T {
    // Suspending holds the lock that updates of a bar need, and a write to a pipe can block indefinitely.
    if BARS.is_hidden() { write() } else { BARS.suspend(write) }
}
