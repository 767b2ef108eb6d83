//! Parses the list of broker addresses in `bootstrap.servers`.

use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::broker::DEFAULT_PORT;
use crate::{Address, Error, Result};

impl Address {
    /// Parses addresses that are separated by commas or spaces. Each may have a scheme such as `PLAINTEXT://`, which is
    /// ignored, and may omit the port, which defaults to 9092.
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        if text.contains('@') {
            return Err(Error::invalid_settings(
                "a broker address must not contain credentials; use sasl.username and sasl.password",
            ));
        }
        let entries = text
            .split(|character: char| character == ',' || character.is_whitespace())
            .filter(|entry| !entry.is_empty());
        let addresses = entries.map(Self::parse).collect::<Result<Vec<_>>>()?;
        if addresses.is_empty() {
            return Err(Error::invalid_settings("the broker list is empty; write it as host:port,host:port"));
        }
        Ok(addresses)
    }

    fn parse(entry: &str) -> Result<Self> {
        let malformed = || {
            Error::invalid_settings(format!("{entry:?} is not a broker address; write it as host:port, or [::1]:9092"))
        };
        let without_scheme = entry.split_once("://").map_or(entry, |(_, rest)| rest).trim_end_matches('/');
        let is_ipv6 = |host: &str| Ipv6Addr::from_str(host.split('%').next().unwrap_or(host)).is_ok();
        let is_name = |host: &str| {
            !host.is_empty() && host.chars().all(|character| character.is_alphanumeric() || "._-".contains(character))
        };
        let (host, port) = match without_scheme.rsplit_once(':') {
            Some((host, port)) if !is_ipv6(without_scheme) && !without_scheme.ends_with(']') => {
                (host, port.parse().ok().filter(|port| *port != 0).ok_or_else(malformed)?)
            }
            _ => (without_scheme, DEFAULT_PORT),
        };
        let host = host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host);
        if is_name(host) || is_ipv6(host) { Ok(Self { host: host.to_owned(), port }) } else { Err(malformed()) }
    }
}
