//! The dashboard's static files, embedded in the binary.

use axum::extract::{OriginalUri, Path};
use axum::http::{StatusCode, header};
use axum::response::{Html, IntoResponse, Redirect, Response};

macro_rules! include_assets {
    ($($path:literal),* $(,)?) => { &[$(($path, include_str!(concat!("../../dashboard/", $path)))),*] };
}

const ASSETS: &[(&str, &str)] = include_assets![
    "api.js",
    "charts.js",
    "dead-letters.js",
    "dom.js",
    "format.js",
    "history.js",
    "icon.svg",
    "lanes.js",
    "main.js",
    "partitions.js",
    "style.css",
    "summary.js",
    "vendor/uPlot.iife.min.js",
    "vendor/uPlot.min.css",
];

pub(super) async fn get_page() -> Html<&'static str> {
    Html(include_str!("../../dashboard/index.html"))
}

/// The page's links are relative, so a request for a bare path prefix is redirected to `PREFIX/dashboard`.
pub(super) async fn get_root(OriginalUri(uri): OriginalUri) -> Response {
    match uri.path().rsplit('/').next().unwrap_or_default() {
        "" => get_page().await.into_response(),
        prefix => Redirect::temporary(&format!("./{prefix}/dashboard")).into_response(),
    }
}

pub(super) async fn get_asset(Path(name): Path<String>) -> Result<impl IntoResponse, StatusCode> {
    let (_, text) =
        ASSETS.iter().find(|(path, _)| path.trim_start_matches("vendor/") == name).ok_or(StatusCode::NOT_FOUND)?;
    let content_type = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(header::CONTENT_TYPE, content_type)], *text))
}
