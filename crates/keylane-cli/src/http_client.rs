//! The HTTP client of the commands that make HTTP requests.

use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::Full;
use hyper::Uri;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use keylane::config::without_secrets;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::error::{Error, Result};
use crate::text_input::read_text_file;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than servers keep an idle connection (Gunicorn 2 s, Node 5 s), so no attempt is spent on one that is closing.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);

pub(crate) type HttpClient = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// A client that trusts `ca`, or else the system's roots, which are loaded only if it `uses_tls`.
pub(crate) fn build_client(ca: Option<&Path>, uses_tls: bool) -> Result<HttpClient> {
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(build_tls_config(ca, uses_tls)?)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp);
    Ok(Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_title_case_headers(true)
        .build(connector))
}

pub(crate) fn parse_uri(url: &str) -> Result<Uri> {
    let redacted_url = without_secrets(url);
    let uri: Uri = url.parse().map_err(|error| Error::usage(format_args!("{redacted_url} is not a URL: {error}")))?;
    // The parser treats an invalid port as no port.
    if uri.port().is_none() && uri.authority().map(|authority| authority.as_str()) != uri.host() {
        return Err(Error::usage(format_args!("{redacted_url} is not a URL: its port must be a number up to 65535")));
    }
    Ok(uri)
}

/// Returns the innermost source of `error`. The outer errors only name the layer in which a request failed.
pub(crate) fn get_root_cause<'a>(error: &'a (dyn std::error::Error + 'static)) -> &'a dyn std::error::Error {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error)
}

fn build_tls_config(ca: Option<&Path>, uses_tls: bool) -> Result<ClientConfig> {
    let mut roots = RootCertStore::empty();
    if let Some(path) = ca {
        add_roots_from_file(&mut roots, path)
            .map_err(|reason| Error::usage(format_args!("--http-ca {}: {reason}", path.display())))?;
    } else if uses_tls {
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            return Err(Error::usage(
                "this system has no root certificates for https: install them, or give --http-ca FILE",
            ));
        }
    }
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(builder
        .with_safe_default_protocol_versions()
        .map_err(Error::failed)?
        .with_root_certificates(roots)
        .with_no_client_auth())
}

fn add_roots_from_file(roots: &mut RootCertStore, path: &Path) -> Result<(), Box<dyn std::error::Error>> {
    for certificate in CertificateDer::pem_slice_iter(&read_text_file(path)?) {
        roots.add(certificate?)?;
    }
    if roots.is_empty() { Err("it holds no PEM certificate".into()) } else { Ok(()) }
}
