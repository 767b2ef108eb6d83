//! Reads stdin on a thread of its own, in chunks of whole lines.

use std::io::{self, BufRead, BufReader, IsTerminal, Read};

use tokio::sync::mpsc;

use crate::text_input::{TextInput, decode_byte_order_mark, remove_line_marks};

const CHUNK_BYTES: usize = 256 << 10;
const MAX_QUEUED_CHUNKS: usize = 4;

pub(super) struct Input(mpsc::Receiver<io::Result<Vec<u8>>>);

impl Input {
    pub(super) fn from_stdin(max_line_bytes: usize) -> Self {
        let (sender, chunks) = mpsc::channel(MAX_QUEUED_CHUNKS);
        std::thread::spawn(move || {
            if let Err(error) = read_stdin(&sender, max_line_bytes) {
                sender.blocking_send(Err(error)).ok();
            }
        });
        Self(chunks)
    }

    pub(super) async fn next(&mut self) -> Option<io::Result<Vec<u8>>> {
        self.0.recv().await
    }
}

/// Sends chunks until stdin ends or the receiver is dropped.
fn read_stdin(sender: &mpsc::Sender<io::Result<Vec<u8>>>, max_line_bytes: usize) -> io::Result<()> {
    let stdin = io::stdin().lock();
    // Detecting a byte-order mark waits for three bytes, which would delay a short typed line.
    let TextInput { reader, has_mark } = if stdin.is_terminal() {
        TextInput { reader: Box::new(stdin), has_mark: false }
    } else {
        decode_byte_order_mark(stdin)?
    };
    let mut reader = BufReader::with_capacity(CHUNK_BYTES, reader);
    while let Some(chunk) = read_chunk(&mut reader, max_line_bytes)? {
        let chunk = if has_mark { remove_line_marks(chunk) } else { chunk };
        if !chunk.is_empty() && sender.blocking_send(Ok(chunk)).is_err() {
            break;
        }
    }
    Ok(())
}

/// Returns all complete lines that are available. It blocks only while there is none, so a typed line is sent
/// immediately.
fn read_chunk(reader: &mut BufReader<impl Read>, max_line_bytes: usize) -> io::Result<Option<Vec<u8>>> {
    let mut chunk = Vec::new();
    reader.take(max_line_bytes as u64).read_until(b'\n', &mut chunk)?;
    if chunk.len() == max_line_bytes {
        return Err(io::Error::other(format!("it is over {max_line_bytes} bytes long; raise -X max.request.size")));
    }
    let complete_length = memchr::memrchr(b'\n', reader.buffer()).map_or(0, |last| last + 1);
    chunk.extend_from_slice(&reader.buffer()[..complete_length]);
    reader.consume(complete_length);
    Ok((!chunk.is_empty()).then_some(chunk))
}

/// A chunk's lines, without their LF or CRLF.
pub(super) fn split_lines(chunk: &[u8]) -> impl Iterator<Item = &[u8]> {
    let (chunk, mut start) = (chunk.strip_suffix(b"\n").unwrap_or(chunk), 0);
    memchr::memchr_iter(b'\n', chunk).chain([chunk.len()]).map(move |end| {
        let line = &chunk[start..end];
        start = end + 1;
        line.strip_suffix(b"\r").unwrap_or(line)
    })
}
