//! Startup and startup errors of `keylane run` and `keylane demo`.

use crate::support::{Cluster, CommandOutput, Endpoint, Reply, wait_until};

#[tokio::test]
async fn missing_topic_gives_a_one_line_error_with_its_name() {
    let kafka = Cluster::start().await;
    let topic = kafka.make_name("missing");
    let endpoint = Endpoint::start(|_| Reply::with_status(200)).await;
    let mut command = kafka.make_command(&format!("run --topic {topic} --group {topic} --http {}", endpoint.url));
    CommandOutput::capture(&mut command).await.assert_error(1, &[&topic, "create"]);
}

#[tokio::test]
async fn demo_runs_on_a_given_cluster_and_deletes_its_topics() {
    let kafka = Cluster::start().await;
    let output = CommandOutput::capture(&mut kafka.make_command("demo")).await;
    let topic = output.stderr.split([' ', '.']).find(|word| word.starts_with("keylane-demo-")).unwrap().to_owned();
    assert!(output.expect_success().ends_with("lost 0, repeated 0, out of order 0\n"));
    let client = kafka.connect_client().await;
    wait_until("the demo's topics are deleted", async || {
        client.list_topics().await.unwrap().iter().all(|other| !other.name.starts_with(&topic))
    })
    .await;
}
