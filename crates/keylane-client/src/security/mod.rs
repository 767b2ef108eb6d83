//! TLS and SASL for a connection: encrypt the stream, then authenticate. No error or log line here contains a secret.
//!
//! A protocol whose Cargo feature is disabled is an error when the client connects; it never falls back to plain text.

#[cfg(feature = "sasl")]
mod credentials;
mod feature;
#[cfg(feature = "oidc")]
mod oidc;
#[cfg(feature = "sasl")]
mod sasl;
#[cfg(feature = "tls")]
mod stores;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tls")]
mod tls_config;
#[cfg(feature = "sasl")]
mod token_cache;

use std::sync::Arc;

use tokio::time::Instant;

use self::feature::make_feature_disabled_error;
use crate::connector::Connector;
use crate::protocol::RequestSender;
use crate::{Address, Error, Result, Settings, Stream};

/// The stores and credentials that all of a client's connections share.
pub(crate) struct Security {
    #[cfg(feature = "tls")]
    tls: Option<tls::Tls>,
    #[cfg(feature = "sasl")]
    sasl: Option<sasl::Sasl>,
}

#[cfg_attr(not(all(feature = "tls", feature = "sasl")), allow(unused_variables))]
impl Security {
    pub(crate) fn new(settings: &Settings, connector: &Arc<Connector>) -> Result<Self> {
        let protocol = settings.security.protocol;
        if protocol.uses_tls() && !cfg!(feature = "tls") {
            return Err(make_feature_disabled_error("TLS", "tls"));
        }
        if protocol.uses_sasl() && !cfg!(feature = "sasl") {
            return Err(make_feature_disabled_error("SASL", "sasl"));
        }
        Ok(Self {
            #[cfg(feature = "tls")]
            tls: protocol
                .uses_tls()
                .then(|| tls::Tls::new(&settings.security.tls, "ssl.truststore.location"))
                .transpose()?,
            #[cfg(feature = "sasl")]
            sasl: protocol.uses_sasl().then(|| sasl::Sasl::new(settings, connector)).transpose()?,
        })
    }

    pub(crate) async fn encrypt(&self, stream: Box<dyn Stream>, address: &Address) -> Result<Box<dyn Stream>> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.encrypt(stream, address).await;
        }
        Ok(stream)
    }

    /// Returns the cause and a hint, if `error` comes from TLS and not from the socket.
    pub(crate) fn explain_tls_error(&self, error: &std::io::Error, address: &Address) -> Option<Error> {
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            return tls.explain_error(error, address);
        }
        None
    }

    /// Begins a login or re-authentication by naming the mechanism, which takes one round trip.
    pub(crate) async fn start_login(&self, sender: &mut impl RequestSender, address: &Address) -> Result<()> {
        #[cfg(feature = "sasl")]
        if let Some(sasl) = &self.sasl {
            return sasl.start_login(sender, address).await;
        }
        Ok(())
    }

    /// Presents the credentials, and returns when the login must be renewed.
    pub(crate) async fn finish_login(
        &self,
        sender: &mut impl RequestSender,
        address: &Address,
    ) -> Result<Option<Instant>> {
        #[cfg(feature = "sasl")]
        if let Some(sasl) = &self.sasl {
            return sasl.finish_login(sender, address).await;
        }
        Ok(None)
    }
}
