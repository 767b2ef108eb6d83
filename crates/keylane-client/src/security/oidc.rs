//! Gets OAUTHBEARER tokens from an OIDC provider, by the client credentials grant.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, Limited};
use hyper::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HOST};
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;

use super::tls::Tls;
use crate::connector::{Connector, Socket};
use crate::{
    Address, Error, ErrorKind, Result, SaslSettings, Stream, TlsSettings, Token, TokenCallback, TokenEndpoint,
};

const RESPONSE_LIMIT_BYTES: usize = 1 << 20;
/// The assumed lifetime of a token if the provider reports none.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);
/// The error codes of RFC 6749. The rest of an error response is not logged, since a provider may quote the request.
const ERROR_CODES: [&str; 7] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
    "access_denied",
];

type HttpError = Box<dyn std::error::Error + Send + Sync>;

struct Provider {
    url: String,
    address: Address,
    tls: Option<Tls>,
    connector: Arc<Connector>,
    /// One request for each encoding of the credentials. The one that last got a token is first.
    requests: Mutex<Vec<Request<Full<Bytes>>>>,
}

/// Creates the token source, and removes the settings that it uses from `settings`.
pub(super) fn create_token_source(
    TokenEndpoint(url): &TokenEndpoint,
    settings: &mut SaslSettings,
    connector: Arc<Connector>,
) -> Result<TokenCallback> {
    let (Some(id), Some(secret)) = (settings.client_id.take(), settings.client_secret.take()) else {
        return Err(Error::invalid_settings(
            "a token endpoint needs clientId and clientSecret in sasl.jaas.config, or sasl.oauthbearer.client.credentials.*",
        ));
    };
    let malformed = || Error::invalid_settings(format!("sasl.oauthbearer.token.endpoint.url: {url:?} is not a URL"));
    let uri: Uri = url.parse().map_err(|_| malformed())?;
    let authority = uri.authority().ok_or_else(malformed)?;
    let is_https = uri.scheme_str() == Some("https");
    let address = Address {
        host: authority.host().trim_matches(['[', ']']).to_owned(),
        port: authority.port_u16().unwrap_or(if is_https { 443 } else { 80 }),
    };
    let tls = is_https.then(|| {
        let truststore = settings.token_endpoint_truststore.take();
        Tls::new(&TlsSettings { truststore, ..TlsSettings::default() }, "https.ca.location")
    });
    let form = form_urlencoded::Serializer::new(String::new())
        .append_pair("grant_type", "client_credentials")
        .extend_pairs(settings.scope.take().map(|scope| ("scope", scope)))
        .finish();
    let mut requests = Vec::new();
    for credentials in format_credentials(&id, secret.expose(), settings.urlencode_credentials.take()) {
        let request = Request::post(uri.path_and_query().map_or("/", |path| path.as_str()))
            .header(HOST, authority.as_str())
            .header(AUTHORIZATION, format!("Basic {}", BASE64_STANDARD.encode(credentials)))
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .header(ACCEPT, "application/json")
            .body(Full::from(form.clone()));
        requests.push(request.map_err(|_| malformed())?);
    }
    let requests = Mutex::new(requests);
    let provider = Arc::new(Provider { url: url.clone(), address, tls: tls.transpose()?, connector, requests });
    Ok(TokenCallback(Arc::new(move || {
        let provider = provider.clone();
        Box::pin(async move { provider.fetch_token().await })
    })))
}

/// The `id:secret` strings to try. RFC 6749 (2.3.1) requires form encoding, but only some providers decode it.
fn format_credentials(id: &str, secret: &str, urlencode: Option<bool>) -> Vec<String> {
    let encode = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
    let plain = format!("{id}:{secret}");
    let encoded = format!("{}:{}", encode(id), encode(secret));
    match urlencode {
        Some(true) => vec![encoded],
        None if encoded != plain => vec![plain, encoded],
        Some(false) | None => vec![plain],
    }
}

impl Provider {
    async fn fetch_token(&self) -> Result<Token> {
        let requests = self.requests.lock().clone();
        let (mut status, mut body) = self.send_request(&requests[0]).await?;
        if let Some(alternative) = requests.get(1)
            && matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
        {
            (status, body) = self.send_request(alternative).await?;
            if status.is_success() {
                self.requests.lock().reverse();
            }
        }
        self.parse_response(status, &body)
    }

    async fn send_request(&self, request: &Request<Full<Bytes>>) -> Result<(StatusCode, Bytes)> {
        let Self { address, connector, .. } = self;
        let sending = async {
            let Socket { mut stream, .. } = connector.connect(address, connector.resolve_ips(address).await?).await?;
            if let Some(tls) = &self.tls {
                stream = tls.encrypt(stream, address).await?;
            }
            let response = exchange_http(stream, request.clone()).await;
            response.map_err(|error| Error::new(ErrorKind::TokenUnavailable, &error).with_source(error))
        };
        sending.await.map_err(|error| self.add_url(error))
    }

    /// Adds the endpoint's URL to `error`, and changes the kind of a network error so that it is not attributed to a
    /// broker.
    fn add_url(&self, error: Error) -> Error {
        let error = error.with_context(format_args!("cannot get a token from {}", self.url));
        if error.is_retriable() { error.with_kind(ErrorKind::TokenUnavailable) } else { error }
    }

    fn parse_response(&self, status: StatusCode, body: &[u8]) -> Result<Token> {
        let url = &self.url;
        if status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT) {
            return Err(self.add_url(Error::new(ErrorKind::TokenUnavailable, status)));
        }
        let json: Value = serde_json::from_slice(body).unwrap_or_default();
        let Some(token) = json["access_token"].as_str().filter(|_| status.is_success()) else {
            let reason = ERROR_CODES.into_iter().find(|reason| json["error"] == *reason).unwrap_or("no access_token");
            return Err(Error::new(
                ErrorKind::Auth,
                format!(
                    "{url} returned no token ({status}, {reason}); check the URL, client id, client secret and scope"
                ),
            ));
        };
        // Some providers quote the number.
        let seconds = json["expires_in"].as_u64().or_else(|| json["expires_in"].as_str()?.parse().ok());
        Ok(Token { value: token.into(), lifetime: seconds.map_or(ASSUMED_LIFETIME, Duration::from_secs) })
    }
}

async fn exchange_http(
    stream: Box<dyn Stream>,
    request: Request<Full<Bytes>>,
) -> Result<(StatusCode, Bytes), HttpError> {
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let response = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((head.status, Limited::new(body, RESPONSE_LIMIT_BYTES).collect().await?.to_bytes()))
    };
    // The connection ends when `sender` is dropped, and its errors reach the response.
    tokio::join!(biased; response, connection).0
}
