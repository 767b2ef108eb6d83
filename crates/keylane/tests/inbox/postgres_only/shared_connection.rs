//! Many calls that share one database connection.

use keylane::inbox::sqlx::postgres::PgPoolOptions;
use keylane::inbox::{Inbox, sqlx};
use keylane::{App, Json, Outgoing, Record};

use crate::once::{create_broker, insert_effect, make_listener, open_inbox_with_effects, read_effects, run_app};
use crate::{Db, Server};

async fn open_single_connection_inbox(server: &Server) -> Inbox<Db> {
    open_inbox_with_effects(server).await;
    Inbox::with_pool(PgPoolOptions::new().max_connections(1).connect_lazy(&server.url).unwrap()).await.unwrap()
}

#[tokio::test]
async fn call_inherits_neither_error_nor_settings_of_the_previous_transaction() {
    let (server, kafka) = (Server::start(), create_broker(0..60));
    let inbox = open_single_connection_inbox(&server).await;
    let handler = inbox.once(Json, async |(), record: Record<i64>, mut transaction| {
        insert_effect(record.value, &mut transaction).await?;
        let last_statement = if record.value % 20 == 10 { "SELECT 1 / 0" } else { "SET TRANSACTION READ ONLY" };
        sqlx::query(last_statement).execute(&mut *transaction).await.ok();
        Ok(())
    });
    let report = run_app(&kafka, "group", handler).await;
    assert_eq!((report.retried, report.dead_lettered), (3, 3));
    assert_eq!(read_effects(&inbox).await, Vec::from_iter((0..60).filter(|number| number % 20 != 10)));
}

#[tokio::test]
async fn other_pool_users_get_the_connection_under_continuous_calls() {
    let (server, kafka) = (Server::start(), create_broker(0..500));
    let (inbox, source) = (open_single_connection_inbox(&server).await, kafka.clone());
    // Each call produces another record, so some calls are always waiting.
    let handler = inbox.once(Json, move |(), record: Record<i64>, mut transaction| {
        source.send(Outgoing::to("in").key(record.value.to_string()).json(&record.value));
        async move { insert_effect(record.value, &mut transaction).await }
    });
    let query = async {
        kafka.calls_ended(5).await;
        assert!(read_effects(&inbox).await.len() >= 5);
    };
    App::new("group", ()).listen(make_listener(), handler).run(&kafka, query).await.unwrap();
}
