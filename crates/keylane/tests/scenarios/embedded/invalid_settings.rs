//! Invalid settings, which are rejected before any handler runs.

use keylane::testing::TestBroker;
use keylane::{App, Exhausted, Listener, Retry};

use crate::support::*;

async fn get_startup_error(listeners: impl IntoIterator<Item = Listener>) -> keylane::Error {
    let mut app = App::new("g", Journal::default());
    for listener in listeners {
        app = app.listen(listener, make_immediate_handler());
    }
    app.run(&TestBroker::new().topic("a", 1).topic("b", 1), std::future::pending::<()>()).await.unwrap_err()
}

#[tokio::test(start_paused = true)]
async fn invalid_listener_gives_one_line_error_with_the_cause() {
    let cases = [
        (vec![], "no listener"),
        (vec![Listener::new("a"), Listener::topics(["b", "a"])], "routes"),
        (vec![Listener::new("a"), Listener::pattern("a.*")], "routes"),
        (vec![Listener::new("a").dead_letter("a")], "consumed by it again"),
        (vec![Listener::new("a").dead_letter("b"), Listener::new("b").dead_letter("a")], "consumed by it again"),
        (vec![Listener::new("a").dead_letter("b").on_exhausted(Exhausted::Stop)], "set only one"),
        (vec![Listener::new("a").concurrency(0)], "concurrency"),
        (vec![Listener::new("a").rate(f64::NAN)], "rate"),
        (vec![Listener::new("a").retry(Retry::attempts(0))], "attempts"),
        (vec![Listener::new("a").set("sesion.timeout.ms", "1")], "session.timeout.ms"),
        (vec![Listener::new("a b")], "not a valid topic name"),
        (vec![Listener::pattern("(")], "pattern"),
    ];
    for (listeners, expected_text) in cases {
        let error = get_startup_error(listeners).await;
        let line = error.to_string();
        assert!(error.is_settings() && line.contains(expected_text) && !line.contains('\n'), "{line}");
    }
}

#[tokio::test(start_paused = true)]
async fn missing_topic_error_gives_the_create_command() {
    let error = get_startup_error([Listener::new("orders")]).await;
    assert!(error.to_string().contains("keylane topics --create --topic orders"), "{error}");
}
