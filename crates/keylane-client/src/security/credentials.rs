//! Resolves the `sasl.*` settings and the JAAS options into one set of credentials. An unused setting is an error.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::token_cache::TokenCache;
use crate::connector::Connector;
use crate::{Error, Result, SaslMechanism, SaslSettings, Secret, Settings, TokenCallback};

pub(super) enum Credentials {
    Password { username: String, password: Secret },
    Token { tokens: Arc<TokenCache>, extensions: Vec<(String, String)> },
}

/// The settings merged with the JAAS options. Each is removed as it is used.
struct UnusedSettings {
    settings: SaslSettings,
    extensions: Vec<(String, String)>,
}

pub(super) fn resolve_credentials(
    settings: &Settings,
    connector: &Arc<Connector>,
) -> Result<(SaslMechanism, Credentials)> {
    let mechanism = select_mechanism(&settings.security.sasl)?;
    let mut unused = UnusedSettings::new(&settings.security.sasl)?;
    let credentials = match mechanism {
        SaslMechanism::OAuthBearer => Credentials::Token {
            tokens: Arc::new(TokenCache::new(unused.take_token_source(connector)?, settings)),
            extensions: std::mem::take(&mut unused.extensions),
        },
        _ => match (unused.settings.username.take(), unused.settings.password.take()) {
            (Some(username), Some(password)) => Credentials::Password { username, password },
            _ => {
                return Err(Error::invalid_settings(format!(
                    "{mechanism} needs a username and a password; set sasl.jaas.config, or sasl.username and sasl.password"
                )));
            }
        },
    };
    if unused.settings != SaslSettings::default() || !unused.extensions.is_empty() {
        return Err(Error::invalid_settings(format!(
            "some sasl.* settings do not apply to this {mechanism} login; remove them, or check sasl.mechanism"
        )));
    }
    Ok((mechanism, credentials))
}

fn select_mechanism(settings: &SaslSettings) -> Result<SaslMechanism> {
    match (settings.mechanism, settings.jaas.as_ref().map(|jaas| jaas.module)) {
        (Some(mechanism), _) => Ok(mechanism),
        (None, Some("PlainLoginModule")) => Ok(SaslMechanism::Plain),
        _ if settings.token_callback.is_some() || settings.token_endpoint.is_some() => Ok(SaslMechanism::OAuthBearer),
        _ => Err(Error::invalid_settings("set sasl.mechanism to PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")),
    }
}

impl UnusedSettings {
    fn new(given: &SaslSettings) -> Result<Self> {
        let mut settings = SaslSettings { mechanism: None, ..given.clone() };
        let mut extensions = BTreeMap::new();
        for (name, value) in settings.jaas.take().into_iter().flat_map(|jaas| jaas.options) {
            let text = Some(value.expose().to_owned());
            match (name.as_str(), name.strip_prefix("extension_")) {
                ("username", _) => settings.username = settings.username.or(text),
                ("password", _) => settings.password = settings.password.or(Some(value)),
                ("clientId", _) => settings.client_id = settings.client_id.or(text),
                ("clientSecret", _) => settings.client_secret = settings.client_secret.or(Some(value)),
                ("scope", _) => settings.scope = settings.scope.or(text),
                (_, Some(extension)) => extensions.extend([(extension.to_owned(), value.expose().to_owned())]),
                // The error omits the name, which may be the end of an unquoted password.
                _ => {
                    return Err(Error::invalid_settings(
                        "sasl.jaas.config: the supported options are username, password, clientId, clientSecret, scope and extension_*",
                    ));
                }
            }
        }
        let malformed = || {
            Error::invalid_settings(
                "an OAUTHBEARER extension is name=value, with a name of letters and a printable value",
            )
        };
        for pair in settings.extensions.take().iter().flat_map(|list| list.split(',')) {
            let (name, value) = pair.split_once('=').ok_or_else(malformed)?;
            extensions.insert(name.trim().to_owned(), value.trim().to_owned());
        }
        let is_name =
            |name: &str| !matches!(name, "" | "auth") && name.chars().all(|character| character.is_ascii_alphabetic());
        if extensions.iter().any(|(name, value)| !is_name(name) || value.contains(char::is_control)) {
            return Err(malformed());
        }
        Ok(Self { settings, extensions: extensions.into_iter().collect() })
    }

    #[cfg_attr(not(feature = "oidc"), allow(unused_variables))]
    fn take_token_source(&mut self, connector: &Arc<Connector>) -> Result<TokenCallback> {
        if let Some(callback) = self.settings.token_callback.take() {
            return Ok(callback);
        }
        let endpoint = self.settings.token_endpoint.take();
        let endpoint = endpoint.ok_or_else(|| {
            Error::invalid_settings("OAUTHBEARER needs sasl.oauthbearer.token.endpoint.url, or a token callback")
        })?;
        #[cfg(feature = "oidc")]
        return super::oidc::create_token_source(&endpoint, &mut self.settings, connector.clone());
        #[cfg(not(feature = "oidc"))]
        Err(super::feature::make_feature_disabled_error("OIDC", "oidc"))
    }
}
