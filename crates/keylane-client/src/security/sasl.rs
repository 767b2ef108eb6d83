//! The SASL exchange with a broker, for a first login and for re-authentication alike.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig};
use tokio::time::Instant;

use super::credentials::{self, Credentials};
use super::token_cache::get_renewal_delay;
use crate::connector::Connector;
use crate::protocol::{RequestSender, to_str_bytes};
use crate::{Address, Error, ErrorKind, Result, SaslMechanism, Secret, Settings};

/// Brokers reject two logins on one connection within a second.
const MIN_RENEWAL_INTERVAL: Duration = Duration::from_millis(1100);

pub(super) struct Sasl {
    mechanism: SaslMechanism,
    credentials: Credentials,
}

/// One login on one connection.
struct Exchange<'a, S> {
    sender: &'a mut S,
    address: &'a Address,
    mechanism: SaslMechanism,
}

impl Sasl {
    pub(super) fn new(settings: &Settings, connector: &Arc<Connector>) -> Result<Self> {
        let (mechanism, credentials) = credentials::resolve_credentials(settings, connector)?;
        Ok(Self { mechanism, credentials })
    }

    pub(super) async fn start_login(&self, sender: &mut impl RequestSender, address: &Address) -> Result<()> {
        Exchange { sender, address, mechanism: self.mechanism }.send_handshake().await
    }

    pub(super) async fn finish_login(
        &self,
        sender: &mut impl RequestSender,
        address: &Address,
    ) -> Result<Option<Instant>> {
        let mut exchange = Exchange { sender, address, mechanism: self.mechanism };
        let started_at = Instant::now();
        let last_response = match &self.credentials {
            Credentials::Password { username, password } => {
                exchange.authenticate_with_password(username, password).await?
            }
            Credentials::Token { tokens, extensions } => {
                let token = tokens.get_token().await?;
                let result = exchange.authenticate_with_token(&token, extensions).await;
                if result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Auth) {
                    tokens.discard_token(&token);
                }
                result?
            }
        };
        let lifetime =
            u64::try_from(last_response.session_lifetime_ms).ok().filter(|ms| *ms > 0).map(Duration::from_millis);
        tracing::debug!(broker = %address, mechanism = %self.mechanism, ?lifetime, "logged in");
        Ok(lifetime
            .map(|lifetime| (started_at + get_renewal_delay(lifetime)).max(Instant::now() + MIN_RENEWAL_INTERVAL)))
    }
}

impl<S: RequestSender> Exchange<'_, S> {
    async fn send_handshake(&mut self) -> Result<()> {
        let Self { address, mechanism, .. } = *self;
        let make_no_sasl_error = || {
            Error::new(ErrorKind::Auth, format!("{address} takes no SASL login; check the port and security.protocol"))
        };
        let request = SaslHandshakeRequest::default().with_mechanism(to_str_bytes(&mechanism.to_string()));
        let response = self
            .sender
            .send_request(&request)
            .await
            .map_err(|error| if error.kind() == ErrorKind::Unsupported { make_no_sasl_error() } else { error })?;
        match ResponseError::try_from_code(response.error_code) {
            Some(ResponseError::IllegalSaslState) => Err(make_no_sasl_error()),
            Some(ResponseError::UnsupportedSaslMechanism) => {
                let offered: Vec<_> = response.mechanisms.iter().map(|name| name.as_str()).collect();
                let message = format!(
                    "{address} does not offer {mechanism}; set sasl.mechanism to one of {}",
                    offered.join(", ")
                );
                Err(Error::new(ErrorKind::Auth, message))
            }
            _ => Error::check_code(response.error_code, || format!("cannot log in to {address}")),
        }
    }

    async fn authenticate_with_password(
        &mut self,
        username: &str,
        password: &Secret,
    ) -> Result<SaslAuthenticateResponse> {
        let Self { address, mechanism, .. } = *self;
        let make_client_error = |error: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Auth, format!("the {mechanism} login to {address} failed in the client: {error}"))
        };
        let name = mechanism.to_string();
        let name = Mechname::parse(name.as_bytes()).map_err(|error| make_client_error(&error))?;
        let config = SASLConfig::with_credentials(None, username.to_owned(), password.expose().to_owned())
            .map_err(|error| make_client_error(&error))?;
        let mut session =
            SASLClient::new(config).start_suggested(&[name]).map_err(|error| make_client_error(&error))?;
        let mut last_response: Option<SaslAuthenticateResponse> = None;
        loop {
            // SCRAM's last step sends nothing: it checks that the broker knew the password too.
            let mut message = Vec::new();
            let state = session
                .step(last_response.as_ref().map(|last_response| &last_response.auth_bytes[..]), &mut message)
                .map_err(|error| make_client_error(&error))?;
            if state.has_sent_message() {
                last_response = Some(self.send(message.into(), "the username and password").await?);
            }
            if state.is_finished() {
                return Ok(last_response.unwrap_or_default());
            }
        }
    }

    /// RFC 7628. A broker rejects a token by responding with a non-empty reason.
    async fn authenticate_with_token(
        &mut self,
        token: &Secret,
        extensions: &[(String, String)],
    ) -> Result<SaslAuthenticateResponse> {
        if token.expose().is_empty() || !token.expose().chars().all(|character| character.is_ascii_graphic()) {
            return Err(Error::new(
                ErrorKind::Auth,
                "the OAUTHBEARER token is empty, or contains spaces or control characters",
            ));
        }
        let extensions: String = extensions.iter().map(|(name, value)| format!("{name}={value}\x01")).collect();
        let message = format!("n,,\x01auth=Bearer {}\x01{extensions}\x01", token.expose());
        let hint = "the token's issuer, audience, scope and expiry";
        let response = self.send(message.into(), hint).await?;
        if response.auth_bytes.is_empty() {
            Ok(response)
        } else {
            Err(self.make_rejection_error(&String::from_utf8_lossy(&response.auth_bytes), hint))
        }
    }

    async fn send(&mut self, message: Bytes, hint: &str) -> Result<SaslAuthenticateResponse> {
        let response = self.sender.send_request(&SaslAuthenticateRequest::default().with_auth_bytes(message)).await?;
        match response.error_code {
            0 => Ok(response),
            _ => Err(self.make_rejection_error(response.error_message.as_deref().unwrap_or("no reason given"), hint)),
        }
    }

    fn make_rejection_error(&self, reason: &str, hint: &str) -> Error {
        let Self { address, mechanism, .. } = self;
        Error::new(ErrorKind::Auth, format!("{address} refused the {mechanism} login ({reason}); check {hint}"))
    }
}
