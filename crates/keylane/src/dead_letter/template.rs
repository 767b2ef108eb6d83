//! Maps a source topic to the name of its dead-letter topic. No I/O.

use keylane_client::Subscription;
use xxhash_rust::xxh3::xxh3_64;

const DEFAULT_TEMPLATE: &str = "{topic}.{group}.dlq";
const OVERFLOW_SUFFIX: &str = ".overflow";
pub(crate) const MAX_TOPIC_NAME_LENGTH: usize = 249;
/// The length to which the group is shortened in a name that would exceed [`MAX_TOPIC_NAME_LENGTH`].
const SHORT_GROUP_LENGTH: usize = 64;
/// A hyphen and 16 hexadecimal digits.
const HASH_SUFFIX_LENGTH: usize = 17;

/// A dead-letter topic name in which `{topic}` and `{group}` are placeholders.
///
/// Deployed apps have topics with the resulting names, so the expansion must never change.
#[derive(Clone, Debug)]
pub(crate) struct TopicTemplate {
    template: String,
    /// The group, with `-` for each character that a topic name cannot contain.
    group: String,
}

impl TopicTemplate {
    /// With no `template`, the names are `TOPIC.GROUP.dlq`.
    pub(crate) fn new(template: Option<&str>, group: &str) -> Self {
        Self {
            template: template.unwrap_or(DEFAULT_TEMPLATE).to_owned(),
            group: group.replace(|character| !is_topic_character(character), "-"),
        }
    }

    /// Returns the dead-letter topic of `source_topic`. To fit Kafka's limit it shortens the group, then the topic.
    pub(crate) fn expand(&self, source_topic: &str) -> String {
        let name = self.substitute(source_topic, &self.group);
        if name.len() <= MAX_TOPIC_NAME_LENGTH {
            return name;
        }
        let group = shorten(&self.group, SHORT_GROUP_LENGTH);
        let available_length = MAX_TOPIC_NAME_LENGTH.saturating_sub(self.substitute("", &group).len());
        let placeholder_count = self.template.matches("{topic}").count().max(1);
        self.substitute(&shorten(source_topic, available_length / placeholder_count), &group)
    }

    /// Returns the name for display. `{topic}` stays unless `source_topics` has exactly one element.
    pub(crate) fn describe(&self, source_topics: &[String]) -> String {
        match source_topics {
            [source_topic] => self.expand(source_topic),
            _ => self.substitute("{topic}", &self.group),
        }
    }

    /// Returns the only name, if it does not depend on the source topic.
    pub(crate) fn get_fixed_name(&self) -> Option<String> {
        (!self.template.contains("{topic}")).then(|| self.expand(""))
    }

    /// Returns a regular expression for every dead-letter and overflow topic of a listener with `subscription`.
    pub(crate) fn to_pattern(&self, subscription: &Subscription) -> String {
        let source_topics = match subscription {
            Subscription::Topics(topics) => topics.clone(),
            Subscription::Pattern { .. } if self.get_fixed_name().is_some() => vec![String::new()],
            Subscription::Pattern { .. } => {
                let group = format!("(?:{}|{})", self.group, shorten(&self.group, SHORT_GROUP_LENGTH));
                let name = escape_dots(&self.substitute("{topic}", &group)).replace("{topic}", ".+");
                let suffix = escape_dots(OVERFLOW_SUFFIX);
                return format!("{name}(?:{suffix})?|.+-[0-9a-f]{{16}}{suffix}");
            }
        };
        let mut names = Vec::new();
        for source_topic in &source_topics {
            let name = self.expand(source_topic);
            names.extend([get_overflow_topic(&name), name]);
        }
        escape_dots(&names.join("|"))
    }

    fn substitute(&self, topic: &str, group: &str) -> String {
        self.template.replace("{group}", group).replace("{topic}", topic)
    }
}

/// Returns the topic for the dead letters that `dead_letter_topic` rejects.
pub(crate) fn get_overflow_topic(dead_letter_topic: &str) -> String {
    shorten(dead_letter_topic, MAX_TOPIC_NAME_LENGTH - OVERFLOW_SUFFIX.len()) + OVERFLOW_SUFFIX
}

pub(crate) fn is_topic_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "._-".contains(character)
}

/// Replaces the end of an overlong `name` with a hash, so that different names stay different.
fn shorten(name: &str, max_length: usize) -> String {
    if name.len() <= max_length {
        return name.to_owned();
    }
    let prefix = &name[..name.floor_char_boundary(max_length.saturating_sub(HASH_SUFFIX_LENGTH))];
    format!("{prefix}-{:016x}", xxh3_64(name.as_bytes()))
}

/// The dot is the only character of a topic name that is special in a regular expression.
fn escape_dots(name: &str) -> String {
    name.replace('.', r"\.")
}

#[cfg(test)]
mod tests {
    use keylane_client::TopicPattern;

    use super::*;

    #[test]
    fn default_name_is_topic_group_dlq() {
        assert_eq!(TopicTemplate::new(None, "billing").expand("orders"), "orders.billing.dlq");
        assert_eq!(TopicTemplate::new(None, "caf\u{e9} {topic}/1").expand("orders"), "orders.caf---topic--1.dlq");
    }

    #[test]
    fn names_are_legal_distinct_and_matched_by_the_pattern_at_any_length() {
        let any_topic = Subscription::Pattern { pattern: ".*".into(), except: Vec::new() };
        let mut names = std::collections::BTreeSet::new();
        for group_length in [1, 64, 65, 240, 1000] {
            let template = TopicTemplate::new(None, &"g:".repeat(group_length)[..group_length]);
            for topic in [1, 170, 179, 243, 248, 249].map(|length| "t".repeat(length)) {
                let name = template.expand(&topic);
                for name in [get_overflow_topic(&name), name] {
                    assert!(name.len() <= MAX_TOPIC_NAME_LENGTH && name.chars().all(is_topic_character), "{name}");
                    for subscription in [&any_topic, &Subscription::Topics(vec![topic.clone()])] {
                        let pattern = TopicPattern::new(&template.to_pattern(subscription)).unwrap();
                        assert!(pattern.matches(&name) && !pattern.matches(&topic), "{name}");
                    }
                    assert!(names.insert(name));
                }
            }
        }
    }
}
