//! Decoders: a typed key in a custom format, JSON values, tombstones, and a record that cannot be decoded.

use std::collections::BTreeMap;
use std::sync::Arc;

use keylane::testing::TestBroker;
use keylane::{App, Failure, Json, Keyed, Listener, Nullable, Outgoing, Record, dead_letter, decode_with, each};
use serde::Deserialize;
use tokio::sync::Mutex;

#[derive(Debug, PartialEq, Deserialize)]
struct User {
    age: u8,
}

type Users = Arc<Mutex<BTreeMap<i64, User>>>;

async fn apply_change(users: Users, change: Record<(i64, Option<User>)>) -> Result<(), Failure> {
    match change.value {
        (id, Some(user)) => users.lock().await.insert(id, user),
        (id, None) => users.lock().await.remove(&id),
    };
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), keylane::Error> {
    let kafka = TestBroker::new().topic("users", 1);
    let make_record = |id: i64| Outgoing::to("users").key(id.to_be_bytes());
    kafka.send(make_record(1).value(r#"{"age": 36}"#));
    kafka.send(make_record(2).value(r#"{"age": 41}"#));
    kafka.send(make_record(3).value(r#"{"age": "old"}"#));
    kafka.send(make_record(1));

    // What Java's LongSerializer writes.
    let long_decoder = decode_with(|bytes| bytes.try_into().map(i64::from_be_bytes));
    let users = Users::default();
    App::new("mirror", users.clone())
        .listen(
            Listener::new("users").dead_letter("users.dlq"),
            each(Keyed(long_decoder, Nullable(Json)), apply_change),
        )
        .run(&kafka, kafka.caught_up("mirror"))
        .await?;
    assert_eq!(*users.lock().await, BTreeMap::from([(2, User { age: 41 })]));

    let letter = &kafka.records("users.dlq")[0];
    let reason = String::from_utf8_lossy(letter.header(dead_letter::EXCEPTION_MESSAGE).unwrap_or_default());
    println!("{reason}");
    assert!(reason.starts_with("cannot decode the record: age: invalid type"));
    assert_eq!(letter.header(dead_letter::ATTEMPTS), Some(&b"1"[..]));
    assert_eq!(letter.value.as_deref(), Some(&br#"{"age": "old"}"#[..]));
    Ok(())
}
