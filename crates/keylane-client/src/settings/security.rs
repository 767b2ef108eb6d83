//! The TLS and SASL settings. This module does no I/O.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use super::secret::Secret;
use crate::{BoxFuture, Error, Jaas, Result};

/// Settings of TLS and SASL.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SecuritySettings {
    /// `security.protocol`.
    pub protocol: SecurityProtocol,
    /// The `ssl.*` properties.
    pub tls: TlsSettings,
    /// The `sasl.*` properties.
    pub sasl: SaslSettings,
}

/// Whether connections use TLS, and whether they authenticate with SASL.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecurityProtocol {
    /// Neither TLS nor SASL.
    #[default]
    Plaintext,
    /// TLS, with or without a client certificate.
    Ssl,
    /// SASL without encryption.
    SaslPlaintext,
    /// SASL over TLS.
    SaslSsl,
}

impl SecurityProtocol {
    /// Whether connections are encrypted.
    pub fn uses_tls(self) -> bool {
        matches!(self, Self::Ssl | Self::SaslSsl)
    }

    /// Whether connections authenticate with SASL.
    pub fn uses_sasl(self) -> bool {
        matches!(self, Self::SaslPlaintext | Self::SaslSsl)
    }
}

/// Settings of TLS. A store may be PEM, PKCS#12 or JKS; the format is detected from its content.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TlsSettings {
    /// `ssl.truststore.location`: the certificate authorities to trust, instead of the system's.
    pub truststore: Option<PathBuf>,
    /// `ssl.truststore.password`.
    pub truststore_password: Option<Secret>,
    /// `ssl.truststore.certificates`: the trusted certificates as PEM text.
    pub trusted_pem: Option<String>,
    /// `ssl.keystore.location`: this client's key and certificate chain, for mutual TLS.
    pub keystore: Option<PathBuf>,
    /// `ssl.keystore.password`.
    pub keystore_password: Option<Secret>,
    /// `ssl.certificate.location`: the chain, where the key store holds only the key.
    pub certificate: Option<PathBuf>,
    /// `ssl.keystore.key`: the key as PEM text.
    pub key_pem: Option<Secret>,
    /// `ssl.keystore.certificate.chain`: the chain as PEM text.
    pub chain_pem: Option<String>,
    /// `ssl.key.password`: the key's own password, if it differs from the store's.
    pub key_password: Option<Secret>,
    /// `ssl.endpoint.identification.algorithm`: whether a broker's certificate must match its host name.
    pub hostname_verification: HostnameVerification,
    /// `ssl.enabled.protocols`.
    pub versions: Vec<TlsVersion>,
}

/// Whether a broker's certificate must match its host name. Its chain is verified in both cases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostnameVerification {
    /// The host name is verified.
    On,
    /// Any certificate from a trusted authority is accepted.
    Off,
}

/// A version of TLS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TlsVersion {
    /// TLS 1.2.
    V1_2,
    /// TLS 1.3.
    V1_3,
}

impl Default for TlsSettings {
    fn default() -> Self {
        Self {
            truststore: None,
            truststore_password: None,
            trusted_pem: None,
            keystore: None,
            keystore_password: None,
            certificate: None,
            key_pem: None,
            chain_pem: None,
            key_password: None,
            hostname_verification: HostnameVerification::On,
            versions: vec![TlsVersion::V1_2, TlsVersion::V1_3],
        }
    }
}

/// Settings of SASL. A field that is set overrides the same option in `jaas`.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SaslSettings {
    /// `sasl.mechanism`.
    pub mechanism: Option<SaslMechanism>,
    /// `sasl.jaas.config`.
    pub jaas: Option<Jaas>,
    /// `sasl.username`, for PLAIN and SCRAM.
    pub username: Option<String>,
    /// `sasl.password`.
    pub password: Option<Secret>,
    /// `sasl.oauthbearer.token.endpoint.url`: where OIDC client credentials are exchanged for a token.
    pub token_endpoint: Option<TokenEndpoint>,
    /// `sasl.oauthbearer.client.credentials.client.id`.
    pub client_id: Option<String>,
    /// `sasl.oauthbearer.client.credentials.client.secret`.
    pub client_secret: Option<Secret>,
    /// `sasl.oauthbearer.header.urlencode`: whether the client id and secret are form-encoded. `None` tries both.
    pub urlencode_credentials: Option<bool>,
    /// `sasl.oauthbearer.scope`.
    pub scope: Option<String>,
    /// `sasl.oauthbearer.extensions`: comma-separated `name=value` pairs that are sent to the broker with the token.
    pub extensions: Option<String>,
    /// `https.ca.location`: the certificate authorities to trust for the token endpoint, instead of the system's.
    pub token_endpoint_truststore: Option<PathBuf>,
    /// Supplies OAUTHBEARER tokens, instead of a token endpoint.
    pub token_callback: Option<TokenCallback>,
}

/// A SASL mechanism.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// `PLAIN`: a username and a password, without encryption of their own.
    Plain,
    /// `SCRAM-SHA-256`.
    ScramSha256,
    /// `SCRAM-SHA-512`.
    ScramSha512,
    /// `OAUTHBEARER`: an OAuth 2 token.
    OAuthBearer,
}

/// The `https://` or `http://` URL of a token endpoint. It contains no credentials, so it may be logged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TokenEndpoint(pub(crate) String);

impl FromStr for TokenEndpoint {
    type Err = Error;

    fn from_str(url: &str) -> Result<Self> {
        match url.strip_prefix("https://").or(url.strip_prefix("http://")) {
            None => Err(Error::invalid_settings("expected a URL that starts with https://")),
            Some(rest) if rest.contains('@') => Err(Error::invalid_settings(
                "the URL must not contain credentials; use sasl.oauthbearer.client.credentials.*",
            )),
            Some(_) => Ok(Self(url.to_owned())),
        }
    }
}

/// An OAuth 2 bearer token.
#[derive(Clone, Debug)]
pub struct Token {
    /// The token, usually a JWT.
    pub value: Secret,
    /// How long it stays valid. It is renewed after 80% of that, and used until it expires if renewal fails.
    pub lifetime: Duration,
}

/// A user-supplied function that fetches a new [`Token`].
#[derive(Clone)]
pub struct TokenCallback(pub(crate) Arc<dyn Fn() -> BoxFuture<'static, Result<Token>> + Send + Sync>);

impl TokenCallback {
    /// Wraps `fetch`. Its errors are retriable: the client logs them, and calls it again after a backoff.
    pub fn new<F, E>(fetch: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Token, E>> + Send + 'static,
        E: fmt::Display,
    {
        Self(Arc::new(move || {
            let token = fetch();
            Box::pin(async move {
                token.await.map_err(|error| {
                    Error::new(crate::ErrorKind::TokenUnavailable, format!("the token callback failed: {error}"))
                })
            })
        }))
    }
}

impl fmt::Debug for TokenCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenCallback")
    }
}

impl PartialEq for TokenCallback {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl SecuritySettings {
    /// Rejects credentials and stores that `protocol` would not use.
    pub(super) fn validate(&self) -> Result<()> {
        let no_stores = TlsSettings {
            hostname_verification: self.tls.hostname_verification,
            versions: self.tls.versions.clone(),
            ..TlsSettings::default()
        };
        if !self.protocol.uses_tls() && self.tls != no_stores {
            return Err(Error::invalid_settings(
                "ssl.* settings are given, but connections would not use TLS; set security.protocol to SSL or SASL_SSL",
            ));
        }
        if !self.protocol.uses_sasl() && self.sasl != SaslSettings::default() {
            return Err(Error::invalid_settings(
                "sasl.* settings are given, but connections would not use SASL; set security.protocol to SASL_SSL or SASL_PLAINTEXT",
            ));
        }
        Ok(())
    }
}
