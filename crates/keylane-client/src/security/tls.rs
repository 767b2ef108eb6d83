//! TLS on rustls: the handshake, its error messages, and reloading the stores when their files change.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::BufReader;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, AlertDescription, CertificateError};

use super::tls_config::build_connector;
use crate::{Address, Error, ErrorKind, Result, Stream, TlsSettings};

/// rustls reads 4 KiB at a time, which would be one system call each without a buffer.
const READ_BUFFER_BYTES: usize = 128 << 10;

/// Clones share the loaded stores.
#[derive(Clone)]
pub(super) struct Tls {
    settings: Arc<TlsSettings>,
    truststore_property: &'static str,
    loaded: Arc<Mutex<LoadedStores>>,
}

struct LoadedStores {
    connector: TlsConnector,
    /// The hash of the files at the latest load, successful or not. `None` forces a reload.
    files_hash: Option<u64>,
}

impl Tls {
    /// Errors name `truststore_property` as the way to trust an authority.
    pub(super) fn new(settings: &TlsSettings, truststore_property: &'static str) -> Result<Self> {
        let files_hash = Some(hash_store_files(settings));
        let loaded = LoadedStores { connector: build_connector(settings, truststore_property)?, files_hash };
        Ok(Self { settings: Arc::new(settings.clone()), truststore_property, loaded: Arc::new(Mutex::new(loaded)) })
    }

    pub(super) async fn encrypt(&self, stream: Box<dyn Stream>, address: &Address) -> Result<Box<dyn Stream>> {
        let name = ServerName::try_from(address.host.clone()).map_err(|_| {
            Error::invalid_settings(format!("TLS cannot be used with the host name {:?}", address.host))
        })?;
        let tls = self.clone();
        // File reads and key derivation must not delay the heartbeats that share this thread.
        let connector =
            tokio::task::spawn_blocking(move || tls.reload_if_changed()).await.map_err(|_| Error::closed())?;
        let stream = BufReader::with_capacity(READ_BUFFER_BYTES, stream);
        let error = match connector.connect(name, stream).await {
            Ok(stream) => return Ok(Box::new(stream)),
            Err(error) => error,
        };
        let Some(tls_error) = self.explain_error(&error, address) else {
            let message = format!("{address} closed the connection in the TLS handshake; it may be a plaintext port");
            return Err(Error::new(ErrorKind::Disconnected, message).with_source(error));
        };
        if self.settings.truststore.is_none() && self.settings.trusted_pem.is_none() {
            // The system's roots are not part of the hash, and may have gained the missing authority.
            self.loaded.lock().files_hash = None;
        }
        Err(tls_error.with_source(error))
    }

    /// Keeps the previous stores if the new ones are unusable, as between the writes of a key and its certificate.
    fn reload_if_changed(&self) -> TlsConnector {
        let files_hash = Some(hash_store_files(&self.settings));
        if self.loaded.lock().files_hash != files_hash {
            let result = build_connector(&self.settings, self.truststore_property);
            if let Err(error) = &result {
                tracing::warn!("cannot reload the TLS stores, so the previous ones stay in use: {error}");
            }
            let mut loaded = self.loaded.lock();
            loaded.files_hash = files_hash;
            if let Ok(connector) = result {
                loaded.connector = connector;
            }
        }
        self.loaded.lock().connector.clone()
    }

    /// Returns the cause and a hint, if `error` comes from TLS and not from the socket.
    pub(super) fn explain_error(&self, error: &io::Error, address: &Address) -> Option<Error> {
        use AlertDescription::*;
        let error = error.get_ref()?.downcast_ref::<rustls::Error>()?;
        let truststore_property = self.truststore_property;
        let hint: &str = match error {
            rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
                &format!("its certificate is not from a trusted authority; set {truststore_property}")
            }
            rustls::Error::InvalidCertificate(
                CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
            ) => "its certificate is for another host name; connect by one of its subject alternative names",
            rustls::Error::InvalidCertificate(_) => &format!(
                "its certificate must be current, X.509 v3 and trusted; renew it, or set {truststore_property}"
            ),
            rustls::Error::AlertReceived(
                CertificateRequired | BadCertificate | UnknownCA | CertificateUnknown | CertificateExpired,
            ) => "it requires a client certificate that it trusts; check ssl.keystore.location",
            rustls::Error::AlertReceived(HandshakeFailure | ProtocolVersion) | rustls::Error::PeerIncompatible(_) => {
                "check ssl.enabled.protocols, and whether it requires a client certificate (ssl.keystore.location)"
            }
            rustls::Error::InvalidMessage(_) => "it may be a plaintext port; check security.protocol",
            _ => return None,
        };
        Some(Error::new(ErrorKind::Auth, format!("TLS with {address} failed: {hint} ({error})")))
    }
}

/// Hashes the content, because a modification time can stay the same when a file or symbolic link is replaced.
fn hash_store_files(settings: &TlsSettings) -> u64 {
    let mut hasher = DefaultHasher::new();
    for path in [&settings.truststore, &settings.keystore, &settings.certificate].into_iter().flatten() {
        std::fs::read(path).ok().hash(&mut hasher);
    }
    hasher.finish()
}
