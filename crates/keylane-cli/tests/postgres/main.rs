//! `keylane run --inbox` and `keylane inbox`, on the embedded broker and a PostgreSQL from `scripts/postgres`.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use keylane::inbox::Inbox;
use keylane::{Outgoing, Producer};
use keylane_broker::Broker;
use keylane_test_support::{PostgresServer, wait_until};
use tokio::net::TcpListener;
use tokio::process::Command;

fn make_command(arguments: &str, inbox: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keylane"));
    command.args(arguments.split_whitespace()).args(["--inbox", inbox]).env_clear().kill_on_drop(true);
    command
}

/// Returns the exit code, and stdout followed by stderr, with whitespace collapsed to single spaces.
async fn run_command(arguments: &str, inbox: &str) -> (i32, String) {
    let output = make_command(arguments, inbox).output().await.unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), Vec::from_iter(text.split_whitespace()).join(" "))
}

async fn assert_output(arguments: &str, inbox: &str, code: i32, expected_text: &str) {
    let output = run_command(arguments, inbox).await;
    assert!(output.0 == code && output.1.contains(expected_text) && !output.1.contains("s3cret"), "{output:?}");
}

async fn wait_for_row_counts(inbox: &str, counts: &str) {
    wait_until(&format!("the row counts are {counts}"), async || {
        run_command("inbox count", inbox).await.1.ends_with(counts)
    })
    .await;
}

/// Starts an endpoint that responds with the current value of `status`, and returns its URL.
async fn start_endpoint(status: Arc<AtomicU16>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let service = hyper::service::service_fn(move |_| {
        let response = hyper::Response::builder().status(status.load(Ordering::Relaxed)).body(String::new());
        std::future::ready(Ok::<_, Infallible>(response.unwrap()))
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    url
}

#[tokio::test]
async fn failed_row_is_listed_with_its_error_and_runs_when_retried() {
    let (server, broker, status) = (PostgresServer::start(), Broker::new(), Arc::new(AtomicU16::new(422)));
    let inbox = &server.url;
    assert_output("inbox count", inbox, 1, "has no table keylane_inbox").await;
    Inbox::postgres(inbox).await.unwrap();
    assert_output("inbox count", inbox, 0, "no row matches").await;

    broker.create_topic("orders", 1);
    let listening = broker.listen(([127, 0, 0, 1], 0).into()).await.unwrap();
    let (kafka, http) = (listening.address().to_string(), start_endpoint(status.clone()).await);
    let orders = ["1", "2"].map(|value| Outgoing::to("orders").key("tea").value(value));
    Producer::connect(kafka.as_str()).await.unwrap().send_all(orders).await.unwrap();
    let run = format!("run --topic orders --group shop --http {http} --bootstrap-server {kafka}");
    let _service = make_command(&run, inbox).spawn().unwrap();

    wait_for_row_counts(inbox, "shop orders 1 0 1").await;
    assert_output("inbox list --status failed", inbox, 0, "shop orders 0 0 tea failed, held 1").await;
    assert_output("inbox list --json --limit 1", inbox, 0, r#""last_error":"HTTP 422"#).await;
    assert_output("inbox retry --group other", inbox, 1, "no failed row matches").await;
    status.store(200, Ordering::Relaxed);
    assert_output("inbox retry --group shop", inbox, 0, "1 row will run again").await;
    wait_for_row_counts(inbox, "shop orders 0 2 0").await;
}

#[tokio::test]
async fn invalid_inbox_is_a_usage_error_and_the_password_is_never_printed() {
    let (check, inbox) =
        ("run --topic t --group g --http http://127.0.0.1 --check", "postgres://me:s3cret@127.0.0.1/db");
    assert_output(check, inbox, 0, "inbox: (hidden)").await;
    assert_output(check, "sqlite://inbox.db", 2, "all instances must share the database").await;
    assert_output(check, "mysql://me:s3cret@127.0.0.1/db", 2, "is not a PostgreSQL URL").await;
    assert_output("inbox retry", inbox, 2, "--group").await;
}
