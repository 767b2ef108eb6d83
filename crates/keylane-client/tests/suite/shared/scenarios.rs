//! Scenarios that must have the same results on the embedded broker and on Kafka.

use keylane_client::internal::{GroupEvent, Member, PositionCheck};
use keylane_client::{
    Client, Commit, ConfigSource, ErrorKind, GroupProtocol, GroupSettings, Message, MoveReason, NewTopic, OffsetSpec,
    Position, Producer, Subscription, TopicPartition,
};

pub(crate) async fn assert_topic_lifecycle(client: &Client, name: &str) {
    let admin = client.admin();
    let topic = NewTopic::new(name).partitions(2).config("retention.ms", "-1");
    assert_eq!(client.describe_topic(name).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!((admin.ensure_topic(&topic).await, admin.ensure_topic(&topic).await), (Ok(true), Ok(false)));
    assert_eq!(admin.create_topic(&topic).await.unwrap_err().to_string(), format!("topic {name:?} already exists"));
    assert!(client.list_topics().await.unwrap().iter().any(|listed| &*listed.name == name));

    let configs = admin.describe_topic_configs(name).await.unwrap();
    assert_eq!(
        (configs["retention.ms"].value.as_deref(), configs["retention.ms"].source),
        (Some("-1"), ConfigSource::Topic)
    );
    assert_ne!(configs["max.message.bytes"].source, ConfigSource::Topic);
    let broker = client.list_brokers().await.unwrap()[0].id;
    assert!(admin.describe_broker_configs(broker).await.unwrap()["message.max.bytes"].value.is_some());

    assert!(admin.add_partitions(name, 1).await.unwrap_err().to_string().contains("to 1 partitions: it has 2"));
    admin.add_partitions(name, 3).await.unwrap();
    let partitions = client.describe_topic(name).await.unwrap().partitions;
    assert_eq!(partitions.len(), 3);
    assert!(partitions.iter().all(|partition| partition.in_sync_replicas.contains(&partition.leader.unwrap())));

    admin.delete_topic(name).await.unwrap();
    assert_eq!(admin.delete_topic(name).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    assert_eq!(admin.describe_topic_configs(name).await.unwrap_err().kind(), ErrorKind::UnknownTopic);
    let error = admin.create_topic(&NewTopic::new(format!("{name}-wide")).replication_factor(9)).await.unwrap_err();
    assert!(error.to_string().contains("9 replicas need 9 brokers"), "{error}");
}

pub(crate) async fn assert_group_lifecycle(client: &Client, name: &str, protocol: GroupProtocol) {
    let admin = client.admin();
    admin.create_topic(&NewTopic::new(name).partitions(2)).await.unwrap();
    assert_eq!(admin.describe_group(name).await, Ok(None));
    let mut settings = GroupSettings::default();
    settings.id = name.to_owned();
    settings.protocol = protocol;
    let (member, mut events) = Member::join(client, settings, Subscription::Topics(vec![name.to_owned()]));
    while !matches!(events.recv().await.unwrap(), GroupEvent::Assigned { partitions, .. } if !partitions.is_empty()) {}

    let group = admin.describe_group(name).await.unwrap().unwrap();
    assert_eq!((group.state.as_str(), group.protocol, group.members.len()), ("Stable", protocol, 1));
    assert_eq!(group.members[0].partitions, client.describe_topic(name).await.unwrap().topic_partitions());
    assert!(admin.list_groups().await.unwrap().iter().any(|listed| listed.id == name && listed.protocol == protocol));
    assert!(admin.delete_group(name).await.unwrap_err().to_string().contains("it has members"));

    member.leave().await.unwrap();
    let (offsets, partition) = (admin.offsets(name), TopicPartition::new(name, 1));
    assert_eq!(offsets.commit(vec![Commit::new(partition.clone(), Position::at(7), "note")]).await, [Ok(())]);
    let committed = offsets.list_committed().await.unwrap().remove(&partition).unwrap();
    assert_eq!((committed.position.offset, committed.metadata.as_str()), (7, "note"));
    admin.delete_group(name).await.unwrap();
    assert!(admin.delete_group(name).await.unwrap_err().to_string().contains("does not exist"));
}

pub(crate) async fn assert_offset_lookups(client: &Client, name: &str) {
    client.admin().create_topic(&NewTopic::new(name).partitions(2).config("retention.ms", "-1")).await.unwrap();
    let producer = Producer::new(client);
    for timestamp_ms in [1000, 2000, 3000] {
        producer.send(Message::new(name).partition(1).timestamp_ms(timestamp_ms)).await.unwrap();
    }
    producer.flush().await.unwrap();
    let partitions = [1, 0].map(|index| TopicPartition::new(name, index));
    let offsets = async |spec| client.list_offsets(&partitions, spec).require_all().await.unwrap();
    assert_eq!(offsets(OffsetSpec::Earliest).await, [0, 0]);
    assert_eq!(offsets(OffsetSpec::Latest).await, [3, 0]);
    assert_eq!(offsets(OffsetSpec::Timestamp(1500)).await, [1, 0]);
    assert_eq!(offsets(OffsetSpec::Timestamp(9000)).await, [3, 0]);
    let validate = async |offset| client.validate_position(&partitions[0], Position::new(offset, 0)).await.unwrap();
    assert_eq!(validate(3).await, PositionCheck::Valid);
    // A log never shrinks within one leader epoch.
    assert_eq!(validate(4).await, PositionCheck::Invalid { to: Position::at(0), why: MoveReason::Recreated });
    let error =
        client.list_offsets(&[TopicPartition::new(name, 2)], OffsetSpec::Latest).require_all().await.unwrap_err();
    assert!(error.to_string().contains("no partition 2, only 0 to 1"), "{error}");
}

/// Among small records that together exceed the topic's limit, only the one that exceeds it alone may fail.
pub(crate) async fn assert_oversize_record_fails_alone(client: &Client, name: &str) {
    client.admin().create_topic(&NewTopic::new(name).partitions(1).config("max.message.bytes", "2000")).await.unwrap();
    let producer = Producer::new(client);
    let mut deliveries = Vec::new();
    for index in 0..100 {
        let value = vec![0; if index == 40 { 3000 } else { 100 }];
        deliveries.push(producer.send(Message::new(name).value(&value)).await.unwrap());
    }
    assert_eq!(producer.flush().await.unwrap_err().kind(), ErrorKind::TooLarge);
    let results = futures_util::future::join_all(deliveries).await;
    assert!(results[40].is_err());
    assert_eq!(results.iter().flatten().map(|metadata| metadata.offset).collect::<Vec<_>>(), Vec::from_iter(0..99));
    assert_eq!(producer.flush().await, Ok(()));
}
