//! The subscriptions and assignments that classic members pass to each other through the coordinator.
//!
//! These bytes come from other programs, and the broker does not validate them. They are parsed by hand because the
//! generated decoders preallocate memory for any declared element count.

use std::sync::Arc;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, consumer_protocol_assignment,
    consumer_protocol_subscription,
};
use kafka_protocol::protocol::Encodable;
use keylane_core::TopicPartition;
use keylane_core::assignor::{Assignor, Subscriber};

use crate::group::group_indexes_by_topic;
use crate::group::subscription::Topics;
use crate::protocol::{to_str_bytes, to_topic_name};
use crate::{Error, ErrorKind, Result};

const VERSION: i16 = 3;

/// Follows the generation in a stopping member's user data, and tells a keylane leader to assign it nothing. Other
/// clients ignore it. An empty topic list would have the same meaning, but librdkafka then ignores the member's owned
/// partitions.
const DECLINING_MARKER: &[u8] = b"keylane:declining";

/// Partitions, and the generation in which the member owned them.
#[derive(Clone, Debug, Default)]
pub(super) struct OwnedPartitions {
    pub(super) partitions: Vec<TopicPartition>,
    pub(super) generation: i32,
}

/// The partition state that a member reports in JoinGroup.
pub(super) struct JoinState {
    /// The partitions that it still owns.
    pub(super) owned: OwnedPartitions,
    /// Its previous assignment, which only the eager Sticky assignor uses.
    pub(super) previous: OwnedPartitions,
    /// Whether it must be assigned no more partitions.
    pub(super) is_declining: bool,
}

pub(super) fn encode_subscription(
    assignor: Assignor,
    topics: &Topics,
    join_state: &JoinState,
    rack: Option<&str>,
) -> Result<Bytes> {
    let JoinState { owned, previous, is_declining } = join_state;
    let user_data = match assignor {
        Assignor::Sticky => Some(encode_sticky_user_data(previous)?),
        // Java before 3.4 looks for the generation here.
        Assignor::CooperativeSticky => Some(
            [&owned.generation.to_be_bytes()[..], if *is_declining { DECLINING_MARKER } else { &[] }].concat().into(),
        ),
        _ => None,
    };
    let owned_topics = group_indexes_by_topic(&owned.partitions).map(|(name, indexes)| {
        consumer_protocol_subscription::TopicPartition::default()
            .with_topic(to_topic_name(name))
            .with_partitions(indexes)
    });
    encode_with_version(
        &ConsumerProtocolSubscription::default()
            .with_topics(topics.iter().map(|name| to_str_bytes(name)).collect())
            .with_user_data(user_data)
            .with_owned_partitions(owned_topics.collect())
            .with_generation_id(owned.generation)
            .with_rack_id(rack.map(to_str_bytes)),
    )
}

pub(super) fn encode_assignment(partitions: &[TopicPartition]) -> Result<Bytes> {
    encode_with_version(&ConsumerProtocolAssignment::default().with_assigned_partitions(to_assigned_topics(partitions)))
}

fn to_assigned_topics(partitions: &[TopicPartition]) -> Vec<consumer_protocol_assignment::TopicPartition> {
    let topic = |(name, indexes): (&Arc<str>, _)| {
        consumer_protocol_assignment::TopicPartition::default().with_topic(to_topic_name(name)).with_partitions(indexes)
    };
    group_indexes_by_topic(partitions).map(topic).collect()
}

fn encode_sticky_user_data(previous: &OwnedPartitions) -> Result<Bytes> {
    let (mut out, topics) = (BytesMut::new(), to_assigned_topics(&previous.partitions));
    out.put_i32(topics.len() as i32);
    for topic in &topics {
        encode_into(topic, &mut out)?;
    }
    out.put_i32(previous.generation);
    Ok(out.freeze())
}

fn encode_with_version(message: &impl Encodable) -> Result<Bytes> {
    let mut out = BytesMut::from(&VERSION.to_be_bytes()[..]);
    encode_into(message, &mut out)?;
    Ok(out.freeze())
}

fn encode_into(message: &impl Encodable, out: &mut BytesMut) -> Result<()> {
    message
        .encode(out, VERSION)
        .map_err(|error| Error::invalid_settings(format!("cannot encode the subscription: {error}")))
}

/// Decodes a member's subscription, and leaves its ids empty. Malformed user data is ignored.
pub(super) fn decode_subscription(assignor: Assignor, mut bytes: &[u8]) -> Option<Subscriber> {
    let input = &mut bytes;
    let version = input.try_get_i16().ok()?;
    let mut topics = decode_list(input, decode_string)?;
    let user_data_length = usize::try_from(input.try_get_i32().ok()?).unwrap_or(0);
    let user_data = input.split_off(..user_data_length)?;
    let partitions = if version >= 1 { decode_partitions(input)? } else { Vec::new() };
    let generation = if version >= 2 { input.try_get_i32().ok()? } else { -1 };
    if user_data.ends_with(DECLINING_MARKER) {
        topics.clear();
    }
    let owned = match assignor {
        Assignor::Sticky => decode_sticky_user_data(user_data).unwrap_or(OwnedPartitions { partitions, generation }),
        Assignor::CooperativeSticky if generation < 0 => {
            // Java writes only the generation; librdkafka and franz-go use the Sticky assignor's layout.
            let bare_generation = user_data.try_into().ok().map(i32::from_be_bytes);
            OwnedPartitions {
                partitions,
                generation: bare_generation
                    .or(decode_sticky_user_data(user_data).map(|owned| owned.generation))
                    .unwrap_or(-1),
            }
        }
        _ => OwnedPartitions { partitions, generation },
    };
    Some(Subscriber { topics, owned: owned.partitions, generation: owned.generation, ..Subscriber::default() })
}

/// Decodes a classic member's assignment. It is empty for a member that the leader omitted.
pub(crate) fn decode_assignment(bytes: impl AsRef<[u8]>) -> Result<Vec<TopicPartition>> {
    match bytes.as_ref() {
        [] => Some(Vec::new()),
        [_, _, rest @ ..] => decode_partitions(&mut &*rest),
        _ => None,
    }
    .ok_or_else(|| Error::new(ErrorKind::Protocol, "the group's leader sent a malformed assignment"))
}

fn decode_sticky_user_data(mut input: &[u8]) -> Option<OwnedPartitions> {
    Some(OwnedPartitions { partitions: decode_partitions(&mut input)?, generation: input.try_get_i32().unwrap_or(-1) })
}

fn decode_partitions(input: &mut &[u8]) -> Option<Vec<TopicPartition>> {
    let topics = decode_list(input, |input| {
        let topic = decode_string(input)?;
        decode_list(input, |input| Some(TopicPartition::new(topic.clone(), input.try_get_i32().ok()?)))
    })?;
    Some(topics.concat())
}

fn decode_list<T>(input: &mut &[u8], mut item: impl FnMut(&mut &[u8]) -> Option<T>) -> Option<Vec<T>> {
    (0..input.try_get_i32().ok()?).map(|_| item(input)).collect()
}

fn decode_string(input: &mut &[u8]) -> Option<Arc<str>> {
    let length = usize::try_from(input.try_get_i16().ok()?).ok()?;
    Some(std::str::from_utf8(input.split_off(..length)?).ok()?.into())
}

/// The fuzzer's invariants: a leader produces a valid assignment for any subscription `bytes`, and an assignment that
/// decodes survives a round trip.
#[cfg(any(test, fuzzing))]
#[allow(unreachable_pub, reason = "only a fuzzing build exports it")]
pub fn check_any_member_data(bytes: &[u8]) {
    const PARTITIONS: i32 = 6;
    let topics = std::collections::BTreeMap::from([(Arc::from("t"), PARTITIONS)]);
    for assignor in [Assignor::Range, Assignor::RoundRobin, Assignor::Sticky, Assignor::CooperativeSticky] {
        let Some(sender) = decode_subscription(assignor, bytes) else { continue };
        let other = Subscriber { member_id: "other".into(), topics: vec!["t".into()], ..Subscriber::default() };
        let assigned = assignor.assign(&[sender, other], &topics).concat();
        assert!(
            assigned
                .iter()
                .all(|partitions| &*partitions.topic == "t" && (0..PARTITIONS).contains(&partitions.partition))
        );
        assert_eq!(std::collections::BTreeSet::from_iter(&assigned).len(), assigned.len());
        assert!(assignor.is_cooperative() || assigned.len() == PARTITIONS as usize);
    }
    if let Ok(mut partitions) = decode_assignment(bytes) {
        partitions.sort();
        assert_eq!(encode_assignment(&partitions).and_then(decode_assignment), Ok(partitions));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn make_owned(partition: i32, generation: i32) -> OwnedPartitions {
        OwnedPartitions { partitions: vec![TopicPartition::new("t", partition)], generation }
    }

    /// Version 1, topic `t`, owning `t-5`.
    fn encode_v1_subscription(user_data: &[u8]) -> Vec<u8> {
        let length = (user_data.len() as i32).to_be_bytes();
        [b"\0\x01\0\0\0\x01\0\x01t", &length[..], user_data, b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x05"].concat()
    }

    #[test]
    fn sticky_reports_the_previous_assignment_and_cooperative_the_owned_partitions() {
        let (topics, join_state) = (
            Topics::from(["t".into()]),
            JoinState { owned: make_owned(1, 8), previous: make_owned(2, 7), is_declining: false },
        );
        for (assignor, expected) in
            [(Assignor::Sticky, &join_state.previous), (Assignor::CooperativeSticky, &join_state.owned)]
        {
            let bytes = encode_subscription(assignor, &topics, &join_state, Some("rack")).unwrap();
            let decoded = decode_subscription(assignor, &bytes).unwrap();
            assert_eq!((&decoded.owned, decoded.generation), (&expected.partitions, expected.generation));
            assert_eq!(decoded.topics, ["t".into()]);
        }
    }

    #[test]
    fn v1_generation_is_read_from_either_user_data_layout() {
        let sticky = encode_sticky_user_data(&make_owned(5, 9)).unwrap();
        for (user_data, generation) in [(&b"\0\0\0\x09"[..], 9), (&sticky, 9), (b"", -1), (b"\x7f\xff\xff\xffjunk", -1)]
        {
            let decoded = decode_subscription(Assignor::CooperativeSticky, &encode_v1_subscription(user_data)).unwrap();
            assert_eq!((decoded.owned, decoded.generation), (make_owned(5, 0).partitions, generation));
        }
    }

    #[test]
    fn corrupt_member_data_is_rejected_or_gives_a_valid_assignment() {
        let sticky = encode_sticky_user_data(&make_owned(5, 9)).unwrap();
        let samples =
            [encode_v1_subscription(&sticky), encode_assignment(&make_owned(5, 9).partitions).unwrap().into()];
        let mut random = fastrand::Rng::with_seed(1);
        for mut bytes in samples.into_iter().cycle().take(4000) {
            for _ in 0..random.usize(1..4) {
                let (index, values) = (random.usize(..bytes.len()), [0, 1, 2, 0x7f, 0xff, random.u8(..)]);
                bytes[index] = values[random.usize(..values.len())];
            }
            check_any_member_data(&bytes);
        }
    }

    #[test]
    fn truncated_data_and_oversized_counts_are_rejected() {
        let whole = encode_v1_subscription(b"data");
        assert!((0..whole.len()).all(|end| decode_subscription(Assignor::Range, &whole[..end]).is_none()));
        assert!(decode_assignment(b"\0\0\x7f\xff\xff\xff").is_err());
        assert_eq!(decode_assignment(b"").unwrap(), []);
    }
}
