//! The console commands on a broker that responds late or never.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use keylane_broker::{Api, Fault};
use rustix::process::Signal;

use crate::support::{Service, TopicFixture, wait_until};

const NOT_LEADER_OR_FOLLOWER: i16 = 6;

#[tokio::test]
async fn produce_exits_after_a_signal_although_a_line_is_unconfirmed() {
    let fixture = TopicFixture::new(1).await;
    let has_request = Arc::new(AtomicBool::new(false));
    let hook_flag = has_request.clone();
    fixture.kafka.backend.broker.intercept(move |request| {
        let is_produce = request.api == Api::Produce;
        hook_flag.fetch_or(is_produce, Ordering::Relaxed);
        is_produce.then_some(Fault::Stall)
    });
    let input = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&input, "x\n").unwrap();
    let mut command = fixture.kafka.make_command(&format!("produce --topic {}", fixture.name));
    let mut service = Service::start(command.stdin(input.reopen().unwrap()));
    wait_until("the broker has the request", async || has_request.load(Ordering::Relaxed)).await;
    service.send_signal(Signal::TERM);
    assert_eq!(service.wait_for_exit().await, Some(1));
    let log = service.read_log();
    assert!(log.contains("Waiting for the broker to confirm 1 line(s)"), "{log}");
    assert!(log.lines().last().unwrap().contains("no line was confirmed"), "{log}");
}

#[tokio::test]
async fn until_end_fails_for_a_partition_that_loses_its_leader_after_the_start() {
    let fixture = TopicFixture::new(2).await;
    fixture
        .send(["0", "1"].iter().zip(0..).map(|(value, index)| fixture.make_message().partition(index).value(value)))
        .await;
    let (broker, topic) = (fixture.kafka.backend.broker.clone(), fixture.name.clone());
    let mut has_leader = true;
    fixture.kafka.backend.broker.intercept(move |request| {
        if request.api == Api::Fetch && has_leader {
            has_leader = false;
            // The delay lets the lookup of the end offsets complete first.
            let (broker, topic) = (broker.clone(), topic.clone());
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_secs(1)).await;
                broker.remove_leader(&topic, 1);
            });
        }
        (request.api == Api::Fetch).then_some(Fault::PartitionError { partition: 1, code: NOT_LEADER_OR_FOLLOWER })
    });
    let output = fixture.kafka.run(&format!("consume --topic {} --until-end", fixture.name)).await;
    assert!(output.code == Some(1) && output.stderr.contains("not read"), "{output:?}");
    assert_eq!(output.stdout, "0\n");
}
