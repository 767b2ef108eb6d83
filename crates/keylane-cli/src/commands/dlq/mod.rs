//! `keylane dlq`: lists, shows and replays dead letters.

mod list;
mod replay;
mod selection;
mod show;

use clap::Subcommand;

use self::selection::Selection;
use crate::common::CommonArgs;
use crate::error::Result;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Count the dead letters by cause
    List(Selection),
    /// Print each dead letter with its origin and error
    Show(show::Args),
    /// Send dead letters back to their original topic
    ///
    /// A replayed record names the group that failed it, and other keylane groups skip it. If any other running group
    /// would receive it again, the replay needs a confirmation. Replays are recorded: an interrupted one resumes, and
    /// a second one sends only what is new.
    Replay(replay::Args),
}

pub(crate) async fn run(args: Args, common: &CommonArgs) -> Result<()> {
    match args.action {
        Action::List(selection) => list::run(selection, common).await,
        Action::Show(args) => show::run(args, common).await,
        Action::Replay(args) => replay::run(args, common).await,
    }
}
