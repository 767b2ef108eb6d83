//! Probes, metrics, the status API and spans, on the embedded broker.

mod access_control;
mod actions;
mod client_metrics;

mod health;
mod spans;

use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use keylane::ops::{Ops, Overview};
use keylane::testing::TestBroker;
use keylane::{App, Control, Failure, Listener, Outgoing, Record, Retry, Text, dead_letter, each};
use serde_json::Value;
use tokio::task::JoinSet;
use tower::ServiceExt;

const FAILING_KEY: &str = "secret-key";
const ERROR_TEXT: &str = "secret-error";

/// The record's value selects the result. A poison record succeeds once it is replayed.
async fn handle_record((): (), record: Record<String>) -> Result<(), Failure> {
    match record.value.as_str() {
        "hangs" => std::future::pending().await,
        "outage" => Err(Failure::outage(ERROR_TEXT)),
        _ if record.header(dead_letter::REPLAY_GROUP).is_some() => Ok(()),
        "poison" => Err(Failure::retry(ERROR_TEXT)),
        "poison-ivy" => Err(Failure::permanent(ERROR_TEXT).with_cause("PoisonIvy")),
        _ => Ok(()),
    }
}

/// An app in the group `shop` that runs until this is dropped.
struct RunningApp {
    kafka: TestBroker,
    control: Control,
    task: JoinSet<()>,
}

impl RunningApp {
    fn start(kafka: &TestBroker, listener: Listener) -> Self {
        let app = App::new("shop", ()).listen(listener, each(Text, handle_record));
        let (control, mut task) = (app.control(), JoinSet::new());
        let run = app.run(keylane::Target::from(kafka), std::future::pending::<()>());
        task.spawn(async { drop(run.await) });
        Self { kafka: kafka.clone(), control, task }
    }

    /// Offset 0 of `orders` has failed and waits for an hour, offset 1 waits behind it, and offset 2 is handled.
    async fn start_with_stuck_record() -> Self {
        let kafka = TestBroker::new().topic("orders", 1);
        for (key, value) in [(FAILING_KEY, "poison"), (FAILING_KEY, "next"), ("other", "fine")] {
            kafka.send(Outgoing::to("orders").key(key).value(value));
        }
        let hour = Duration::from_secs(3600);
        let retry = Retry::attempts(9).backoff(hour).backoff_max(hour);
        let app = Self::start(&kafka, Listener::new("orders").retry(retry).dead_letter("orders.dlq"));
        kafka.calls_ended(2).await;
        app
    }

    fn make_ops(&self) -> Ops {
        Ops::new(self.control.clone())
    }

    async fn get(&self, path: &str) -> (u16, String) {
        send_request(self.make_ops().without_token().router(), path, &[], None).await
    }

    async fn post_action(&self, action: Value) -> (u16, String) {
        send_request(self.make_ops().without_token().router(), "/api/actions", &[], Some(action)).await
    }

    async fn fetch_overview(&self) -> Overview {
        serde_json::from_str(&self.get("/api/status").await.1).unwrap()
    }

    async fn fetch_findings(&self) -> Vec<String> {
        self.fetch_overview().await.findings.into_iter().map(|finding| finding.title).collect()
    }

    async fn fetch_probes(&self) -> [u16; 2] {
        [self.get("/livez").await.0, self.get("/readyz").await.0]
    }
}

/// Sends a GET, or a POST if `json` is given. `headers` override the defaults, which include `host: localhost:8080`.
async fn send_request(
    router: Router,
    path: &str,
    headers: &[(&'static str, &str)],
    json: Option<Value>,
) -> (u16, String) {
    let request = Request::builder().method(if json.is_some() { "POST" } else { "GET" }).uri(path);
    let mut request = request.body(Body::from(json.map(|json| json.to_string()).unwrap_or_default())).unwrap();
    for (name, value) in [("host", "localhost:8080"), ("content-type", "application/json")].iter().chain(headers) {
        request.headers_mut().insert(*name, value.parse().unwrap());
    }
    let (head, body) = router.oneshot(request).await.unwrap().into_parts();
    (head.status.as_u16(), String::from_utf8(to_bytes(body, usize::MAX).await.unwrap().into()).unwrap())
}

async fn sleep_seconds(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}
