//! Authentication, and the checks of `Host` and `Origin`.

use axum::Router;
use serde_json::json;

use crate::{ERROR_TEXT, FAILING_KEY, RunningApp, send_request};

const PROTECTED_PATHS: [&str; 5] =
    ["/", "/dashboard", "/assets/main.js", "/api/status", "/api/dead-letters?listener=orders"];

async fn post_pause(router: Router, headers: &[(&'static str, &str)]) -> u16 {
    send_request(router, "/api/actions", headers, Some(json!({"listener": "orders", "action": "pause"}))).await.0
}

#[tokio::test(start_paused = true)]
async fn only_probes_and_metrics_respond_without_token_and_expose_no_key_or_error() {
    let app = RunningApp::start_with_stuck_record().await;
    for (ops, expected_status) in
        [(app.make_ops(), 403), (app.make_ops().token(""), 403), (app.make_ops().without_token().token("sesame"), 401)]
    {
        for path in ["/livez", "/readyz", "/metrics"] {
            let (status, text) = send_request(ops.clone().router(), path, &[("host", "10.0.0.7:8080")], None).await;
            assert!(
                status == 200 && !text.contains(FAILING_KEY) && !text.contains(ERROR_TEXT),
                "{path}: {status} {text}"
            );
        }
        for path in PROTECTED_PATHS {
            assert_eq!(send_request(ops.clone().router(), path, &[], None).await.0, expected_status, "{path}");
        }
        assert_eq!(post_pause(ops.router(), &[("authorization", "Bearer ")]).await, expected_status);
    }
    assert!(!app.control.status().listeners[0].is_paused);
}

#[tokio::test(start_paused = true)]
async fn token_is_accepted_as_bearer_token_or_basic_password() {
    let app = RunningApp::start_with_stuck_record().await;
    // The basic credentials are `me:sesame` and `sesame:`.
    let cases = [
        ("Bearer sesame", 200),
        ("Basic bWU6c2VzYW1l", 200),
        ("Basic c2VzYW1lOg==", 401),
        ("Bearer sesam", 401),
        ("Bearer sesame2", 401),
        ("sesame", 401),
    ];
    for (credentials, expected) in cases {
        for path in PROTECTED_PATHS {
            let response =
                send_request(app.make_ops().token("sesame").router(), path, &[("authorization", credentials)], None)
                    .await;
            assert_eq!(response.0, expected, "{credentials} {path}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn cross_origin_and_foreign_host_actions_are_rejected() {
    let app = RunningApp::start_with_stuck_record().await;
    let rejected: [&[_]; 6] = [
        &[("origin", "http://other.example")],
        &[("origin", "http://localhost:8081")],
        &[("origin", "null")],
        &[("sec-fetch-site", "same-site")],
        &[("host", "other.example:8080"), ("origin", "http://other.example:8080")],
        &[("host", "localhost.other.example")],
    ];
    let accepted: [&[_]; 4] = [
        &[("origin", "http://localhost:8080"), ("sec-fetch-site", "same-origin")],
        &[("host", "127.0.0.1:8080")],
        &[("host", "[::1]:8080")],
        &[("host", "Shop.Example"), ("origin", "https://shop.example")],
    ];
    for (cases, expected) in [(&rejected[..], 403), (&accepted[..], 200)] {
        for ops in [app.make_ops().without_token(), app.make_ops().token("sesame")] {
            for headers in cases {
                let headers = [headers, &[("authorization", "Bearer sesame")][..]].concat();
                assert_eq!(
                    post_pause(ops.clone().allow_host("shop.example").router(), &headers).await,
                    expected,
                    "{headers:?}"
                );
            }
        }
        assert_eq!(app.control.status().listeners[0].is_paused, expected == 200);
    }
    let make_open_router = || app.make_ops().without_token().router();
    assert_eq!(
        post_pause(make_open_router(), &[("content-type", "text/plain")]).await,
        415,
        "a form cannot send an action"
    );
    assert_eq!(
        send_request(make_open_router(), "/api/status", &[("host", "other.example")], None).await.0,
        403,
        "a foreign host must not read keys"
    );
}

#[tokio::test(start_paused = true)]
async fn nested_router_serves_under_its_prefix_and_does_not_guard_other_routes() {
    let app = RunningApp::start_with_stuck_record().await;
    let user_router = Router::new().route("/", axum::routing::get("home"));
    let router = user_router.nest("/kafka", app.make_ops().without_token().router());
    assert_eq!(send_request(router.clone(), "/", &[("host", "other.example")], None).await, (200, "home".into()));
    assert_eq!(send_request(router.clone(), "/kafka", &[], None).await.0, 307);
    for path in ["dashboard", "assets/uPlot.min.css", "api/status", "livez"] {
        assert_eq!(send_request(router.clone(), &format!("/kafka/{path}"), &[], None).await.0, 200, "{path}");
    }
}
