//! Chooses the timestamp of a copied record. Retention counts from that timestamp, so an old one could have the
//! broker delete the copy as soon as it is written.

use keylane::topic_config::{Retention, TopicConfig};
use keylane_client::{Client, Producer};

use crate::error::Result;
use crate::output::print_notice;

/// A kept timestamp leaves a record at least this long in its topic, or half of `retention.ms` if that is less.
const MIN_REMAINING_RETENTION_MS: u64 = 24 * 3_600_000;

pub(super) struct Timestamps<'a> {
    client: &'a Client,
    producer: &'a Producer,
    topic: &'a str,
    /// Looked up for the first record that has a timestamp.
    age_limit: Option<AgeLimit>,
    replaced_count: u64,
}

enum AgeLimit {
    Unlimited,
    Limited { max_age_ms: i64, reason: String },
}

impl<'a> Timestamps<'a> {
    pub(super) fn new(client: &'a Client, producer: &'a Producer, topic: &'a str, keeps_all: bool) -> Self {
        Self { client, producer, topic, age_limit: keeps_all.then_some(AgeLimit::Unlimited), replaced_count: 0 }
    }

    /// Returns `original_ms`, or `now_ms` if retention would soon delete a record of that age.
    pub(super) async fn choose_timestamp(&mut self, original_ms: i64, now_ms: i64) -> Result<i64> {
        if self.age_limit.is_none() {
            self.age_limit = Some(self.load_age_limit().await?);
        }
        match self.age_limit {
            Some(AgeLimit::Limited { max_age_ms, .. }) if now_ms - original_ms > max_age_ms => {
                self.replaced_count += 1;
                Ok(now_ms)
            }
            _ => Ok(original_ms),
        }
    }

    pub(super) fn print_notice(&self) {
        if let Some(AgeLimit::Limited { reason, .. }) = &self.age_limit
            && self.replaced_count > 0
        {
            print_notice(format_args!(
                "{} record(s) got the current time as their timestamp, because {reason}. --keep-timestamps keeps the original ones.",
                self.replaced_count
            ));
        }
    }

    async fn load_age_limit(&self) -> Result<AgeLimit> {
        let topic = self.topic;
        self.producer.load_metadata(topic).await?;
        let config = match TopicConfig::load(self.client, topic).await {
            Ok(config) => config,
            Err(error) => {
                let reason = format!("the retention of {topic} is unknown ({error})");
                return Ok(AgeLimit::Limited { max_age_ms: 0, reason });
            }
        };
        Ok(match config.get_retention_ms() {
            Retention::Unlimited => AgeLimit::Unlimited,
            Retention::Limited(retention_ms) => AgeLimit::Limited {
                max_age_ms: (retention_ms - MIN_REMAINING_RETENTION_MS.min(retention_ms / 2)) as i64,
                reason: format!("retention.ms={retention_ms} of {topic} would soon have deleted them"),
            },
            Retention::Unknown => {
                AgeLimit::Limited { max_age_ms: 0, reason: format!("{topic} reports no retention.ms") }
            }
        })
    }
}
