//! Reads certificates and keys from PEM, PKCS#12 and JKS stores. The format is detected from the content, as in Java.

use std::path::Path;

use jks::KeyStoreError;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};
use pkcs8::EncryptedPrivateKeyInfoRef;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use crate::{Error, Result, Secret, TlsSettings};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const DER_SEQUENCE: u8 = 0x30;

pub(super) type Chain = Vec<CertificateDer<'static>>;

/// Loads the configured certificate authorities; `None` if there are none.
pub(super) fn load_trusted_certificates(settings: &TlsSettings) -> Result<Option<Chain>> {
    let store = match (&settings.truststore, &settings.trusted_pem) {
        (None, None) => return Ok(None),
        (Some(path), None) => Store::read("the trust store", path)?,
        (None, Some(text)) => Store::from_pem_text("ssl.truststore.certificates", text),
        (Some(_), Some(_)) => {
            return Err(Error::invalid_settings(
                "set ssl.truststore.location or ssl.truststore.certificates, not both",
            ));
        }
    };
    store.load_certificates(settings.truststore_password.as_ref()).map(Some)
}

/// Loads the client's certificate chain and key, if they are configured.
pub(super) fn load_identity(settings: &TlsSettings) -> Result<Option<(Chain, PrivateKeyDer<'static>)>> {
    let chain = match (&settings.certificate, &settings.chain_pem) {
        (None, None) => None,
        (Some(path), None) => Some(Store::read("the certificate file", path)?.load_certificates(None)?),
        (None, Some(text)) => {
            Some(Store::from_pem_text("ssl.keystore.certificate.chain", text).load_certificates(None)?)
        }
        (Some(_), Some(_)) => {
            return Err(Error::invalid_settings(
                "set ssl.certificate.location or ssl.keystore.certificate.chain, not both",
            ));
        }
    };
    let store = match (&settings.keystore, &settings.key_pem) {
        (None, None) if chain.is_none() => return Ok(None),
        (None, None) => {
            return Err(Error::invalid_settings(
                "a client certificate needs its key; set ssl.key.location or ssl.keystore.key",
            ));
        }
        (Some(path), None) => Store::read("the key store", path)?,
        (None, Some(text)) => Store::from_pem_text("ssl.keystore.key", text.expose()),
        (Some(_), Some(_)) => {
            return Err(Error::invalid_settings("set ssl.keystore.location or ssl.keystore.key, not both"));
        }
    };
    let (store_chain, key) = store.load_key(settings.keystore_password.as_ref(), settings.key_password.as_ref())?;
    let chain = chain.unwrap_or(store_chain);
    if chain.is_empty() {
        return Err(
            store.make_error("it holds no certificate; set ssl.certificate.location or ssl.keystore.certificate.chain")
        );
    }
    Ok(Some((chain, key)))
}

struct Store {
    /// Its name in error messages.
    name: String,
    content: Content,
}

enum Content {
    Pem(String),
    Pkcs12(Vec<u8>),
    Jks(Vec<u8>),
}

impl Store {
    fn read(role: &str, path: &Path) -> Result<Self> {
        let name = format!("{role} {}", path.display());
        let bytes =
            std::fs::read(path).map_err(|error| Error::invalid_settings(format!("cannot read {name}: {error}")))?;
        // Windows editors save PEM files with a byte-order mark, or as UTF-16.
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        if bytes.starts_with(&JKS_MAGIC) {
            Ok(Self { name, content: Content::Jks(bytes) })
        } else if text.contains("-----BEGIN") {
            Ok(Self::from_pem_text(&name, &text))
        } else if bytes.first() == Some(&DER_SEQUENCE) {
            Ok(Self { name, content: Content::Pkcs12(bytes) })
        } else {
            Err(Error::invalid_settings(format!("cannot use {name}: it is not PEM, PKCS#12 or JKS")))
        }
    }

    /// Properties files and YAML fold PEM text onto one line, so its line breaks are put back.
    fn from_pem_text(name: &str, text: &str) -> Self {
        let text = text.replace("\\n", "\n");
        let sections = text.split("-----").enumerate().map(|(index, part)| match index % 2 {
            1 => format!("-----{part}-----\n"),
            _ => part.split_whitespace().flat_map(|line| [line, "\n"]).collect(),
        });
        Self { name: name.to_owned(), content: Content::Pem(sections.collect()) }
    }

    fn make_error(&self, reason: impl std::fmt::Display) -> Error {
        Error::invalid_settings(format!("cannot use {}: {reason}", self.name))
    }

    fn load_certificates(&self, password: Option<&Secret>) -> Result<Chain> {
        let certificates: Chain = match &self.content {
            Content::Pem(text) => self.parse_pem_certificates(text)?,
            Content::Pkcs12(bytes) => {
                let archive = Pkcs12Archive::from_pkcs12(bytes, expose_or_empty(password))
                    .map_err(|error| self.make_pkcs12_error(error, "ssl.truststore.password"))?;
                archive.certs.iter().map(|bag| bag.cert.as_der().to_vec().into()).collect()
            }
            Content::Jks(bytes) => {
                let store = self.open_jks(bytes, password, "ssl.truststore.password")?;
                let entries =
                    store.aliases().into_iter().filter_map(|alias| store.get_trusted_certificate_entry(&alias).ok());
                entries.map(|entry| entry.certificate.content.into()).collect()
            }
        };
        if certificates.is_empty() { Err(self.make_error("it holds no certificate")) } else { Ok(certificates) }
    }

    /// Returns the store's only private key, with its certificate chain.
    fn load_key(
        &self,
        store_password: Option<&Secret>,
        key_password: Option<&Secret>,
    ) -> Result<(Chain, PrivateKeyDer<'static>)> {
        let key_password = key_password.or(store_password);
        let pkcs8 = |der: Vec<u8>| PrivateKeyDer::from(PrivatePkcs8KeyDer::from(der));
        match &self.content {
            Content::Pem(text) => Ok((self.parse_pem_certificates(text)?, self.parse_pem_key(text, key_password)?)),
            Content::Pkcs12(bytes) => {
                let store = KeyStore::from_pkcs12(
                    bytes,
                    expose_or_empty(store_password.or(key_password)),
                    Pkcs12ImportPolicy::Relaxed,
                );
                let store = store.map_err(|error| self.make_pkcs12_error(error, "ssl.keystore.password"))?;
                let entry = self.take_single_key(store.entries().filter_map(|(_, entry)| match entry {
                    KeyStoreEntry::PrivateKeyChain(entry) => Some(entry),
                    _ => None,
                }))?;
                let chain = entry.certs().iter().map(|certificate| certificate.as_der().to_vec().into());
                Ok((chain.collect(), pkcs8(entry.key().as_der().to_vec())))
            }
            Content::Jks(bytes) => {
                let store = self.open_jks(bytes, store_password, "ssl.keystore.password")?;
                let alias = self
                    .take_single_key(store.aliases().into_iter().filter(|alias| store.is_private_key_entry(alias)))?;
                let entry = store.get_private_key_entry(&alias, &encode_jks_password(key_password));
                let entry =
                    entry.map_err(|_| self.make_error("its key cannot be decrypted; check ssl.key.password"))?;
                let chain = entry.certificate_chain.into_iter().map(|certificate| certificate.content.into());
                Ok((chain.collect(), pkcs8(entry.private_key)))
            }
        }
    }

    fn take_single_key<T>(&self, mut keys: impl Iterator<Item = T>) -> Result<T> {
        match (keys.next(), keys.next()) {
            (Some(key), None) => Ok(key),
            (None, _) => Err(self.make_error("it holds no private key")),
            (Some(_), Some(_)) => Err(self.make_error("it holds several private keys; keep only the one for Kafka")),
        }
    }

    /// The parser's errors quote the text, which may be a key, so they are not passed on.
    fn parse_pem_certificates(&self, text: &str) -> Result<Chain> {
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().map_err(|_| {
            match text.contains("Proc-Type") {
                true => self
                    .make_error("its key is encrypted in OpenSSL's old format; convert it with `openssl pkcs8 -topk8`"),
                false => self.make_error("its PEM text is malformed"),
            }
        })
    }

    fn parse_pem_key(&self, text: &str, password: Option<&Secret>) -> Result<PrivateKeyDer<'static>> {
        let Some((_, rest)) = text.split_once("-----BEGIN ENCRYPTED PRIVATE KEY-----") else {
            return PrivateKeyDer::from_pem_slice(text.as_bytes())
                .map_err(|_| self.make_error("it holds no private key"));
        };
        // With the label replaced, the section can be parsed by the same lenient parser as a plain key.
        let relabelled = format!("-----BEGIN PRIVATE KEY-----{}", rest.replacen("ENCRYPTED ", "", 1));
        let encrypted = PrivatePkcs8KeyDer::from_pem_slice(relabelled.as_bytes())
            .map_err(|_| self.make_error("its PEM text is malformed"))?;
        let decrypted = EncryptedPrivateKeyInfoRef::try_from(encrypted.secret_pkcs8_der())
            .and_then(|key| key.decrypt(expose_or_empty(password)));
        let decrypted = decrypted.map_err(|_| {
            self.make_error("its key cannot be decrypted; check ssl.key.password, and that it is encrypted with PBES2")
        })?;
        Ok(PrivatePkcs8KeyDer::from(decrypted.as_bytes().to_vec()).into())
    }

    fn make_pkcs12_error(&self, error: p12_keystore::error::Error, password_setting: &str) -> Error {
        match error {
            p12_keystore::error::Error::MacError(_) => {
                self.make_error(format_args!("wrong password; check {password_setting}"))
            }
            other => self.make_error(format_args!("it is not a readable PKCS#12 store ({other})")),
        }
    }

    fn open_jks(&self, bytes: &[u8], password: Option<&Secret>, password_setting: &str) -> Result<jks::KeyStore> {
        let mut store = jks::KeyStore::new();
        match store.load(bytes, &encode_jks_password(password)) {
            Ok(()) => Ok(store),
            // The password only protects a JKS file's integrity, and Java also reads one without it.
            Err(KeyStoreError::InvalidDigest) if password.is_none() => Ok(store),
            Err(KeyStoreError::InvalidDigest) => {
                Err(self.make_error(format_args!("wrong password; check {password_setting}")))
            }
            Err(other) => Err(self.make_error(format_args!("it is not a readable JKS store ({other})"))),
        }
    }
}

fn expose_or_empty(password: Option<&Secret>) -> &str {
    password.map_or("", Secret::expose)
}

/// The JKS parser widens each byte to a Java `char`, so it needs Latin-1.
fn encode_jks_password(password: Option<&Secret>) -> Vec<u8> {
    expose_or_empty(password).chars().map(|character| u8::try_from(character).unwrap_or(b'?')).collect()
}
