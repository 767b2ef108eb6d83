//! A fetch session (KIP-227): the partitions that one broker has cached, so that requests omit unchanged ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use keylane_core::TopicPartition;
use uuid::Uuid;

use super::command::CursorId;
use super::cursor::Cursor;
use crate::protocol::to_topic_name;

/// The broker's cached request parameters for one partition.
pub(super) struct SessionPartition {
    partition: TopicPartition,
    topic_id: Uuid,
    offset: i64,
    leader_epoch: i32,
    pub(super) max_bytes: usize,
    /// The number of the last request that included it.
    request_number: u64,
}

impl SessionPartition {
    /// Whether a response for these parameters still applies to `cursor`.
    pub(super) fn is_current(&self, cursor: &Cursor) -> bool {
        !cursor.is_new_to_broker && cursor.can_fetch() && self.offset == cursor.position.offset
    }
}

#[derive(Default)]
pub(super) struct FetchSession {
    /// 0 until the broker creates a session, which it may never do.
    id: i32,
    /// 0 makes the next request a full one, which also closes the session `id`.
    epoch: i32,
    request_number: u64,
    partitions: BTreeMap<CursorId, SessionPartition>,
    topic_names: BTreeMap<Uuid, Arc<str>>,
}

impl FetchSession {
    pub(super) fn restart(&mut self) {
        self.epoch = 0;
    }

    pub(super) fn handle_response(&mut self, id: i32) {
        self.epoch = if id == 0 { 0 } else { self.epoch.checked_add(1).unwrap_or(1) };
        self.id = id;
    }

    pub(super) fn get_partition(&self, cursor: CursorId) -> Option<&SessionPartition> {
        self.partitions.get(&cursor)
    }

    pub(super) fn is_incremental(&self) -> bool {
        self.epoch != 0
    }

    /// From version 13 on, responses identify topics only by id.
    pub(super) fn get_topic_name(&self, id: Uuid) -> Option<&Arc<str>> {
        self.topic_names.get(&id)
    }

    /// Builds a request for `requested`, each with its size limit. It omits the partitions whose cached parameters are
    /// current.
    pub(super) fn build_request<'a>(
        &mut self,
        requested: impl Iterator<Item = (CursorId, &'a Cursor, usize)>,
    ) -> FetchRequest {
        if self.epoch == 0 {
            self.partitions.clear();
            self.topic_names.clear();
        }
        self.request_number += 1;
        let mut request = FetchRequest::default().with_session_id(self.id).with_session_epoch(self.epoch);
        for (id, cursor, max_bytes) in requested {
            // Shares change constantly, and a cached limit of up to twice the new one is not worth an update.
            if let Some(cached) = self.partitions.get_mut(&id)
                && cached.is_current(cursor)
                && (max_bytes..=max_bytes * 2).contains(&cached.max_bytes)
            {
                cached.request_number = self.request_number;
                continue;
            }
            let cached = SessionPartition {
                partition: cursor.partition().clone(),
                topic_id: cursor.topic_id.map_or(Uuid::nil(), Uuid::from_bytes),
                offset: cursor.position.offset,
                leader_epoch: cursor.leader.map_or(-1, |leader| leader.epoch),
                max_bytes,
                request_number: self.request_number,
            };
            self.add_partition(&cached, &mut request.topics);
            self.partitions.insert(id, cached);
        }
        for (_, cached) in self.partitions.extract_if(.., |_, cached| cached.request_number != self.request_number) {
            add_forgotten_partition(&cached, &mut request.forgotten_topics_data);
        }
        request
    }

    /// The order of partitions determines who is served first, so a topic gets another entry if a different one came
    /// between.
    fn add_partition(&mut self, cached: &SessionPartition, topics: &mut Vec<FetchTopic>) {
        let name = &cached.partition.topic;
        let partition = FetchPartition::default()
            .with_partition(cached.partition.partition)
            .with_current_leader_epoch(cached.leader_epoch)
            .with_fetch_offset(cached.offset)
            .with_partition_max_bytes(cached.max_bytes as i32);
        match topics.last_mut().filter(|topic| topic.topic.as_str() == &**name) {
            Some(topic) => topic.partitions.push(partition),
            None => {
                self.topic_names.insert(cached.topic_id, name.clone());
                let topic = FetchTopic::default().with_topic(to_topic_name(name)).with_topic_id(cached.topic_id);
                topics.push(topic.with_partitions(vec![partition]));
            }
        }
    }
}

fn add_forgotten_partition(cached: &SessionPartition, topics: &mut Vec<ForgottenTopic>) {
    let TopicPartition { topic: name, partition } = &cached.partition;
    match topics.last_mut().filter(|topic| topic.topic.as_str() == &**name) {
        Some(topic) => topic.partitions.push(*partition),
        None => {
            let topic = ForgottenTopic::default().with_topic(to_topic_name(name)).with_topic_id(cached.topic_id);
            topics.push(topic.with_partitions(vec![*partition]));
        }
    }
}
