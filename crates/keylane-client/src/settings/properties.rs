//! Kafka's property names: the field that each one sets, and the names that are accepted but ignored.

use super::value::Field;
use crate::{Error, Result, Settings};

/// Whether the client supports a property.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PropertySupport {
    /// It takes effect.
    Supported,
    /// Other Kafka clients support it. It is accepted and ignored.
    Ignored,
    /// Ignoring it would weaken security or a guarantee, so it is an error.
    Rejected,
    /// It is an error, and probably a typo.
    Unknown,
}

struct Property {
    /// The Java client's name, followed by librdkafka's aliases.
    names: &'static [&'static str],
    field: fn(&mut Settings) -> &mut dyn Field,
    may_be_zero: bool,
}

macro_rules! properties {
    ($($($name:literal)|+ => $($path:ident).+ $(> $zero:literal)?,)*) => {
        &[$(Property { names: &[$($name),+], field: |settings| &mut settings.$($path).+, may_be_zero: stringify!($($zero)?).is_empty() }),*]
    };
}

const PROPERTIES: &[Property] = properties! {
    "bootstrap.servers" | "metadata.broker.list" => bootstrap_servers,
    "client.id" => client_id,
    "request.timeout.ms" => request_timeout > 0,
    "default.api.timeout.ms" => api_timeout > 0,
    "socket.connection.setup.timeout.ms" => connect_timeout > 0,
    "connections.max.idle.ms" => connection_max_idle,
    "socket.keepalive.enable" => socket_keepalive,
    "metadata.max.age.ms" | "topic.metadata.refresh.interval.ms" => metadata_max_age,
    "retry.backoff.ms" => retry_backoff,
    "retry.backoff.max.ms" => retry_backoff_max,

    "group.id" => group.id,
    "group.instance.id" => group.instance_id,
    "group.protocol" => group.protocol,
    "group.remote.assignor" => group.remote_assignor,
    "partition.assignment.strategy" => group.assignors,
    "session.timeout.ms" => group.session_timeout > 0,
    "heartbeat.interval.ms" => group.heartbeat_interval > 0,
    "max.poll.interval.ms" => group.max_poll_interval > 0,
    "max.poll.records" => group.max_poll_records > 0,
    "auto.offset.reset" => group.auto_offset_reset,
    "enable.auto.commit" => group.enable_auto_commit,
    "auto.commit.interval.ms" => group.auto_commit_interval,
    "exclude.internal.topics" => group.exclude_internal_topics,

    "fetch.min.bytes" => fetch.min_bytes,
    "fetch.max.bytes" => fetch.max_bytes,
    "max.partition.fetch.bytes" | "fetch.message.max.bytes" => fetch.max_partition_bytes,
    "fetch.max.wait.ms" | "fetch.wait.max.ms" => fetch.max_wait,
    "isolation.level" => fetch.isolation,
    "check.crcs" => fetch.check_crcs,
    "client.rack" => fetch.rack,

    "acks" | "request.required.acks" => producer.acks,
    "enable.idempotence" => producer.idempotent,
    "compression.type" | "compression.codec" => producer.compression,
    "linger.ms" | "queue.buffering.max.ms" => producer.linger,
    "batch.size" => producer.batch_bytes,
    "buffer.memory" => producer.buffer_bytes > 0,
    "max.request.size" | "message.max.bytes" => producer.max_request_bytes > 0,
    "max.in.flight.requests.per.connection" | "max.in.flight" => producer.max_in_flight > 0,
    "max.block.ms" => producer.max_block,
    "delivery.timeout.ms" | "message.timeout.ms" => producer.delivery_timeout > 0,
    "partitioner.class" | "partitioner" => producer.partitioner,
    "allow.auto.create.topics" => producer.auto_create_topics,

    "security.protocol" => security.protocol,
    "ssl.truststore.location" | "ssl.ca.location" => security.tls.truststore,
    "ssl.truststore.password" => security.tls.truststore_password,
    "ssl.truststore.certificates" | "ssl.ca.pem" => security.tls.trusted_pem,
    "ssl.keystore.location" | "ssl.key.location" => security.tls.keystore,
    "ssl.keystore.password" => security.tls.keystore_password,
    "ssl.certificate.location" => security.tls.certificate,
    "ssl.keystore.key" | "ssl.key.pem" => security.tls.key_pem,
    "ssl.keystore.certificate.chain" | "ssl.certificate.pem" => security.tls.chain_pem,
    "ssl.key.password" => security.tls.key_password,
    "ssl.endpoint.identification.algorithm" => security.tls.hostname_verification,
    "ssl.enabled.protocols" => security.tls.versions,
    "sasl.mechanism" | "sasl.mechanisms" => security.sasl.mechanism,
    "sasl.jaas.config" => security.sasl.jaas,
    "sasl.username" => security.sasl.username,
    "sasl.password" => security.sasl.password,
    "sasl.oauthbearer.token.endpoint.url" => security.sasl.token_endpoint,
    "sasl.oauthbearer.client.credentials.client.id" | "sasl.oauthbearer.client.id" => security.sasl.client_id,
    "sasl.oauthbearer.client.credentials.client.secret" | "sasl.oauthbearer.client.secret" => security.sasl.client_secret,
    "sasl.oauthbearer.header.urlencode" => security.sasl.urlencode_credentials,
    "sasl.oauthbearer.scope" => security.sasl.scope,
    "sasl.oauthbearer.extensions" => security.sasl.extensions,
    "https.ca.location" => security.sasl.token_endpoint_truststore,
};

/// Security properties that need no field, because these values specify the client's fixed behaviour. A Java class name
/// may include its package.
const IMPLIED_VALUES: &[(&str, &[&str])] = &[
    ("ssl.truststore.type", &["JKS", "PKCS12", "PEM"]),
    ("ssl.keystore.type", &["JKS", "PKCS12", "PEM"]),
    ("ssl.protocol", &["TLS", "TLSv1.2", "TLSv1.3"]),
    ("enable.ssl.certificate.verification", &["true"]),
    ("sasl.oauthbearer.method", &["oidc"]),
    ("sasl.login.callback.handler.class", &["OAuthBearerLoginCallbackHandler"]),
];

const IGNORED_PROPERTIES: &str = "\
    api.version.request auto.include.jmx.reporter batch.num.messages broker.address.family client.dns.lookup \
    compression.gzip.level compression.level compression.lz4.level compression.zstd.level config.providers \
    debug enable.auto.offset.store enable.metrics.push enable.partition.eof \
    interceptor.classes key.deserializer key.serializer log.connection.close metadata.max.idle.ms \
    metadata.recovery.rebootstrap.trigger.ms metadata.recovery.strategy metric.reporters metrics.num.samples \
    metrics.recording.level metrics.sample.window.ms partitioner.adaptive.partitioning.enable \
    partitioner.availability.timeout.ms queue.buffering.max.kbytes queue.buffering.max.messages \
    queued.max.messages.kbytes queued.min.messages receive.buffer.bytes reconnect.backoff.max.ms \
    reconnect.backoff.ms retries send.buffer.bytes socket.connection.setup.timeout.max.ms \
    socket.nagle.disable socket.timeout.ms statistics.interval.ms transaction.timeout.ms value.deserializer \
    value.serializer auto.register.schemas basic.auth.credentials.source basic.auth.user.info schema.registry.url \
    specific.avro.reader";

fn find_property(name: &str) -> Option<&'static Property> {
    PROPERTIES.iter().find(|property| property.names.contains(&name))
}

fn get_implied_values(name: &str) -> Option<&'static [&'static str]> {
    IMPLIED_VALUES.iter().find(|(known, _)| *known == name).map(|(_, values)| *values)
}

fn is_security_property(name: &str) -> bool {
    ["ssl.", "sasl.", "security.", "enable.ssl.", "enable.sasl."].iter().any(|prefix| name.starts_with(prefix))
}

fn find_nearest_name(name: &str) -> &'static str {
    let name = name.to_ascii_lowercase().replace(['_', '-'], ".");
    let known =
        Settings::list_names().chain(IMPLIED_VALUES.iter().map(|(name, _)| *name)).chain(IGNORED_PROPERTIES.split(' '));
    known.min_by_key(|known| strsim::damerau_levenshtein(&name, known)).unwrap_or_default()
}

impl Settings {
    /// Sets a property by Kafka's name for it. An empty value unsets an optional one.
    pub fn set(&mut self, name: &str, value: &str) -> Result<()> {
        let (name, value) = (name.trim(), value.trim());
        let invalid = |reason: String| Error::invalid_settings(reason).with_setting(name);
        if let Some(property) = find_property(name) {
            if !property.may_be_zero && value.parse() == Ok(0) {
                return Err(invalid("must be at least 1".to_owned()));
            }
            return (property.field)(self).set(value).map_err(invalid);
        }
        if let Some(values) = get_implied_values(name) {
            let class = value.rsplit('.').next().unwrap_or(value);
            let is_implied = values.iter().any(|known| known.eq_ignore_ascii_case(value) || *known == class);
            return if is_implied {
                Ok(())
            } else {
                Err(invalid(format!("only {} is supported", values.join(" or "))))
            };
        }
        match Self::get_support(name) {
            PropertySupport::Ignored => {
                if !self.without_effect.iter().any(|known| known == name) {
                    self.without_effect.push(name.to_owned());
                }
                Ok(())
            }
            PropertySupport::Rejected if is_security_property(name) => Err(invalid(format!(
                "not supported, and a security setting is never ignored; remove it (the nearest known one is {})",
                find_nearest_name(name)
            ))),
            PropertySupport::Rejected => Err(invalid("writing transactions is not supported; remove it".to_owned())),
            _ => Err(Error::invalid_settings(format!(
                "unknown Kafka setting {name:?}; the nearest known one is {}",
                find_nearest_name(name)
            ))),
        }
    }

    /// Returns a property's value as text, with secrets redacted. `None` if it is unset or not supported.
    pub fn get(&self, name: &str) -> Option<String> {
        (find_property(name)?.field)(&mut self.clone()).get()
    }

    /// Returns how [`set`](Self::set) treats the property `name`.
    pub fn get_support(name: &str) -> PropertySupport {
        if find_property(name).is_some() || get_implied_values(name).is_some() {
            PropertySupport::Supported
        } else if is_security_property(name) || name == "transactional.id" {
            PropertySupport::Rejected
        } else if IGNORED_PROPERTIES.split(' ').any(|known| known == name) {
            PropertySupport::Ignored
        } else {
            PropertySupport::Unknown
        }
    }

    /// Returns the primary name of every property that has a field.
    pub fn list_names() -> impl Iterator<Item = &'static str> {
        PROPERTIES.iter().map(|property| property.names[0])
    }

    /// The properties that were set but are ignored.
    pub fn without_effect(&self) -> &[String] {
        &self.without_effect
    }

    /// The effective settings: every property that has a value, including defaults, with secrets redacted.
    pub fn in_force(&self) -> Vec<(&'static str, String)> {
        let applies = |name: &&str| self.security.protocol.uses_tls() || !name.starts_with("ssl.");
        Self::list_names().filter(applies).filter_map(|name| Some((name, self.get(name)?))).collect()
    }
}
