//! The `postgres` test target: the inbox on PostgreSQL. Each test starts a server through `scripts/postgres`, and those
//! in `crashes` also need the Kafka cluster at `KEYLANE_TEST_KAFKA`.

mod once;
mod postgres_only;

use keylane::inbox::Inbox;
use keylane::inbox::sqlx::Postgres as Db;
use keylane_test_support::PostgresServer as Server;

async fn open_inbox(server: &Server) -> Result<Inbox<Db>, keylane::Error> {
    Inbox::postgres(&server.url).await
}
