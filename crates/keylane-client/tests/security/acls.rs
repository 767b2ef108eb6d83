//! The user `app` may read what starts with "open", and create and write what starts with "dead".

use keylane_client::internal::{BufferPool, FetchEventKind, Fetcher, GroupEvent, Member, PositionCheck};
use keylane_client::{
    Client, Commit, Error, ErrorKind, GroupSettings, Message, NewTopic, Position, Producer, Subscription,
    TopicPartition,
};

use crate::support::{Listener, create_topic, make_settings};

async fn connect_as_owner() -> Client {
    Client::connect(make_settings(Listener::Plaintext, &[])).await.unwrap()
}

async fn connect_as_app() -> Client {
    let login = [("sasl.mechanism", "PLAIN"), ("sasl.username", "app"), ("sasl.password", "app-secret")];
    Client::connect(make_settings(Listener::SaslTls, &login)).await.unwrap()
}

#[track_caller]
fn assert_forbidden(error: Error, name: &str) {
    assert_eq!((error.kind(), error.is_retriable()), (ErrorKind::Auth, false), "{error}");
    assert!(error.to_string().contains(name) && error.to_string().contains("ACL"), "{error}");
}

#[tokio::test]
async fn read_acls_on_the_topic_and_group_suffice_to_consume() {
    let (owner, app) = (connect_as_owner().await, connect_as_app().await);
    let topic = create_topic(&owner, "open").await;
    Producer::new(&owner).send(Message::new(&topic).value("v")).await.unwrap().await.unwrap();

    let mut group = GroupSettings::default();
    group.id = topic.clone();
    let (member, mut events) = Member::join(&app, group, Subscription::Topics(vec![topic]));
    let Some(GroupEvent::Assigned { partitions, assignment }) = events.recv().await else { panic!("not assigned") };
    let start = member.find_start_positions(&partitions).require_all().await.unwrap().remove(0);
    let (fetcher, mut fetched) = Fetcher::new(&app, BufferPool::new(1 << 20), 1 << 20);
    fetcher.start(&start.partition, start.position);
    assert!(matches!(fetched.recv().await.unwrap().kind, FetchEventKind::Data(_)));
    let position = Position::new(start.position.offset, 0);
    assert_eq!(app.validate_position(&start.partition, position).await, Ok(PositionCheck::Valid));
    let commit = Commit::new(start.partition, Position::at(1), "").with_assignment(assignment);
    assert_eq!(member.commit(vec![commit]).await, [Ok(())]);
    member.leave().await.unwrap();
}

#[tokio::test]
async fn create_and_write_acls_suffice_to_create_a_topic_and_produce() {
    let app = connect_as_app().await;
    let topic = NewTopic::new("dead-letters").config("retention.ms", "-1");
    assert!(app.admin().ensure_topic(&topic).await.unwrap());
    Producer::new(&app).send(Message::new(&topic.name).value("v")).await.unwrap().await.unwrap();
}

#[tokio::test]
async fn missing_acl_fails_immediately_and_names_the_resource() {
    let (owner, app) = (connect_as_owner().await, connect_as_app().await);
    let (open, closed) = (create_topic(&owner, "open").await, create_topic(&owner, "closed").await);
    assert_forbidden(app.describe_topic(&closed).await.unwrap_err(), &closed);
    assert_forbidden(app.admin().delete_topic(&open).await.unwrap_err(), &open);
    assert_forbidden(Producer::new(&app).send(Message::new(&open)).await.unwrap().await.unwrap_err(), &open);
    let partitions = [TopicPartition::new(open.as_str(), 0)];
    assert_forbidden(
        app.admin().offsets("closed-group").fetch_committed(&partitions).require_all().await.unwrap_err(),
        "closed-group",
    );

    let mut group = GroupSettings::default();
    group.id = "closed-group".to_owned();
    let (_member, mut events) = Member::join(&app, group, Subscription::Topics(vec![open]));
    let Some(GroupEvent::Failed(error)) = events.recv().await else { panic!("expected a failure") };
    assert_forbidden(error, "closed-group");
}
