//! Turns input lines into records, and stops at the first line that cannot be parsed or written.

use std::time::Duration;

use jiff::Timestamp;
use keylane_client::{Client, Header, Message, Producer};
use tokio_util::sync::CancellationToken;

use super::args::Args;
use super::deliveries::Deliveries;
use super::input::{self, Input};
use super::line::{Line, LineFormat};
use super::timestamps::Timestamps;
use crate::error::{Error, Result};
use crate::output::print_notice;
use crate::progress;
use crate::record_json::{JsonBytes, JsonInputRecord};

/// Bounds the memory of deliveries, which `buffer.memory` does not cover.
const MAX_PENDING_LINES: usize = 1 << 18;
/// After a signal, how long the oldest pending line may take to be acknowledged.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct LineWriter<'a> {
    args: &'a Args,
    producer: &'a Producer,
    timestamps: Timestamps<'a>,
    deliveries: Deliveries,
    /// How many lines have gone to the producer.
    sent_line_count: u64,
}

impl<'a> LineWriter<'a> {
    pub(super) fn new(args: &'a Args, client: &'a Client, producer: &'a Producer) -> Self {
        let timestamps = Timestamps::new(client, producer, &args.topic, args.keep_timestamps);
        Self { args, producer, timestamps, deliveries: Deliveries::default(), sent_line_count: 0 }
    }

    /// Sends lines until the input ends or a delivery fails. The error is about a line that could not be sent.
    pub(super) async fn send_all(&mut self, mut input: Input, format: &LineFormat, is_interactive: bool) -> Result<()> {
        let counter = (!is_interactive).then(|| progress::create_counter("records"));
        while self.deliveries.get_first_failure().is_none() {
            let chunk = tokio::select! {
                biased;
                // Notices a failure while stdin is open and idle.
                true = self.deliveries.wait_for_oldest() => {
                    self.deliveries.collect_ready();
                    continue;
                }
                chunk = input.next() => chunk,
            };
            let sent = match chunk {
                Some(Ok(chunk)) => self.send_chunk(&chunk, format).await,
                Some(Err(error)) => Err(error.into()),
                None => break,
            };
            sent.map_err(|error| match error {
                Error::Failed(cause) => Error::failed(format_args!("line {}: {cause}", self.sent_line_count + 1)),
                other => other,
            })?;
            if let Some(counter) = &counter {
                counter.set_position(self.sent_line_count);
            }
        }
        Ok(())
    }

    /// Waits for every line that was sent. An error, its own or `send_result`'s, reports which lines were written.
    pub(super) async fn finish(mut self, send_result: Result<()>, stop: &CancellationToken) -> Result<()> {
        if stop.run_until_cancelled(self.flush()).await.is_none() {
            self.flush_after_signal().await;
        }
        self.timestamps.print_notice();
        let mut causes = Vec::new();
        if let Some((line_number, error)) = self.deliveries.get_first_failure() {
            causes.push(format!("line {line_number}: {error}"));
        }
        match send_result {
            Err(Error::Failed(cause)) => causes.push(cause),
            other if causes.is_empty() => return other,
            _ => {}
        }
        causes.push(self.deliveries.describe_written_lines(self.sent_line_count));
        Err(Error::Failed(causes.join("; ")))
    }

    async fn flush(&mut self) {
        // The deliveries report the same error, with its line.
        let _ = self.producer.flush().await;
        while self.deliveries.wait_for_oldest().await {}
    }

    async fn flush_after_signal(&mut self) {
        self.deliveries.collect_ready();
        let pending_count = self.deliveries.get_pending_count();
        if pending_count == 0 {
            return;
        }
        print_notice(format_args!(
            "Waiting for the broker to confirm {pending_count} line(s). A second signal exits immediately."
        ));
        // The flush ends `linger.ms`. The deliveries report its error.
        tokio::select! {
            _ = self.producer.flush() => while self.deliveries.wait_for_oldest().await {},
            () = self.deliveries.wait_or_abandon(SHUTDOWN_TIMEOUT) => {}
        }
    }

    async fn send_chunk(&mut self, chunk: &[u8], format: &LineFormat) -> Result<()> {
        let args = self.args;
        let now_ms = Timestamp::now().as_millisecond();
        let template = Message { partition: args.partition, ..Message::new(&args.topic) }.timestamp_ms(now_ms);
        let mut headers = Vec::new();
        for line in input::split_lines(chunk) {
            if !args.json {
                headers.clear();
                match format.parse(line, &mut headers) {
                    Ok(Line { key, value }) => self.send(Message { key, value, headers: &headers, ..template }).await?,
                    // Editors leave blank lines at the end of a file. Where one cannot be a record, it is skipped.
                    Err(_) if line.trim_ascii().is_empty() => {}
                    Err(cause) => return Err(Error::Failed(cause)),
                }
            } else if !line.trim_ascii().is_empty() {
                self.send_json(line, template, now_ms).await?;
            }
            self.sent_line_count += 1;
            if args.sync || self.deliveries.get_pending_count() >= MAX_PENDING_LINES {
                self.flush().await;
                if self.deliveries.get_first_failure().is_some() {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn send_json(&mut self, line: &[u8], template: Message<'_>, now_ms: i64) -> Result<()> {
        fn get_bytes<'a>(data: &'a Option<JsonBytes<'_>>) -> Option<&'a [u8]> {
            data.as_ref().map(|data| &*data.0)
        }
        let record: JsonInputRecord<'_> = serde_json::from_slice(line).map_err(|error| {
            let cause = error.to_string().replace("at line 1 column", "at column");
            Error::failed(format_args!(
                "{cause}; --json reads what `consume --json` prints, so leave it out to send JSON values"
            ))
        })?;
        let timestamp_ms = match record.timestamp {
            Some(original_ms @ 0..) => self.timestamps.choose_timestamp(original_ms, now_ms).await?,
            _ => now_ms,
        };
        let headers: Vec<Header<'_>> =
            record.headers.iter().map(|header| (&*header.name.0, get_bytes(&header.value))).collect();
        self.send(Message {
            topic: template.topic,
            partition: record.partition.filter(|_| self.args.keep_partitions).or(template.partition),
            key: get_bytes(&record.key),
            value: get_bytes(&record.value),
            headers: &headers,
            timestamp_ms: Some(timestamp_ms),
        })
        .await
    }

    async fn send(&mut self, message: Message<'_>) -> Result<()> {
        let delivery = self.producer.send(message).await?;
        self.deliveries.push(self.sent_line_count + 1, delivery);
        Ok(())
    }
}
