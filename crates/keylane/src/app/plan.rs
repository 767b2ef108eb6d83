//! Validates the settings of an app, and resolves them into one `Plan` per listener.

use std::time::Duration;

use keylane_client::{GroupSettings, OffsetReset, Settings, Subscription, TopicPattern};
use keylane_core::MAX_WAIT;
use keylane_core::scheduler::BatchLimits;

use super::App;
use crate::control::{check_concurrency, check_rate};
use crate::dead_letter::template::{MAX_TOPIC_NAME_LENGTH, is_topic_character};
use crate::error::Error;
use crate::handler::{AnyHandler, State};
use crate::listener::{CommitMode, Listener, Storage};
use crate::target::Target;

const MIN_BUFFER_BYTES: usize = 64 << 10;

/// The resolved settings of one listener.
pub(super) struct Plan {
    pub listener: Listener,
    pub settings: Settings,
    pub batch_limits: Option<BatchLimits>,
    /// Appended to `group.instance.id`, to distinguish its members from those of the app's other listeners in the
    /// group.
    instance_suffix: Option<String>,
}

impl Plan {
    /// Returns the group settings of each member. `random` makes the group id of a broadcast listener unique.
    pub(super) fn build_member_settings(&self, random: u64) -> Vec<GroupSettings> {
        let build_member = |index| {
            let mut group = self.settings.group.clone();
            if self.listener.is_broadcast {
                group.id = format!("{}-broadcast-{random:016x}", group.id);
                group.instance_id = None;
            }
            if let Some(instance_id) = &mut group.instance_id {
                if let Some(suffix) = &self.instance_suffix {
                    instance_id.push_str(&format!("-{suffix}"));
                }
                if self.listener.members > 1 {
                    instance_id.push_str(&format!("-{index}"));
                }
            }
            group
        };
        (0..self.listener.members).map(build_member).collect()
    }

    fn subscribes_to(&self, topic: &str) -> bool {
        match &self.listener.subscription {
            Subscription::Topics(topics) => topics.iter().any(|other| other == topic),
            Subscription::Pattern { pattern, except } => {
                let pattern = TopicPattern::new(pattern).and_then(|pattern| pattern.except(except));
                pattern.is_ok_and(|pattern| pattern.matches(topic))
            }
        }
    }

    fn shares_group_with(&self, other: &Self) -> bool {
        !self.listener.is_broadcast
            && !other.listener.is_broadcast
            && self.settings.group.id == other.settings.group.id
            && self.settings.bootstrap_servers == other.settings.bootstrap_servers
    }

    /// Returns a topic or pattern that both subscribe to. Two different patterns are assumed not to overlap.
    fn find_overlap<'a>(&'a self, other: &'a Self) -> Option<&'a str> {
        match (&self.listener.subscription, &other.listener.subscription) {
            (Subscription::Topics(topics), _) => {
                topics.iter().map(String::as_str).find(|topic| other.subscribes_to(topic))
            }
            (_, Subscription::Topics(_)) => other.find_overlap(self),
            (Subscription::Pattern { pattern, .. }, Subscription::Pattern { pattern: other_pattern, .. }) => {
                (pattern == other_pattern).then_some(pattern)
            }
        }
    }
}

impl<S: State> App<S> {
    /// Validates the settings as [`run`](Self::run) does, without connecting.
    pub fn check(&self) -> Result<(), Error> {
        self.build_plans(&Target::from_settings()).map(drop)
    }

    pub(super) fn build_plans(&self, target: &Target) -> Result<Vec<Plan>, Error> {
        if self.listeners.is_empty() {
            return Err(Error::settings("the app has no listener; add one with `listen`"));
        }
        let min_buffer_bytes = MIN_BUFFER_BYTES * self.listeners.len();
        if self.buffer_bytes < min_buffer_bytes {
            return Err(Error::settings(format!(
                "the buffer of {} bytes is too small; give it at least {min_buffer_bytes}",
                self.buffer_bytes
            )));
        }
        let plans = self.listeners.iter().map(|(listener, handler, _)| self.build_plan(listener, handler, target));
        let mut plans = plans.collect::<Result<Vec<Plan>, Error>>()?;
        exclude_dead_letter_topics(&mut plans);
        check_listener_conflicts(&plans).map_err(Error::settings)?;
        for index in 0..plans.len() {
            let count_sharing_group =
                |others: &[Plan]| others.iter().filter(|other| other.shares_group_with(&plans[index])).count();
            plans[index].instance_suffix =
                (count_sharing_group(&plans) > 1).then(|| count_sharing_group(&plans[..index]).to_string());
        }
        Ok(plans)
    }

    fn build_plan(&self, listener: &Listener, handler: &AnyHandler<S>, target: &Target) -> Result<Plan, Error> {
        let to_listener_error = |message| Error::Settings { listener: Some(listener.name.clone()), message };
        check_listener(listener).map_err(to_listener_error)?;
        let mut settings = self.settings.clone();
        if !self.group.is_empty() {
            settings.group.id = self.group.clone();
        }
        if listener.is_broadcast && settings.group.auto_offset_reset == OffsetReset::Earliest {
            settings.group.auto_offset_reset = OffsetReset::Latest;
        }
        for (name, value) in &self.kafka_overrides {
            settings.set(name, value)?;
        }
        target.apply_bootstrap_servers(&mut settings)?;
        for (name, value) in &listener.kafka_overrides {
            settings.set(name, value)?;
        }
        // A test's in-memory broker overrides even a listener's own `bootstrap.servers`.
        if target.seed.is_some() {
            target.apply_bootstrap_servers(&mut settings)?;
        }
        settings.group.id = listener.group.clone().unwrap_or(settings.group.id);
        if settings.group.id.is_empty() && !listener.is_broadcast {
            return Err(to_listener_error("it has no consumer group; name one".into()));
        }
        settings.validate()?;

        let batch_limits = match handler {
            AnyHandler::Each(_) => None,
            AnyHandler::Batch(batch) => match batch.max_records.unwrap_or(settings.group.max_poll_records) {
                0 => return Err(to_listener_error("max_records must be at least 1".into())),
                max_records => {
                    // A crash may repeat at most one record per lane when each record is committed.
                    let allows_runs = batch.allows_runs && listener.commit != CommitMode::EachRecord;
                    Some(BatchLimits { max_records, max_wait: batch.max_wait.min(MAX_WAIT), allows_runs })
                }
            },
        };
        let group = Some(settings.group.id.clone());
        let listener = Listener { timeout: listener.timeout.min(MAX_WAIT), group, ..listener.clone() };
        check_dead_letter_topic(&listener).map_err(to_listener_error)?;
        Ok(Plan { listener, settings, batch_limits, instance_suffix: None })
    }
}

fn check_topic_name(name: &str) -> Result<(), String> {
    if (1..=MAX_TOPIC_NAME_LENGTH).contains(&name.len())
        && name.chars().all(is_topic_character)
        && ![".", ".."].contains(&name)
    {
        return Ok(());
    }
    Err(format!("{name:?} is not a valid topic name, which is 1 to 249 of a-z A-Z 0-9 . _ -"))
}

fn check_dead_letter_topic(listener: &Listener) -> Result<(), String> {
    if listener.get_dead_letter_topic() == Some("{topic}") {
        return Err(
            "with the dead-letter topic {topic}, its dead letters would be consumed by it again indefinitely".into()
        );
    }
    check_topic_name(&listener.get_dead_letter_template().expand("TOPIC"))
}

/// Keeps every pattern subscription from matching a dead-letter topic of any of `plans`.
fn exclude_dead_letter_topics(plans: &mut [Plan]) {
    let to_pattern = |plan: &Plan| plan.listener.get_dead_letter_template().to_pattern(&plan.listener.subscription);
    let patterns: Vec<String> = plans.iter().map(to_pattern).collect();
    for plan in plans {
        if let Subscription::Pattern { except, .. } = &mut plan.listener.subscription {
            except.extend_from_slice(&patterns);
        }
    }
}

fn check_listener(listener: &Listener) -> Result<(), String> {
    match &listener.subscription {
        Subscription::Topics(topics) if topics.is_empty() => return Err("it has no topic".into()),
        Subscription::Topics(topics) => topics.iter().try_for_each(|topic| check_topic_name(topic))?,
        Subscription::Pattern { pattern, .. } => drop(TopicPattern::new(pattern).map_err(|error| error.to_string())?),
    }
    check_concurrency(listener.concurrency)?;
    check_rate(listener.rate)?;
    listener.retry.validate()?;
    if let Storage::Invalid(message) = &listener.storage {
        return Err(message.clone());
    }
    let checks = [
        (
            listener.is_broadcast && matches!(listener.storage, Storage::Table(_)),
            "store-first needs a persistent group, not a broadcast",
        ),
        (
            listener.has_exhausted_conflict,
            "a dead-letter topic takes every record with no attempts left, so on-exhausted would do nothing; set only one",
        ),
        (listener.members == 0, "members must be at least 1"),
        (listener.timeout.is_zero(), "the handler's timeout must be above 0"),
        (
            listener.dead_letter_partitions.is_some_and(|count| count < 1),
            "the dead-letter topic needs at least 1 partition",
        ),
        (listener.commit == CommitMode::Count(0), "the commit count must be at least 1"),
        (listener.commit == CommitMode::Interval(Duration::ZERO), "the commit interval must be above 0"),
    ];
    for (is_invalid, message) in checks {
        if is_invalid {
            return Err(message.into());
        }
    }
    Ok(())
}

fn check_listener_conflicts(plans: &[Plan]) -> Result<(), String> {
    for (index, plan) in plans.iter().enumerate() {
        for other in plans[..index].iter().filter(|other| other.shares_group_with(plan)) {
            if let Some(topic) = plan.find_overlap(other) {
                return Err(format!(
                    "two listeners read {topic} in the group {}, so each would get only part of it; use one listener \
                     with routes (by_header), or give one of them another group",
                    plan.settings.group.id
                ));
            }
        }
        if let Some(topic) = find_dead_letter_cycle(plans, plan) {
            return Err(format!(
                "listener {}: its dead letters in {topic} would be consumed by it again indefinitely; name a topic that it does not read",
                plan.listener.name
            ));
        }
    }
    Ok(())
}

/// Returns the dead-letter topic of `start` from which a chain of listeners, each reading the dead letters of the one
/// before, leads back to `start`.
fn find_dead_letter_cycle(plans: &[Plan], start: &Plan) -> Option<String> {
    // A pattern matches no dead-letter topic.
    let Subscription::Topics(source_topics) = &start.listener.subscription else { return None };
    let get_dead_letter_topic = |plan: &Plan, source_topic: &str| {
        plan.listener
            .get_dead_letter_topic()
            .is_some()
            .then(|| plan.listener.get_dead_letter_template().expand(source_topic))
    };
    for source_topic in source_topics {
        let mut topics = vec![get_dead_letter_topic(start, source_topic)?];
        let mut next_index = 0;
        while let Some(topic) = topics.get(next_index).cloned() {
            if start.subscribes_to(&topic) {
                return Some(topics.swap_remove(0));
            }
            for plan in plans.iter().filter(|plan| plan.subscribes_to(&topic)) {
                if let Some(next_topic) = get_dead_letter_topic(plan, &topic)
                    && !topics.contains(&next_topic)
                {
                    topics.push(next_topic);
                }
            }
            next_index += 1;
        }
    }
    None
}
