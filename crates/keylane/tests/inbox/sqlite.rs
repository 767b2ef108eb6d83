//! The `sqlite` test target: the inbox on SQLite, with the embedded broker.

mod once;

use keylane::inbox::Inbox;
use keylane::inbox::sqlx::Sqlite as Db;

/// An empty database.
struct Server(tempfile::TempDir);

impl Server {
    fn start() -> Self {
        Self(tempfile::tempdir().unwrap())
    }
}

async fn open_inbox(server: &Server) -> Result<Inbox<Db>, keylane::Error> {
    Inbox::sqlite(server.0.path().join("inbox.db")).await
}

#[tokio::test]
async fn open_error_names_the_database_file() {
    let path = Server::start().0.path().join("missing/inbox.db");
    let error = Inbox::sqlite(&path).await.err().unwrap().to_string();
    assert!(error.starts_with(&format!("cannot open the inbox {}: ", path.display())), "{error}");
}
