//! Parses and formats each type of setting.

use std::fmt::{self, Display};
use std::path::PathBuf;
use std::time::Duration;

use keylane_core::assignor::Assignor;
use keylane_wire::Compression;

use super::jaas::Jaas;
use super::secret::{REDACTED, Secret};
use super::security::{HostnameVerification, SaslMechanism, SecurityProtocol, TlsVersion, TokenEndpoint};
use super::{Acks, GroupProtocol, IdleTimeout, Isolation, OffsetReset, Partitioner};
use crate::{Address, Error, Result};

/// A setting's type. An error states what was expected, and quotes the text only if it cannot be a secret.
pub(super) trait Value: Sized {
    fn parse(text: &str) -> Result<Self, String>;
    /// `None` if it is not set.
    fn format(&self) -> Option<String>;
}

/// A type-erased settings field that holds a [`Value`].
pub(super) trait Field {
    fn set(&mut self, text: &str) -> Result<(), String>;
    fn get(&self) -> Option<String>;
}

impl<T: Value> Field for T {
    fn set(&mut self, text: &str) -> Result<(), String> {
        T::parse(text).map(|value| *self = value)
    }

    fn get(&self) -> Option<String> {
        self.format()
    }
}

fn join_with_commas<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",")
}

impl<T: Value> Value for Option<T> {
    fn parse(text: &str) -> Result<Self, String> {
        (!text.is_empty()).then(|| T::parse(text)).transpose()
    }

    fn format(&self) -> Option<String> {
        self.as_ref()?.format()
    }
}

/// Implements [`Value`] from a parse function and a format function.
macro_rules! impl_value {
    ($($type:ty: $parse:expr, $format:expr;)*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<Self, String> = $parse;
                parse(text)
            }

            fn format(&self) -> Option<String> {
                let format: fn(&Self) -> String = $format;
                Some(format(self)).filter(|text| !text.is_empty())
            }
        }
    )*};
}

/// Kafka stores sizes and durations in 32 bits, which also keeps every deadline far from overflow.
fn parse_non_negative(text: &str) -> Result<i32, String> {
    text.parse()
        .ok()
        .filter(|number| *number >= 0)
        .ok_or_else(|| format!("expected a whole number from 0 to {}, not {text:?}", i32::MAX))
}

impl_value! {
    String: |text| Ok(text.to_owned()), String::clone;
    PathBuf: |text| Ok(text.into()), |path| path.display().to_string();
    Secret: |text| Ok(text.into()), |_| REDACTED.to_owned();
    Jaas: |text| text.parse().map_err(|error: Error| error.to_string()), |jaas| format!("{} {REDACTED}", jaas.module);
    TokenEndpoint: |text| text.parse().map_err(|error: Error| error.to_string()), |url| url.0.clone();
    i32: parse_non_negative, i32::to_string;
    usize: |text| parse_non_negative(text).map(|number| number as usize), usize::to_string;
    Duration: |text| parse_non_negative(text).map(|ms| Duration::from_millis(ms as u64)), |time| time.as_millis().to_string();
    IdleTimeout: parse_idle_timeout, |timeout| timeout.0.map_or("-1".to_owned(), |time| time.as_millis().to_string());
    Vec<Address>: |text| Address::parse_list(text).map_err(|error| error.to_string()), |list| join_with_commas(list);
    Vec<Assignor>: |text| Assignor::parse_list(text).map_err(|error| error.to_string()), |list| join_with_commas(list);
    Vec<TlsVersion>: parse_tls_versions, |list| join_with_commas(list);
    OffsetReset: parse_offset_reset, OffsetReset::to_string;
}

/// Java turns the limit off with a negative value, and librdkafka with 0. Java's value has 64 bits.
fn parse_idle_timeout(text: &str) -> Result<IdleTimeout, String> {
    match text.parse::<i64>() {
        Ok(ms) if (1..=i32::MAX.into()).contains(&ms) => Ok(IdleTimeout(Some(Duration::from_millis(ms as u64)))),
        Ok(_) => Ok(IdleTimeout(None)),
        Err(_) => Err(format!("expected milliseconds, or -1 for no limit, not {text:?}")),
    }
}

/// Older configurations list TLS 1.0 and 1.1, which are insecure. Ignoring them only makes the setting stricter.
fn parse_tls_versions(text: &str) -> Result<Vec<TlsVersion>, String> {
    let names = text.split(',').map(str::trim).filter(|name| !matches!(*name, "TLSv1" | "TLSv1.1"));
    let versions = names.map(TlsVersion::parse).collect::<Result<Vec<_>, _>>()?;
    if versions.is_empty() {
        Err("TLS before 1.2 is not supported; add TLSv1.2 or TLSv1.3".to_owned())
    } else {
        Ok(versions)
    }
}

fn parse_offset_reset(text: &str) -> Result<OffsetReset, String> {
    let malformed = || format!("expected earliest, latest, none or by_duration:PT1H (ISO 8601), not {text:?}");
    match text.to_ascii_lowercase().as_str() {
        "earliest" | "smallest" | "beginning" => Ok(OffsetReset::Earliest),
        "latest" | "largest" | "end" => Ok(OffsetReset::Latest),
        "none" | "error" => Ok(OffsetReset::None),
        other => {
            let span: jiff::Span =
                other.strip_prefix("by_duration:").and_then(|span| span.parse().ok()).ok_or_else(malformed)?;
            let signed = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).map_err(|_| malformed())?;
            Duration::try_from(signed).map(OffsetReset::ByDuration).map_err(|_| malformed())
        }
    }
}

impl Display for OffsetReset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::None => f.write_str("none"),
            Self::ByDuration(age) => write!(f, "by_duration:PT{}S", age.as_secs_f64()),
        }
    }
}

/// Implements [`Value`] for enumerations. Each variant is formatted as its first name, and parsing ignores case.
macro_rules! impl_enum_value {
    ($($type:ty { $($value:expr => $name:literal $(| $alias:literal)*,)* })*) => {$(
        impl Value for $type {
            fn parse(text: &str) -> Result<Self, String> {
                $(if [$name $(, $alias)*].iter().any(|name| name.eq_ignore_ascii_case(text)) {
                    return Ok($value);
                })*
                Err(format!("expected one of {}, not {text:?}", [$($name),*].join(", ")))
            }

            fn format(&self) -> Option<String> {
                [$(($value, $name)),*].into_iter().find(|(value, _)| value == self).map(|(_, name)| name.to_owned())
            }
        }
    )*};
}

impl_enum_value! {
    bool { true => "true", false => "false", }
    GroupProtocol { Self::Classic => "classic", Self::Consumer => "consumer", }
    Isolation { Self::ReadCommitted => "read_committed", Self::ReadUncommitted => "read_uncommitted", }
    Acks { Self::All => "all" | "-1", Self::Leader => "1", Self::None => "0", }
    Compression { Self::None => "none", Self::Gzip => "gzip", Self::Snappy => "snappy", Self::Lz4 => "lz4", Self::Zstd => "zstd", }
    Partitioner {
        Self::Sticky => "sticky" | "murmur2_random" | "org.apache.kafka.clients.producer.internals.DefaultPartitioner",
        Self::RoundRobinKeyless => "round-robin-keyless",
        Self::RoundRobin => "round-robin" | "RoundRobinPartitioner" | "org.apache.kafka.clients.producer.RoundRobinPartitioner",
    }
    SecurityProtocol {
        Self::Plaintext => "PLAINTEXT",
        Self::Ssl => "SSL",
        Self::SaslPlaintext => "SASL_PLAINTEXT",
        Self::SaslSsl => "SASL_SSL",
    }
    SaslMechanism {
        Self::Plain => "PLAIN",
        Self::ScramSha256 => "SCRAM-SHA-256",
        Self::ScramSha512 => "SCRAM-SHA-512",
        Self::OAuthBearer => "OAUTHBEARER",
    }
    HostnameVerification { Self::On => "https", Self::Off => "none" | "", }
    TlsVersion { Self::V1_2 => "TLSv1.2", Self::V1_3 => "TLSv1.3", }
}

/// Implements `Display` with Kafka's name of the variant.
macro_rules! impl_display {
    ($($type:ty),*) => {$(
        impl Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.format().unwrap_or_default())
            }
        }
    )*};
}

impl_display!(GroupProtocol, Isolation, SecurityProtocol, SaslMechanism, TlsVersion);
