//! Plans a replay and checks it. One scan counts what would be sent; only the second one, in `sender`, writes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use keylane_client::{Error, ErrorKind};
use serde::Serialize;

use super::consumers::{ActiveGroup, list_active_groups};
use super::destination::{Destination, get_time_ms};
use super::filter::Filter;
use super::history::History;
use super::options::ReplayOptions;
use super::report::{DuplicateRisk, ReplayError};
use super::scan::DeadLetters;

/// Kafka's default `offsets.retention.minutes`.
const HISTORY_RETENTION_MS: i64 = 7 * 86_400_000;

/// The records that go to one topic for one group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Route {
    /// The target topic.
    pub topic: String,
    /// The group that they are marked for. Listeners of other groups skip them.
    pub group: Option<String>,
    /// The number of records.
    pub count: u64,
}

/// Where a replay stores its progress in one partition of the dead-letter topic.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CheckpointKey {
    pub(super) partition: i32,
    /// Selects the history group, as in [`History::load_group`].
    pub(super) target: Option<String>,
}

/// A replay that has been planned, and has written nothing yet.
pub struct Replay {
    /// The number of records that it will send, by target topic and group.
    pub routes: Vec<Route>,
    /// The number of matching dead letters that it skips because an earlier replay sent them.
    pub sent_before: u64,
    /// The number that it skips because their headers name no origin.
    pub without_origin: u64,
    /// The risks for which [`run`](Self::run) fails unless duplicates are allowed.
    pub risks: Vec<DuplicateRisk>,
    /// The groups in `routes` that are not consuming their topic now, as far as this user can see.
    pub inactive_groups: BTreeSet<String>,
    /// The origin topics in `routes` that do not exist. Their dead letters stay unsent, and [`run`](Self::run) reports
    /// that after it has sent the others.
    pub missing_topics: BTreeSet<String>,
    pub(super) letters: DeadLetters,
    pub(super) options: ReplayOptions,
    pub(super) history: History,
    pub(super) targets: BTreeMap<String, Destination>,
    /// The filter of each checkpoint that this replay stores.
    pub(super) checkpoint_filters: BTreeMap<CheckpointKey, Filter>,
}

impl fmt::Debug for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Replay")
            .field("topic", &self.letters.topic)
            .field("options", &self.options)
            .field("routes", &self.routes)
            .field("risks", &self.risks)
            .finish_non_exhaustive()
    }
}

impl Replay {
    /// Computes what would be sent, and checks every target. `progress` is called with the count of scanned offsets.
    pub async fn plan(
        letters: &DeadLetters,
        options: ReplayOptions,
        mut progress: impl FnMut(u64),
    ) -> Result<Self, ReplayError> {
        let mut scan = letters.scan(options.filter.clone());
        let mut replay = Self {
            routes: Vec::new(),
            sent_before: 0,
            without_origin: 0,
            risks: Vec::new(),
            inactive_groups: BTreeSet::new(),
            missing_topics: BTreeSet::new(),
            letters: letters.clone(),
            options: options.clone(),
            history: History::new(letters),
            targets: BTreeMap::new(),
            checkpoint_filters: BTreeMap::new(),
        };
        replay.history.load_group(options.target.as_deref()).await?;
        let (mut counts, mut origin_routes) = (BTreeMap::new(), BTreeSet::new());
        let mut old_letter_count = 0;
        while let Some(letter) = scan.next().await? {
            progress(scan.scanned_count());
            let Some((topic, group)) = options.get_route(&letter) else {
                replay.without_origin += 1;
                continue;
            };
            if !options.again && replay.history.was_sent(&letter, topic).await? {
                replay.sent_before += 1;
                continue;
            }
            let route = (topic.to_owned(), group.map(str::to_owned));
            let is_origin = letter.origin.topic.as_deref() == Some(topic);
            if is_origin {
                origin_routes.insert(route.clone());
            }
            *counts.entry(route).or_default() += 1;
            replay.add_checkpoints(letter.partition, is_origin);
            let history = replay.history.load_group((!is_origin).then_some(topic)).await?;
            if !history.has_commit(letter.partition) && letter.timestamp_ms < get_time_ms() - HISTORY_RETENTION_MS {
                old_letter_count += 1;
            }
        }
        for ((topic, group), count) in counts {
            replay.add_route(Route { topic, group, count }).await?;
        }
        if old_letter_count > 0 && !options.again {
            replay.risks.push(DuplicateRisk::ExpiredHistory { letter_count: old_letter_count });
        }
        origin_routes.retain(|(topic, _)| !replay.missing_topics.contains(topic));
        if !origin_routes.is_empty() {
            match list_active_groups(&letters.client).await {
                Ok(active_groups) => replay.check_consumers(&origin_routes, &active_groups),
                Err(error) => tracing::warn!("cannot check which other groups would receive the replay: {error}"),
            }
        }
        Ok(replay)
    }

    /// The dead-letter topic that it reads.
    pub fn get_topic(&self) -> &str {
        &self.letters.topic
    }

    /// The total number of records that it will send.
    pub fn count(&self) -> u64 {
        self.routes.iter().map(|route| route.count).sum()
    }

    /// Accepts [`risks`](Self::risks), for a caller that has shown them to the user.
    pub fn accept_risks(&mut self) {
        self.risks.clear();
    }

    /// Fails if the replay has risks that are not accepted, or could not write its records or store its progress.
    pub(crate) async fn check(&mut self) -> Result<(), ReplayError> {
        if !self.risks.is_empty() && !self.options.allow_duplicates {
            return Err(ReplayError::Duplicates(self.risks.clone()));
        }
        for topic in self.targets.keys() {
            if self.letters.client.admin().is_write_denied(topic).await? {
                let message = format!("cannot write to topic {topic:?}: grant this user the Write ACL on it");
                return Err(Error::new(ErrorKind::Auth, message).into());
            }
        }
        for (CheckpointKey { partition, target }, filter) in &self.checkpoint_filters {
            let history = self.history.load_group(target.as_deref()).await?;
            let end_offset = self.letters.get_end_offset(*partition);
            if let Err(error) = history.reserve(*partition, filter, end_offset, self.options.allow_duplicates).await {
                let group = history.group.clone();
                if error.kind() == ErrorKind::MetadataTooLarge && !self.options.allow_duplicates {
                    return Err(ReplayError::Duplicates(vec![DuplicateRisk::FullHistory { group }]));
                }
                return Err(error
                    .with_context(format_args!("cannot store the replay's progress in group {group}"))
                    .into());
            }
        }
        Ok(())
    }

    /// A replay whose explicit target is a letter's origin also stores that in the origin's history, where a replay
    /// without a target finds it.
    fn add_checkpoints(&mut self, partition: i32, is_origin: bool) {
        let ReplayOptions { filter, target, .. } = &self.options;
        let key = CheckpointKey { partition, target: target.clone() };
        self.checkpoint_filters.entry(key).or_insert_with(|| filter.clone());
        if is_origin && target.is_some() {
            let key = CheckpointKey { partition, target: None };
            self.checkpoint_filters.entry(key).or_insert_with(|| Filter { topic: target.clone(), ..filter.clone() });
        }
    }

    async fn add_route(&mut self, route: Route) -> Result<(), ReplayError> {
        if route.topic == self.letters.topic {
            return Err(ReplayError::IntoItself { topic: route.topic });
        }
        if !self.targets.contains_key(&route.topic) {
            match Destination::load(&self.letters.client, &route.topic, self.options.force).await {
                Err(ReplayError::Client(error))
                    if error.kind() == ErrorKind::UnknownTopic && self.options.target.is_none() =>
                {
                    self.missing_topics.insert(route.topic.clone());
                }
                result => {
                    self.targets.insert(route.topic.clone(), result?);
                }
            }
        }
        self.routes.push(route);
        Ok(())
    }

    /// `origin_routes` has the topic and marked group of the records that return to their origin.
    fn check_consumers(&mut self, origin_routes: &BTreeSet<(String, Option<String>)>, active_groups: &[ActiveGroup]) {
        let mut affected_groups = BTreeMap::<_, BTreeSet<_>>::new();
        for (topic, marked_group) in origin_routes {
            let consumers: Vec<_> = active_groups.iter().filter(|group| group.topics.contains(topic)).collect();
            for consumer in &consumers {
                let receives_duplicates = match marked_group {
                    Some(marked_group) => !consumer.is_keylane && consumer.id != *marked_group,
                    // A sole consumer is the one that failed the records.
                    None => consumers.len() > 1,
                };
                if receives_duplicates {
                    affected_groups.entry(topic.clone()).or_default().insert(consumer.id.clone());
                }
            }
            if let Some(marked_group) = marked_group
                && !consumers.iter().any(|consumer| consumer.id == *marked_group)
            {
                self.inactive_groups.insert(marked_group.clone());
            }
        }
        for (topic, groups) in affected_groups {
            self.risks.push(DuplicateRisk::OtherGroups { topic, groups: groups.into_iter().collect() });
        }
    }
}
