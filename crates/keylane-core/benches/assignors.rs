//! Times each assignor on 10,000 partitions and 1,000 members: `cargo bench -p keylane-core --bench assignors`.

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use keylane_core::assignor::{Assignor, Subscriber};

const PARTITION_COUNT: usize = 10_000;
const MEMBER_COUNT: usize = 1_000;
const RUN_COUNT: usize = 7;

struct Case {
    name: &'static str,
    topics: usize,
    /// The number of members that owned the partitions before the rebalance.
    owner_count: usize,
    subscribes: fn(member: usize, topic: usize) -> bool,
}

const CASES: [Case; 6] = [
    Case { name: "1 topic, new group", topics: 1, owner_count: 0, subscribes: |_, _| true },
    Case { name: "1 topic, 1 member joins", topics: 1, owner_count: MEMBER_COUNT - 1, subscribes: |_, _| true },
    Case { name: "1 topic, 999 members join", topics: 1, owner_count: 1, subscribes: |_, _| true },
    Case { name: "100 topics, 500 members join", topics: 100, owner_count: 500, subscribes: |_, _| true },
    Case {
        name: "100 topics, mixed subscriptions, new group",
        topics: 100,
        owner_count: 0,
        subscribes: has_mixed_subscription,
    },
    Case {
        name: "100 topics, mixed subscriptions, 500 join",
        topics: 100,
        owner_count: 500,
        subscribes: has_mixed_subscription,
    },
];

fn has_mixed_subscription(member: usize, topic: usize) -> bool {
    (member + topic).is_multiple_of(2 + member % 7)
}

impl Case {
    fn make_group(&self) -> (Vec<Subscriber>, BTreeMap<Arc<str>, i32>) {
        let names: Vec<Arc<str>> = (0..self.topics).map(|topic| format!("topic-{topic}").into()).collect();
        let topics = names.iter().map(|name| (name.clone(), (PARTITION_COUNT / self.topics) as i32)).collect();
        let subscriber = |member| Subscriber {
            member_id: format!("member-{member}"),
            topics: (0..self.topics)
                .filter(|&topic| (self.subscribes)(member, topic))
                .map(|topic| names[topic].clone())
                .collect(),
            ..Subscriber::default()
        };
        let mut members: Vec<_> = (0..MEMBER_COUNT).map(subscriber).collect();
        let previous_assignments = Assignor::Sticky.assign(&members[..self.owner_count], &topics);
        for (member, owned) in members.iter_mut().zip(previous_assignments) {
            member.owned = owned;
        }
        (members, topics)
    }
}

fn main() {
    println!("{PARTITION_COUNT} partitions, {MEMBER_COUNT} members, median of {RUN_COUNT} runs");
    for case in CASES {
        let (members, topics) = case.make_group();
        print!("{:<44}", case.name);
        for assignor in Assignor::ALL {
            let mut durations = [(); RUN_COUNT].map(|()| {
                let start = Instant::now();
                black_box(assignor.assign(&members, &topics));
                start.elapsed()
            });
            durations.sort();
            print!("  {assignor} {:5.1} ms", durations[RUN_COUNT / 2].as_secs_f64() * 1e3);
        }
        println!();
    }
}
