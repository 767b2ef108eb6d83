//! TLS, SASL and ACLs against the secured Kafka that `scripts/test-security` starts.

mod acls;
mod oauth;
mod renewal;
mod sasl;
mod support;
mod tls;
