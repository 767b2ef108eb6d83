//! The group that `keylane consume` uses, and its start and end offsets.

use crate::support::{CommandOutput, Endpoint, Reply, TopicFixture, wait_until};

#[tokio::test]
async fn group_id_from_settings_is_neither_joined_nor_committed() {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..3, 1).await;
    let (name, file) = (&fixture.name, tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, format!("group.id={name}\n")).unwrap();
    for source in ["--topic", "--include"] {
        for (flags, variable) in [
            (format!("--command-config {}", file.path().display()), None),
            (format!("-X group.id={name}"), None),
            (String::new(), Some(("KEYLANE_KAFKA_GROUP_ID", name))),
            (String::new(), Some(("KEYLANE_GROUP", name))),
        ] {
            let mut command = fixture.kafka.make_command(&format!("consume {source} {name} --until-end {flags}"));
            assert_eq!(CommandOutput::capture(command.envs(variable)).await.expect_success(), "0\n1\n2\n");
            assert_eq!(fixture.fetch_committed_offsets().await, [0], "{source} {flags} {variable:?}");
        }
    }
}

#[tokio::test]
async fn inherited_instance_id_does_not_fence_the_service_and_idle_member_exits() {
    let fixture = TopicFixture::new(1).await;
    let endpoint = Endpoint::start(|_| Reply::with_status(200)).await;
    let mut service = fixture.start_service(&endpoint, "-X group.instance.id=pod-0");
    fixture.send_numbers(0..3, 1).await;
    fixture.wait_for_zero_lag().await;

    // The sticky assignor leaves the only partition with the service.
    let mut command = fixture.kafka.make_command(&format!("consume --topic {0} --group {0} --until-end", fixture.name));
    assert_eq!(
        CommandOutput::capture(command.env("KEYLANE_KAFKA_GROUP_INSTANCE_ID", "pod-0")).await.expect_success(),
        ""
    );

    fixture.send_numbers(3..4, 1).await;
    wait_until("the service handles another record", async || endpoint.get_success_count() == 4).await;
    service.stop().await;
}

#[tokio::test]
async fn new_member_waits_for_the_partition_that_another_member_releases() {
    let fixture = TopicFixture::new(2).await;
    fixture.send([0, 1].map(|partition| fixture.make_message().partition(partition).value("v"))).await;
    let endpoint = Endpoint::start(|_| Reply::with_status(500)).await;
    let _service = fixture.start_service(&endpoint, "--max-attempts 1000");
    endpoint.wait_for_call_count(2).await;
    assert_eq!(fixture.kafka.consume(&fixture.name, &format!("--group {}", fixture.name)).await, "v\n");
}

#[tokio::test]
async fn offset_past_the_end_is_an_error_with_the_valid_range() {
    let fixture = TopicFixture::new(1).await;
    fixture.send_numbers(0..3, 1).await;
    let consume = format!("consume --topic {} --partition 0 --until-end --offset", fixture.name);
    let output = fixture.kafka.run(&format!("{consume} 999999")).await;
    output.assert_error(1, &["999999", "0..=3"]);
    assert_eq!(output.stdout, "");
    assert_eq!(fixture.kafka.run(&format!("{consume} 3")).await.expect_success(), "");
}
