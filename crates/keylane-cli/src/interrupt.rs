//! Handles SIGINT, SIGTERM and SIGHUP for the tools that must finish work before they exit.

use std::io;

use tokio_util::sync::CancellationToken;

use crate::output::print_notice;

/// Returns a token that the first signal cancels. A second signal exits the process, even if it is blocked in a write.
pub(crate) fn watch_signals() -> io::Result<CancellationToken> {
    #[cfg(unix)]
    let (mut interrupt, mut terminate) = {
        use tokio::signal::unix::{SignalKind, signal};
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
    };
    #[cfg(windows)]
    let (mut interrupt, mut terminate) = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_shutdown()?);
    let token = CancellationToken::new();
    #[cfg(unix)]
    cancel_on_hangup(token.clone())?;
    let first_signal = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if first_signal.is_cancelled() {
                print_notice("error: a second signal came before the work was confirmed");
                std::process::exit(1);
            }
            first_signal.cancel();
        }
    });
    Ok(token)
}

/// A closing terminal can send SIGHUP twice, so it never counts as a second signal.
#[cfg(unix)]
fn cancel_on_hangup(token: CancellationToken) -> io::Result<()> {
    use tokio::signal::unix::{SignalKind, signal};
    // A handler would replace the disposition that `nohup` has set.
    if is_hangup_ignored() {
        return Ok(());
    }
    let mut hangup = signal(SignalKind::hangup())?;
    tokio::spawn(async move {
        hangup.recv().await;
        token.cancel();
    });
    Ok(())
}

/// Only `/proc` gives a signal's disposition to safe code. Elsewhere, a redirected stderr indicates `nohup`.
#[cfg(unix)]
fn is_hangup_ignored() -> bool {
    const SIGHUP_BIT: u128 = 1;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    match status.lines().find_map(|line| line.strip_prefix("SigIgn:")) {
        Some(mask) => u128::from_str_radix(mask.trim(), 16).is_ok_and(|mask| mask & SIGHUP_BIT != 0),
        None => !io::IsTerminal::is_terminal(&io::stderr()),
    }
}
