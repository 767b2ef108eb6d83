//! Journals what the broker stores.

use std::collections::BTreeMap;

use keylane::TopicPartition;
use keylane::dead_letter::{ORIGINAL_OFFSET, ORIGINAL_PARTITION};
use keylane::testing::TestBroker;
use keylane::testing::broker::Broker;
use keylane_core::OrderMode;
use keylane_core::progress::{Fingerprint, ProgressMap};

use crate::journal::{Event, log_event};
use crate::plan::{CLUSTER_ID, DEAD_LETTER_TOPIC, DEFAULT_DEAD_LETTER_TOPIC, GROUP, TOPIC};

/// Journals each commit and dead letter when the broker stores it, which is before the client receives the response.
pub(crate) async fn record_broker_state(kafka: TestBroker, partition_count: i32) {
    let (mut commits, mut seen_counts) = (vec![None; partition_count as usize], BTreeMap::new());
    let record_changes = |broker: &Broker| {
        for topic in [DEAD_LETTER_TOPIC, DEFAULT_DEAD_LETTER_TOPIC] {
            for partition in 0..broker.partitions(topic).unwrap_or(0) {
                record_dead_letters(&kafka, topic, partition, seen_counts.entry((topic, partition)).or_insert(0));
            }
        }
        for (partition, last_commit) in (0..).zip(&mut commits) {
            let Some(commit) =
                broker.committed(GROUP, TOPIC, partition).filter(|new| last_commit.as_ref() != Some(new))
            else {
                continue;
            };
            let fingerprint = Fingerprint::new(CLUSTER_ID, &TopicPartition::new(TOPIC, partition));
            let map = ProgressMap::decode(&commit.metadata, commit.offset, fingerprint).unwrap();
            log_event(Event::Committed {
                partition,
                map: map.unwrap_or(ProgressMap::empty(commit.offset, OrderMode::Key)),
            });
            *last_commit = Some(commit);
        }
        false
    };
    kafka.broker().until(record_changes).await;
}

fn record_dead_letters(kafka: &TestBroker, topic: &str, partition: i32, seen_count: &mut i64) {
    if kafka.broker().end_offset(topic, partition) == *seen_count {
        return;
    }
    for letter in kafka.records(topic).iter().filter(|letter| letter.partition == partition).skip(*seen_count as usize)
    {
        let partition = i32::from_be_bytes(letter.header(ORIGINAL_PARTITION).unwrap().try_into().unwrap());
        let offset = i64::from_be_bytes(letter.header(ORIGINAL_OFFSET).unwrap().try_into().unwrap());
        log_event(Event::DeadLettered((partition, offset)));
        *seen_count += 1;
    }
}
