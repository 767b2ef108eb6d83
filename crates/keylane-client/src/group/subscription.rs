//! A member's subscription, and its resolution against the cluster's metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::cluster::{Cluster, TopicPin};
use crate::{Client, Error, ErrorKind, Result, TopicMetadata, TopicPattern};

/// The topics that a member reads.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subscription {
    /// These topics. A missing topic is read once it exists, and is never created.
    Topics(Vec<String>),
    /// Every topic whose whole name matches, now or later.
    Pattern {
        /// A regular expression.
        pattern: String,
        /// Regular expressions for the names to exclude although they match, such as dead-letter topics.
        except: Vec<String>,
    },
}

pub(super) type Topics = BTreeSet<Arc<str>>;

/// A validated subscription.
pub(super) enum TopicMatcher {
    Topics(Topics),
    Pattern { pattern: String, regex: TopicPattern, exclude_internal: bool },
}

impl TopicMatcher {
    pub(super) fn new(subscription: Subscription, exclude_internal: bool) -> Result<Self> {
        match subscription {
            Subscription::Topics(names) if names.is_empty() => {
                Err(Error::invalid_settings("the subscription is empty: specify a topic or a pattern"))
            }
            Subscription::Topics(names) => Ok(Self::Topics(names.into_iter().map(Arc::from).collect())),
            Subscription::Pattern { pattern, except } => {
                let regex = TopicPattern::new(&pattern)?.except(&except)?;
                Ok(Self::Pattern { pattern, regex, exclude_internal })
            }
        }
    }

    pub(super) fn is_pattern(&self) -> bool {
        matches!(self, Self::Pattern { .. })
    }

    /// Loads the metadata that `resolve_topics` needs. A named topic that the principal may not describe is an error.
    pub(super) async fn load_metadata(&self, client: &Client) -> Result<()> {
        let Self::Topics(names) = self else {
            client.track_all_topics();
            return client.refresh_metadata().await.map(drop);
        };
        let cluster = client.load_topics(names).await?;
        let forbidden =
            names.iter().filter_map(|name| cluster.get_topic(name).err()).find(|error| error.kind() == ErrorKind::Auth);
        match forbidden {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    /// The topics to subscribe to.
    pub(super) fn resolve_topics(&self, cluster: &Cluster) -> Topics {
        match self {
            Self::Topics(names) => names.clone(),
            Self::Pattern { regex, exclude_internal, .. } => cluster
                .topics
                .values()
                .flatten()
                .filter(|topic| !(topic.is_internal && *exclude_internal))
                .filter(|topic| regex.matches(&topic.name))
                .map(|topic| topic.name.clone())
                .collect(),
        }
    }

    /// Explains why a member with this subscription has no partitions.
    pub(super) fn explain_no_partitions(&self, cluster: &Cluster) -> String {
        let topics = self.resolve_topics(cluster);
        let partitions: i32 = TopicSnapshot::new(&topics, cluster).get_partition_counts().values().sum();
        match self {
            _ if partitions > 0 => format!(
                "other members have all {partitions} of its topics' partitions; it stands by until one is reassigned"
            ),
            Self::Pattern { pattern, .. } => format!("no topic matches {pattern:?}; it waits for one to be created"),
            Self::Topics(_) => format!("none of the topics {topics:?} exists; it waits for one to be created"),
        }
    }
}

/// The inputs of an assignment: which topics exist, with their ids and partition counts.
#[derive(Debug)]
pub(super) struct TopicSnapshot {
    summaries: BTreeMap<Arc<str>, Option<TopicSummary>>,
    topic_pins: Vec<TopicPin>,
}

#[derive(Debug, PartialEq, Eq)]
struct TopicSummary {
    id: Option<[u8; 16]>,
    partitions: i32,
}

impl TopicSummary {
    fn new(topic: &TopicMetadata) -> Self {
        Self { id: topic.id, partitions: topic.partitions.len() as i32 }
    }
}

impl TopicSnapshot {
    pub(super) fn new<'a>(topics: impl IntoIterator<Item = &'a Arc<str>>, cluster: &Cluster) -> Self {
        let summaries = topics
            .into_iter()
            .map(|name| (name.clone(), cluster.get_topic(name).ok().map(TopicSummary::new)))
            .collect();
        Self { summaries, topic_pins: Vec::new() }
    }

    /// Keeps its topics in the client's metadata, which includes those that only other members subscribe to.
    pub(super) fn pin_topics(mut self, client: &Client) -> Self {
        self.topic_pins = self.summaries.keys().map(|name| client.pin_topic(name)).collect();
        self
    }

    pub(super) fn has_changed(&self, cluster: &Cluster) -> bool {
        self.summaries.iter().any(|(name, summary)| match cluster.get_topic(name) {
            // A missing ACL says nothing about the topic.
            Err(error) if error.kind() == ErrorKind::Auth => false,
            topic => topic.ok().map(TopicSummary::new) != *summary,
        })
    }

    pub(super) fn get_partition_counts(&self) -> BTreeMap<Arc<str>, i32> {
        self.summaries.iter().filter_map(|(name, summary)| Some((name.clone(), summary.as_ref()?.partitions))).collect()
    }
}
