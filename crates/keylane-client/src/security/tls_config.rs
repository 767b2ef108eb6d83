//! Builds the rustls configuration from the settings: the trusted authorities and the client certificate.

use std::sync::Arc;

use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use tokio_rustls::rustls::crypto::{self, WebPkiSupportedAlgorithms};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::ParsedCertificate;
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::stores::{self, Chain};
use crate::{Error, HostnameVerification, Result, TlsSettings, TlsVersion};

/// Reads the stores. Errors name `truststore_property` as the way to trust an authority.
pub(super) fn build_connector(settings: &TlsSettings, truststore_property: &str) -> Result<TlsConnector> {
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds with a C compiler alone")]
    let provider = Arc::new(crypto::ring::default_provider());
    let trusted =
        stores::load_trusted_certificates(settings)?.unwrap_or_else(|| rustls_native_certs::load_native_certs().certs);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(trusted.iter().cloned());
    if roots.is_empty() {
        return Err(Error::invalid_settings(format!(
            "found no usable certificate authority to trust; set {truststore_property}"
        )));
    }
    let verifier = Verifier {
        roots,
        trusted,
        hostname_verification: settings.hostname_verification,
        algorithms: provider.signature_verification_algorithms,
    };
    let versions = settings.versions.iter().map(|version| match version {
        TlsVersion::V1_2 => &rustls::version::TLS12,
        TlsVersion::V1_3 => &rustls::version::TLS13,
    });
    let builder = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&versions.collect::<Vec<_>>())
        .map_err(|error| Error::invalid_settings(format!("ssl.enabled.protocols: {error}")))?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let config = match stores::load_identity(settings)? {
            None => builder.with_no_client_auth(),
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).map_err(|error| {
                Error::invalid_settings(format!("cannot use the client's key and certificate: {error}; they must match, and be X.509 v3 with RSA, ECDSA or Ed25519"))
            })?,
        };
    Ok(Arc::new(config).into())
}

/// The standard rustls checks, with two additions that Kafka users rely on: hostname verification can be disabled
/// separately, and the trust store may contain a broker's own certificate.
#[derive(Debug)]
struct Verifier {
    roots: RootCertStore,
    trusted: Chain,
    hostname_verification: HostnameVerification,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        end_entity: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _stapled_ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let parsed = ParsedCertificate::try_from(end_entity)?;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, intermediates, now, self.algorithms.all) {
            // Its validity period is checked before its issuer and its CA flag, so these errors imply that it has not
            // expired.
            Err(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::Other(_)))
                if self.trusted.iter().any(|trusted| trusted == end_entity) => {}
            result => result?,
        }
        if self.hostname_verification == HostnameVerification::On {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
