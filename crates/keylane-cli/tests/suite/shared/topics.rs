//! `keylane topics`.

use serde_json::json;

use crate::support::{Cluster, parse_json_lines};

#[tokio::test]
async fn topic_is_created_described_altered_and_deleted() {
    let kafka = Cluster::start().await;
    let topic =
        kafka.create_topic("orders", "--partitions 2 --replication-factor 1 --config retention.ms=86400000").await;
    assert!(kafka.run("topics --list").await.expect_success().lines().any(|line| line == topic));
    let described = kafka.run(&format!("topics --describe --topic {topic}")).await.expect_success();
    assert!(
        described.contains("\tPartitionCount: 2\tReplicationFactor: 1\t")
            && described.contains("retention.ms=86400000")
    );
    assert!(described.contains(&format!("\n\tTopic: {topic}\tPartition: 1\tLeader: ")), "{described}");

    kafka.run(&format!("topics --alter --topic {topic} --partitions 5")).await.expect_success();
    let described =
        parse_json_lines(&kafka.run(&format!("topics --describe --topic {topic} --json")).await.expect_success());
    assert_eq!(
        (&described[0]["partition_count"], &described[0]["configs"]["retention.ms"]),
        (&json!(5), &json!("86400000"))
    );

    let delete = format!("topics --delete --topic {topic}");
    kafka.run(&delete).await.expect_success();
    kafka.run(&delete).await.assert_error(1, &[&topic, "does not exist"]);
    kafka.run(&format!("{delete} --if-exists")).await.expect_success();
}

#[tokio::test]
async fn invalid_topic_request_error_gives_the_requested_and_actual_values() {
    let kafka = Cluster::start().await;
    let create = format!("topics --create --topic {}", kafka.make_name("orders"));
    kafka.run(&format!("{create} --replication-factor 9")).await.assert_error(1, &["9 replicas", "the cluster has"]);
    let topic = kafka.create_topic("orders", "--partitions 3").await;
    kafka.run(&create).await.assert_error(1, &["already exists"]);
    kafka.run(&format!("{create} --if-not-exists")).await.expect_success();
    kafka
        .run(&format!("topics --alter --topic {topic} --partitions 2"))
        .await
        .assert_error(1, &["2 partitions", "has 3"]);
}

#[tokio::test]
async fn dot_in_a_topic_name_is_not_a_wildcard() {
    let kafka = Cluster::start().await;
    let (dotted, other) = (kafka.create_topic("orders.v1", "").await, kafka.create_topic("orders-v1", "").await);
    let list = format!("topics --list --json --topic {}", kafka.make_name("orders.*"));
    assert_eq!(
        parse_json_lines(&kafka.run(&list).await.expect_success()),
        [json!({"topic": other}), json!({"topic": dotted})]
    );
    assert_eq!(
        kafka.run(&format!("topics --delete --topic {dotted}")).await.expect_success(),
        format!("Deleted topic {dotted}.\n")
    );
}
