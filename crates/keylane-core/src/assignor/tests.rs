use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use proptest::collection::{btree_set, vec};
use proptest::prelude::*;

use super::{Assignor, Subscriber};
use crate::TopicPartition;

type Topics = BTreeMap<Arc<str>, i32>;
type Assignments = Vec<Vec<TopicPartition>>;

fn make_topic_name(index: usize) -> Arc<str> {
    format!("t{index}").into()
}

fn make_topics(counts: &[i32]) -> Topics {
    counts.iter().enumerate().map(|(index, &count)| (make_topic_name(index), count)).collect()
}

fn make_member(id: usize, topics: impl IntoIterator<Item = usize>) -> Subscriber {
    Subscriber {
        member_id: format!("m{id}"),
        topics: topics.into_iter().map(make_topic_name).collect(),
        ..Default::default()
    }
}

fn format_assignments(assignments: &Assignments) -> Vec<String> {
    assignments
        .iter()
        .map(|assignment| assignment.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "))
        .collect()
}

/// Groups with arbitrary owned partitions: overlaps, stale generations, and topics or partitions that do not exist.
fn any_group() -> impl Strategy<Value = (Vec<Subscriber>, Topics)> {
    let owned_partition =
        (0..6usize, -1..12).prop_map(|(topic, partition)| TopicPartition::new(make_topic_name(topic), partition));
    let members =
        vec((vec(0..6usize, 0..5), vec(owned_partition, 0..20), -1..2, any::<bool>()), 0..8).prop_map(|members| {
            let build = |(id, (topics, owned, generation, is_static)): (usize, (_, _, _, bool))| Subscriber {
                owned,
                generation,
                instance_id: is_static.then(|| format!("i{}", 9 - id)),
                ..make_member(id, topics)
            };
            members.into_iter().enumerate().map(build).collect()
        });
    (members, vec(0..12, 0..6).prop_map(|counts| make_topics(&counts)))
}

/// Groups in which every member subscribes to every topic, and each partition has at most one owner.
fn uniform_group() -> impl Strategy<Value = (Vec<Subscriber>, Topics)> {
    (1..9usize, vec(vec(0..10usize, 0..15), 1..4)).prop_map(|(size, owners)| {
        let mut members: Vec<_> = (0..size).map(|id| make_member(id, 0..owners.len())).collect();
        for (topic, owners) in owners.iter().enumerate() {
            for (partition, &owner) in (0..).zip(owners) {
                // Squaring skews the loads.
                if let Some(member) = members.get_mut(owner * owner / 10) {
                    member.owned.push(TopicPartition::new(make_topic_name(topic), partition));
                }
            }
        }
        (members, make_topics(&owners.iter().map(|owners| owners.len() as i32).collect::<Vec<_>>()))
    })
}

fn apply_assignments(members: &[Subscriber], assignments: &Assignments) -> Vec<Subscriber> {
    let update = |(member, assignment): (&Subscriber, &Vec<_>)| Subscriber {
        owned: assignment.clone(),
        generation: 5,
        ..member.clone()
    };
    members.iter().zip(assignments).map(update).collect()
}

fn assert_complete(members: &[Subscriber], topics: &Topics, assignments: &Assignments) {
    for (member, assignment) in members.iter().zip(assignments) {
        assert!(
            assignment.iter().all(|partition| member.topics.contains(&partition.topic)),
            "{member:?} got {assignment:?}"
        );
    }
    let expected: Vec<_> = topics
        .iter()
        .filter(|(topic, _)| members.iter().any(|member| member.topics.contains(topic)))
        .flat_map(|(topic, &count)| (0..count).map(|partition| TopicPartition::new(topic.clone(), partition)))
        .collect();
    let mut assigned = assignments.concat();
    assigned.sort();
    assert_eq!(assigned, expected);
}

/// Asserts that no path of transfers leads from a member to one with at least two partitions fewer.
fn assert_balanced(members: &[Subscriber], assignments: &Assignments) {
    for donor in 0..members.len() {
        let mut reached = BTreeSet::from([donor]);
        for _ in members {
            let movable_topics: BTreeSet<_> =
                reached.iter().flat_map(|&from| &assignments[from]).map(|partition| &partition.topic).collect();
            reached.extend(
                (0..members.len()).filter(|&to| members[to].topics.iter().any(|topic| movable_topics.contains(topic))),
            );
        }
        assert!(
            reached.iter().all(|&to| assignments[to].len() + 1 >= assignments[donor].len()),
            "{:?}",
            format_assignments(assignments)
        );
    }
}

proptest! {
    #[test]
    fn every_subscribed_partition_is_assigned_exactly_once((members, topics) in any_group()) {
        for assignor in [Assignor::Range, Assignor::RoundRobin, Assignor::Sticky] {
            assert_complete(&members, &topics, &assignor.assign(&members, &topics));
        }
    }

    #[test]
    fn result_is_independent_of_member_order((members, topics) in any_group()) {
        let reversed: Vec<_> = members.iter().rev().cloned().collect();
        for assignor in Assignor::ALL {
            let mut assignments = assignor.assign(&reversed, &topics);
            assignments.reverse();
            prop_assert_eq!(assignments, assignor.assign(&members, &topics));
        }
    }

    #[test]
    fn sticky_is_as_balanced_as_the_subscriptions_allow((members, topics) in any_group()) {
        assert_balanced(&members, &Assignor::Sticky.assign(&members, &topics));
    }

    #[test]
    fn sticky_moves_nothing_when_nothing_changed((members, topics) in any_group()) {
        let assignments = Assignor::Sticky.assign(&members, &topics);
        prop_assert_eq!(Assignor::Sticky.assign(&apply_assignments(&members, &assignments), &topics), assignments);
    }

    #[test]
    fn sticky_moves_the_fewest_partitions_that_balance_allows((members, topics) in uniform_group()) {
        let total = topics.values().sum::<i32>() as usize;
        let (min_count, remainder) = (total / members.len(), total % members.len());
        let above_min_count = members.iter().filter(|member| member.owned.len() > min_count).count();
        let expected_retained_count = members.iter().map(|member| member.owned.len().min(min_count)).sum::<usize>() + above_min_count.min(remainder);
        let assignments = Assignor::Sticky.assign(&members, &topics);
        let retained = members.iter().zip(&assignments).flat_map(|(member, assignment)| assignment.iter().filter(|partition| member.owned.contains(partition)));
        prop_assert_eq!(retained.count(), expected_retained_count);
    }

    #[test]
    fn cooperative_never_assigns_a_partition_that_another_member_owns((members, topics) in any_group()) {
        let assignments = Assignor::CooperativeSticky.assign(&members, &topics);
        for (member, assignment) in members.iter().zip(&assignments) {
            for partition in assignment {
                for other in members.iter().filter(|other| *other != member && other.owned.contains(partition)) {
                    prop_assert!(member.owned.contains(partition) && member.generation > other.generation);
                }
            }
        }
    }

    #[test]
    fn cooperative_converges_in_the_second_rebalance((members, topics) in any_group()) {
        let first = Assignor::CooperativeSticky.assign(&members, &topics);
        let second = Assignor::CooperativeSticky.assign(&apply_assignments(&members, &first), &topics);
        assert_complete(&members, &topics, &second);
        assert_balanced(&members, &second);
        for (first, second) in first.iter().zip(&second) {
            prop_assert!(first.iter().all(|partition| second.contains(partition)));
        }
    }

    #[test]
    fn round_robin_is_balanced_when_subscriptions_are_equal((members, topics) in uniform_group()) {
        assert_balanced(&members, &Assignor::RoundRobin.assign(&members, &topics));
    }

    #[test]
    fn range_aligns_co_partitioned_topics(ids in btree_set(0..50usize, 1..9), count in 1..30) {
        let members: Vec<_> = ids.into_iter().map(|id| make_member(id, [0, 1])).collect();
        for assignment in Assignor::Range.assign(&members, &make_topics(&[count, count])) {
            let indexes: Vec<_> = assignment.iter().map(|partition| partition.partition).collect();
            let (first, second) = indexes.split_at(indexes.len() / 2);
            prop_assert_eq!(first, second);
            prop_assert!(first.windows(2).all(|pair| pair[0] + 1 == pair[1]));
        }
    }
}

#[test]
fn range_sorts_static_members_first() {
    let members = [make_member(0, [0]), Subscriber { instance_id: Some("z".into()), ..make_member(1, [0]) }];
    assert_eq!(format_assignments(&Assignor::Range.assign(&members, &make_topics(&[3]))), ["t0-2", "t0-0 t0-1"]);
}

#[test]
fn round_robin_skips_members_that_do_not_subscribe() {
    let members = [make_member(0, [0]), make_member(1, [0, 1]), make_member(2, [0, 1, 2])];
    let assignments = Assignor::RoundRobin.assign(&members, &make_topics(&[1, 2, 3]));
    assert_eq!(format_assignments(&assignments), ["t0-0", "t1-0", "t1-1 t2-0 t2-1 t2-2"]);
}

#[test]
fn new_member_gets_partitions_of_several_topics() {
    let topics = make_topics(&[4, 4]);
    let mut members = vec![make_member(0, [0, 1])];
    members = apply_assignments(&members, &Assignor::Sticky.assign(&members, &topics));
    members.push(make_member(1, [0, 1]));
    assert_eq!(format_assignments(&Assignor::Sticky.assign(&members, &topics))[1], "t0-2 t0-3 t1-2 t1-3");
}

#[test]
fn higher_generation_keeps_a_partition_and_a_tie_revokes_it_from_both() {
    let make_owner =
        |id, generation| Subscriber { owned: vec![TopicPartition::new("t0", 0)], generation, ..make_member(id, [0]) };
    let assign =
        |members: &[Subscriber]| format_assignments(&Assignor::CooperativeSticky.assign(members, &make_topics(&[1])));
    assert_eq!(assign(&[make_owner(0, 3), make_owner(1, 4)]), ["", "t0-0"]);
    assert_eq!(assign(&[make_owner(0, 4), make_owner(1, 4)]), ["", ""]);
}

#[test]
fn parses_java_and_librdkafka_names() {
    let list = "org.apache.kafka.clients.consumer.RangeAssignor, StickyAssignor,roundrobin,cooperative-sticky,range";
    let expected = [Assignor::Range, Assignor::Sticky, Assignor::RoundRobin, Assignor::CooperativeSticky];
    assert_eq!(Assignor::parse_list(list).unwrap(), expected);
    let error = Assignor::parse_list("range,com.example.RangeAssignor").unwrap_err().to_string();
    assert!(error.contains("com.example.RangeAssignor") && error.contains("cooperative-sticky"), "{error}");
}
