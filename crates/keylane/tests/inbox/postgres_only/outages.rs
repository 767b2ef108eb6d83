//! Database outages, and database errors that must not count as success.

use std::sync::Arc;
use std::time::Duration;

use keylane::inbox::sqlx::postgres::PgPoolOptions;
use keylane::inbox::{Inbox, sqlx};
use keylane::{App, Failure, Json, Record, Retry};
use keylane_test_support::wait_until;
use tokio::sync::Semaphore;

use super::support::run_app_during;
use crate::Server;
use crate::once::{create_broker, insert_effect, make_listener, open_inbox_with_effects, read_effects, run_app};

#[tokio::test]
async fn database_outage_consumes_no_attempt_even_if_the_failure_is_permanent() {
    let (server, kafka) = (Server::start(), create_broker(0..3));
    let observer = open_inbox_with_effects(&server).await;
    let pool = PgPoolOptions::new().acquire_timeout(Duration::from_secs(2)).connect_lazy(&server.url).unwrap();
    let inbox = Inbox::with_pool(pool).await.unwrap();
    let (entered, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
    let gates = (entered.clone(), gate.clone());
    let handler = inbox.once(Json, move |(), record: Record<i64>, mut transaction| {
        let (entered, gate) = gates.clone();
        async move {
            entered.add_permits(1);
            drop(gate.acquire().await);
            insert_effect(record.value, &mut transaction).await.map_err(|_| Failure::permanent("replaced error"))
        }
    });
    let outage = async {
        drop(entered.acquire_many(3).await);
        server.run_script("down");
        gate.add_permits(1);
        wait_until("each record has failed twice", async || kafka.calls().len() >= 6).await;
        server.run_script("up");
        kafka.caught_up("group").await;
    };
    let app = App::new("group", ()).listen(make_listener().retry(Retry::attempts(1)), handler);
    assert_eq!(run_app_during(app, &kafka, outage).await.dead_lettered, 0);
    assert_eq!(read_effects(&observer).await, [0, 1, 2]);
}

#[tokio::test]
async fn failed_statement_that_the_handler_ignores_fails_the_call() {
    let (server, kafka) = (Server::start(), create_broker([1]));
    let inbox = open_inbox_with_effects(&server).await;
    let handler = inbox.once(Json, async |(), record: Record<i64>, mut transaction| {
        insert_effect(record.value, &mut transaction).await?;
        sqlx::query("SELECT 1 / 0").execute(&mut *transaction).await.ok();
        Ok(())
    });
    assert_eq!(run_app(&kafka, "group", handler).await.dead_lettered, 1);
    assert!(read_effects(&inbox).await.is_empty());
}

#[tokio::test]
async fn invalid_url_or_password_fails_immediately_and_error_omits_the_password() {
    let server = Server::start();
    let wrong_password = server.url.replace("keylane:", "keylane:secret");
    for (url, cause) in [
        ("mysql://me:secret@127.0.0.1/db", "is not a PostgreSQL URL"),
        ("postgres://me:secret@127.0.0.1:port/db", "cannot be parsed"),
        (&wrong_password, "password authentication failed"),
    ] {
        let error = Inbox::postgres(url).await.err().unwrap().to_string();
        assert!(error.contains(cause) && !error.contains("secret"), "{error}");
    }
}
