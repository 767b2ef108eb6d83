//! `keylane produce`: writes each line of stdin as a record, with the flags of `kafka-console-producer.sh`.

mod args;
mod deliveries;
mod input;
mod line;
mod timestamps;
mod writer;

use std::io::{self, IsTerminal};

use keylane_client::{Client, Producer};

pub(crate) use self::args::Args;
use self::input::Input;
use self::line::LineFormat;
use self::writer::LineWriter;
use crate::common::CommonArgs;
use crate::error::{Error, Result};
use crate::interrupt;
use crate::output::print_notice;

/// JSON's escapes can make a line six times the size of its record.
const LINE_BYTES_PER_RECORD_BYTE: usize = 8;

pub(crate) async fn run(args: Args, common: &CommonArgs) -> Result<()> {
    let format = LineFormat::new(&args.property)?;
    let client = Client::connect(args.load_settings(common)?).await?;
    let settings = &client.settings().producer;
    let input = Input::from_stdin(settings.max_request_bytes.saturating_mul(LINE_BYTES_PER_RECORD_BYTE));
    let producer = Producer::new(&client);
    let mut writer = LineWriter::new(&args, &client, &producer);
    let is_interactive = io::stdin().is_terminal();
    if is_interactive {
        print_notice(format_args!("Each line goes to {}. Ctrl-D ends.", args.topic));
    }
    let stop = interrupt::watch_signals()?;
    let send_result = match stop.run_until_cancelled(writer.send_all(input, &format, is_interactive)).await {
        Some(result) => result,
        None if is_interactive => Ok(()),
        None => Err(Error::failed("interrupted")),
    };
    writer.finish(send_result, &stop).await
}
