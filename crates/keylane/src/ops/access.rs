//! Authorizes requests to the dashboard and `/api/`.
//!
//! The token protects against other hosts on the network. The `Host` and `Origin` checks protect against DNS rebinding
//! and cross-site requests from an operator's browser, which can reach loopback and sends basic credentials
//! automatically.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use subtle::ConstantTimeEq;

use super::api_error::ApiError;

const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

#[derive(Clone, Default)]
pub(super) struct AccessPolicy {
    pub token: Option<Arc<str>>,
    pub hosts: Vec<String>,
    /// Whether requests are allowed without authentication while no token is set.
    pub is_trusted: bool,
}

pub(super) async fn authorize_request(
    State(policy): State<Arc<AccessPolicy>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match policy.check_request(&request) {
        Ok(()) => next.run(request).await,
        Err(error) => {
            if !request.method().is_safe() {
                tracing::warn!("rejected an action: {}", error.message);
            }
            error.into_response()
        }
    };
    let challenge = (response.status() == StatusCode::UNAUTHORIZED)
        .then_some((header::WWW_AUTHENTICATE, "Basic realm=\"keylane\", charset=\"UTF-8\""));
    let security_headers = [
        (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    let headers = security_headers.into_iter().chain(challenge);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl AccessPolicy {
    fn check_request(&self, request: &Request) -> Result<(), ApiError> {
        let forbidden = |message| Err(ApiError::new(StatusCode::FORBIDDEN, message));
        match &self.token {
            Some(token)
                if !get_request_token(request).is_some_and(|offered| offered.ct_eq(token.as_bytes()).into()) =>
            {
                let message = "give the token, as `Authorization: Bearer TOKEN` or as the password";
                return Err(ApiError::new(StatusCode::UNAUTHORIZED, message));
            }
            None if !self.is_trusted => {
                return forbidden(
                    "only /livez, /readyz and /metrics are accessible here until the app has a token \
                     (KEYLANE_STATUS_TOKEN, or Ops::token)",
                );
            }
            _ => {}
        }
        let is_action = !request.method().is_safe();
        // A page that uses DNS rebinding has no token, so an authenticated read needs no host check.
        if !is_action && self.token.is_some() {
            return Ok(());
        }
        let Some(authority) = get_authority(request).filter(|authority| self.is_allowed_host(authority.host())) else {
            return forbidden("the Host is not one of this app's names; add it with --status-host, or Ops::allow_host");
        };
        if is_action && is_cross_origin(request, &authority) {
            return forbidden("actions are not accepted from another origin");
        }
        Ok(())
    }

    fn is_allowed_host(&self, host: &str) -> bool {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        address.is_ok_and(|address| address.is_loopback() || self.token.is_some())
            || self.hosts.iter().map(String::as_str).chain(["localhost"]).any(|name| name.eq_ignore_ascii_case(host))
    }
}

fn get_request_token(request: &Request) -> Option<Vec<u8>> {
    let credentials = request.headers().get(header::AUTHORIZATION)?.as_bytes();
    let (scheme, credentials) = str::from_utf8(credentials).ok()?.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(credentials.into()),
        "basic" => BASE64_STANDARD.decode(credentials).ok()?.splitn(2, |&byte| byte == b':').nth(1).map(Vec::from),
        _ => None,
    }
}

/// HTTP/2 names the host in the URI.
fn get_authority(request: &Request) -> Option<Authority> {
    match request.headers().get(header::HOST) {
        Some(host) => host.as_bytes().try_into().ok(),
        None => request.uri().authority().cloned(),
    }
}

/// A client that sends neither `Sec-Fetch-Site` nor `Origin` is not a browser, so its request is not cross-site.
fn is_cross_origin(request: &Request, own_authority: &Authority) -> bool {
    let is_own = |origin: &HeaderValue| {
        let authority = origin.to_str().ok().and_then(|origin| origin.split_once("://"));
        authority.is_some_and(|(_, authority)| own_authority == authority)
    };
    request.headers().get("sec-fetch-site").is_some_and(|site| site != "same-origin")
        || request.headers().get(header::ORIGIN).is_some_and(|origin| !is_own(origin))
}
