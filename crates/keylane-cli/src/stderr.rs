//! Writes to stderr through the logging thread, around any progress bar, so that a full pipe blocks no other thread.

use std::io::{self, Write};

use crate::progress;

/// Queues `line` for stderr, after all earlier log lines.
pub(crate) fn enqueue_stderr_line(line: Vec<u8>) {
    keylane_log::enqueue_write(line.len(), move || {
        // A failed write to stderr cannot be reported anywhere.
        let _ = progress::suspend(|| io::stderr().write_all(&line));
    });
}

/// Other libraries call the subscriber on their own threads, so its writer must not block either.
pub(crate) struct QueuedStderr;

impl Write for QueuedStderr {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        enqueue_stderr_line(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
