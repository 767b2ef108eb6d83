//! The poll loop of `consume`. It seeks back to any polled record that was not printed, so that a group's commit never
//! passes one.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::ProgressBar;
use keylane_client::consumer::Record;
use keylane_client::{Client, Consumer};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::end_offsets::EndOffsets;
use super::format::Format;
use crate::error::{Error, Result};
use crate::progress;

/// A position can reach the end over transaction markers alone, which no poll reports.
const END_CHECK_INTERVAL: Duration = Duration::from_millis(50);

/// When to stop.
pub(super) struct Limits {
    pub(super) max_record_count: Option<u64>,
    pub(super) idle_timeout: Option<Duration>,
    pub(super) until_end: Option<EndOffsets>,
    pub(super) skip_errors: bool,
}

pub(super) struct Printer {
    client: Client,
    consumer: Consumer,
    format: Format,
    limits: Limits,
    printed_count: u64,
    text: Vec<u8>,
    counter: Option<ProgressBar>,
}

impl Printer {
    pub(super) fn new(client: Client, consumer: Consumer, format: Format, limits: Limits) -> Self {
        // In a pipeline the next program may be printing to the terminal, so the counter is shown only if stdout is a file.
        let is_dump = std::fs::metadata("/dev/stdout").is_ok_and(|stdout| stdout.is_file());
        let counter = is_dump.then(|| progress::create_counter("records"));
        Self { client, consumer, format, limits, printed_count: 0, text: Vec::new(), counter }
    }

    pub(super) async fn run(mut self, stop: &CancellationToken) -> Result<()> {
        let printed = stop.run_until_cancelled(self.print_all()).await.unwrap_or(Ok(()));
        let closed = self.consumer.close().await;
        printed.and(closed.map_err(Error::from))
    }

    async fn print_all(&mut self) -> Result<()> {
        let (mut records, mut last_record_at) = (Vec::new(), Instant::now());
        while self.limits.max_record_count != Some(self.printed_count) && !self.is_at_end().await? {
            let remaining_idle_time = self
                .limits
                .idle_timeout
                .map_or(Duration::MAX, |idle_timeout| idle_timeout.saturating_sub(last_record_at.elapsed()));
            let poll_timeout = if self.limits.until_end.is_some() {
                remaining_idle_time.min(END_CHECK_INTERVAL)
            } else {
                remaining_idle_time
            };
            records.extend(self.consumer.poll(poll_timeout).await?);
            if !records.is_empty() {
                self.print_records(&records)?;
                records.clear();
                last_record_at = Instant::now();
            } else if remaining_idle_time.is_zero() {
                break;
            }
        }
        Ok(())
    }

    async fn is_at_end(&mut self) -> Result<bool> {
        match &mut self.limits.until_end {
            Some(ends) => ends.check_done(&self.client, &mut self.consumer).await,
            None => Ok(false),
        }
    }

    fn print_records(&mut self, records: &[Record]) -> Result<()> {
        let (mut unprinted, mut result) = (Vec::new(), Ok(()));
        let iter_partition_runs = || records.chunk_by(|left, right| std::ptr::eq(left.partition(), right.partition()));
        self.text.clear();
        for run in iter_partition_runs() {
            let end = match &self.limits.until_end {
                // A partition can start during a poll. Its records are not printed until its end offset is known.
                Some(ends) => ends.get_end(run[0].partition()).unwrap_or(0),
                None => i64::MAX,
            };
            for record in run {
                let should_print =
                    result.is_ok() && record.offset() < end && self.limits.max_record_count != Some(self.printed_count);
                if should_print {
                    result = self.append_record(record);
                }
                if !should_print || result.is_err() {
                    unprinted.push(record);
                    break;
                }
            }
        }
        let mut stdout = io::stdout().lock();
        if let Err(error) = stdout.write_all(&self.text).and_then(|()| stdout.flush()) {
            unprinted = iter_partition_runs().map(|run| &run[0]).collect();
            result = Err(error.into());
        }
        // In reverse, so that each partition ends at its earliest unprinted record.
        for record in unprinted.into_iter().rev() {
            self.consumer.seek(record.partition(), record.offset())?;
        }
        if let Some(counter) = &self.counter {
            counter.set_position(self.printed_count);
        }
        result
    }

    fn append_record(&mut self, record: &Record) -> Result<()> {
        let Err(error) = self.format.write(&mut self.text, record) else {
            self.printed_count += 1;
            return Ok(());
        };
        let problem = format!("{} offset {}: {error}", record.partition(), record.offset());
        if !self.limits.skip_errors {
            return Err(Error::failed(format_args!(
                "{problem}; change the deserializer, or add --skip-message-on-error"
            )));
        }
        tracing::warn!("skipped {problem}");
        Ok(())
    }
}
