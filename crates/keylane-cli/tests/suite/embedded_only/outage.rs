//! `keylane run` with a broker that is unreachable, at startup or later.

use std::time::Duration;

use rustix::process::Signal;
use tokio::net::TcpSocket;

use crate::support::{CommandOutput, Endpoint, Reply, TopicFixture, make_command};

const ONLY_NODE: i32 = 1;

#[tokio::test]
async fn unreachable_broker_gives_a_one_line_error_with_its_address() {
    // Bound, so that no other test gets the port, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let mut command =
        make_command(&format!("run --topic t --group g --http http://{address} --bootstrap-server {address}"));
    CommandOutput::capture(&mut command).await.assert_error(1, &[&address, "refused"]);
}

#[tokio::test]
async fn run_with_status_server_waits_for_the_broker_at_startup() {
    let (fixture, endpoint) = (TopicFixture::new(1).await, Endpoint::start(|_| Reply::with_status(200)).await);
    fixture.send_numbers(0..3, 1).await;
    fixture.kafka.backend.broker.take_down(ONLY_NODE);
    let mut service = fixture.start_service(&endpoint, "--status 0");
    service.wait_for_log("waiting for Kafka").await;
    fixture.kafka.backend.broker.bring_up(ONLY_NODE);
    endpoint.wait_for_success_count(3).await;
    service.stop().await;
}

#[tokio::test]
async fn running_process_recovers_from_a_broker_outage() {
    let fixture = TopicFixture::new(3).await;
    let endpoint = Endpoint::start(|_| Reply::with_status(200).with_delay(Duration::from_millis(20))).await;
    fixture.send_numbers(0..100, 5).await;
    let mut service = fixture.start_service(&endpoint, "");
    endpoint.wait_for_success_count(10).await;
    fixture.kafka.backend.broker.take_down(ONLY_NODE);
    tokio::time::sleep(Duration::from_secs(2)).await;
    fixture.kafka.backend.broker.bring_up(ONLY_NODE);
    fixture.send_numbers(100..120, 5).await;
    fixture.wait_for_zero_lag().await;
    service.stop().await;
    assert_eq!(endpoint.get_success_count(), 120);
}

#[tokio::test]
async fn shutdown_that_cannot_commit_exits_with_3() {
    let fixture = TopicFixture::new(1).await;
    let endpoint = Endpoint::start(|_| Reply::with_status(200).with_delay(Duration::from_secs(1))).await;
    fixture.send_numbers(0..1, 1).await;
    let mut service = fixture.start_service(&endpoint, "--shutdown-timeout 4s");
    endpoint.wait_for_call_count(1).await;
    fixture.kafka.backend.broker.take_down(ONLY_NODE);
    service.send_signal(Signal::TERM);
    assert_eq!(service.wait_for_exit().await, Some(3));
    assert!(service.read_log().lines().last().unwrap().contains(&fixture.name));
}
